//! Letting the jobs of one case use a server's state one at a time. Only the feeder sees all workers, so it sends the
//! next job when the last one has ended.

use std::collections::HashMap;

use super::outstanding::Ticket;

#[derive(Default)]
struct Turn {
    /// More than one only among the jobs that an earlier leader may have sent.
    holders: Vec<u64>,
    waiting: Vec<Ticket>,
}

/// By [`Ticket::turn`].
#[derive(Default)]
pub struct Turns {
    cases: HashMap<u64, Turn>,
    waiting: usize,
}

impl Turns {
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// Whether the job may be sent now. If not, it waits here until [`Self::release`] gives it back.
    pub fn admit(&mut self, ticket: Ticket) -> bool {
        let Some(turn) = ticket.turn.map(|case| self.cases.entry(case).or_default()) else {
            return true;
        };
        let is_free = turn.holders.is_empty();
        if is_free {
            turn.holders.push(ticket.job);
        } else {
            turn.waiting.push(ticket);
            self.waiting += 1;
        }
        is_free
    }

    /// For a job that may be running already.
    pub fn inherit(&mut self, ticket: Ticket) {
        ticket
            .turn
            .into_iter()
            .for_each(|case| self.cases.entry(case).or_default().holders.push(ticket.job));
    }

    /// The job no longer runs. Gives all that waited for it, since any one of them may be held back for another reason.
    pub fn release(&mut self, ticket: Ticket) -> Vec<Ticket> {
        let Some(case) = ticket.turn else {
            return Vec::new();
        };
        let Some(turn) = self.cases.get_mut(&case) else {
            return Vec::new();
        };
        turn.holders.retain(|&job| job != ticket.job);
        if !turn.holders.is_empty() {
            return Vec::new();
        }
        let waiting = self.cases.remove(&case).unwrap_or_default().waiting;
        self.waiting -= waiting.len();
        waiting
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_any_order_every_job_runs_and_never_beside_another_of_its_case() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut ready: Vec<_> = (0..30)
                .map(|job| Ticket {
                    job,
                    turn: Some(job % 5).filter(|&case| case > 0),
                    ..Ticket::default()
                })
                .collect();
            let mut turns = Turns::default();
            let mut running: Vec<Ticket> = Vec::new();
            let mut finished = 0;
            while !ready.is_empty() || !running.is_empty() {
                if running.is_empty() || (!ready.is_empty() && random.bool()) {
                    let ticket = ready.swap_remove(random.usize(..ready.len()));
                    if turns.admit(ticket) {
                        assert!(
                            ticket.turn.is_none()
                                || running.iter().all(|other| other.turn != ticket.turn)
                        );
                        running.push(ticket);
                    }
                } else {
                    let ticket = running.swap_remove(random.usize(..running.len()));
                    ready.extend(turns.release(ticket));
                    // A lost job is sent again.
                    if random.u8(..5) == 0 {
                        ready.push(ticket)
                    } else {
                        finished += 1
                    }
                }
            }
            assert_eq!((finished, turns.waiting()), (30, 0), "seed {seed}");
        }
    }
}
