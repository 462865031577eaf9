//! The jobs that were sent and have no result yet, and the decision that one is lost.
//!
//! A job is lost when it has left the queue and no worker has named it for a whole lease. Time is counted in beats.

use std::collections::HashMap;

use evalfarm_queue::{Class, Mark};

use crate::scheduler::registry::BEATS_A_LEASE;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Ticket {
    pub job: u64,
    pub position: u64,
    pub scenario: usize,
    /// The key of its case, if that case's jobs must take turns.
    pub turn: Option<u64>,
    pub deaths: u32,
    /// The wave that it was last sent in.
    pub wave: i64,
    /// How many attempts of its own have met a blocker.
    pub waits: u32,
}

#[derive(Debug, Clone, Copy)]
enum Place {
    Queued {
        class: Class,
        mark: Mark,
    },
    /// `with_worker` is false when it may just as well have vanished with the queue.
    Out {
        last_heard: u64,
        with_worker: bool,
    },
}

#[derive(Default)]
pub struct Outstanding(HashMap<u64, (Ticket, Place)>);

impl Outstanding {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// `last` is the mark of the last of them. Others may have been sending too, so none is later than that.
    pub fn sent(&mut self, tickets: &[Ticket], class: Class, last: Mark) {
        for (after, &ticket) in tickets.iter().rev().enumerate() {
            let mark = Mark {
                sequence: last.sequence.saturating_sub(after as u64),
                ..last
            };
            self.0
                .insert(ticket.job, (ticket, Place::Queued { class, mark }));
        }
    }

    /// A job that an earlier leader may have sent. It is not on the queue, but a worker may hold it.
    pub fn inherit(&mut self, ticket: Ticket, beat: u64) {
        self.0.insert(
            ticket.job,
            (
                ticket,
                Place::Out {
                    last_heard: beat,
                    with_worker: false,
                },
            ),
        );
    }

    pub fn finish(&mut self, job: u64) -> Option<Ticket> {
        self.0.remove(&job).map(|(ticket, _)| ticket)
    }

    pub fn tickets(&self) -> impl Iterator<Item = &Ticket> {
        self.0.values().map(|(ticket, _)| ticket)
    }

    /// A queued job stays queued: whoever names it holds an earlier copy, and the new one is still to come.
    pub fn hear_of(&mut self, job: u64, beat: u64) {
        if let Some((
            _,
            Place::Out {
                last_heard,
                with_worker,
            },
        )) = self.0.get_mut(&job)
        {
            (*last_heard, *with_worker) = (beat.max(*last_heard), true);
        }
    }

    pub fn queued_classes(&self) -> impl Iterator<Item = Class> {
        let classes = self.0.values().filter_map(|(_, place)| match place {
            Place::Queued { class, .. } => Some(*class),
            Place::Out { .. } => None,
        });
        classes
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
    }

    pub fn handed_out(&mut self, of_class: Class, through: Mark, beat: u64) {
        for (_, place) in self.0.values_mut() {
            if let Place::Queued { class, mark } = *place
                && class == of_class
                && (mark.epoch != through.epoch || mark.sequence <= through.sequence)
            {
                *place = Place::Out {
                    last_heard: beat,
                    with_worker: mark.epoch == through.epoch,
                };
            }
        }
    }

    /// As they are to be sent again.
    pub fn lost(&self, beat: u64) -> Vec<Ticket> {
        let lost = self.0.values().filter_map(|&(ticket, place)| match place {
            Place::Out {
                last_heard,
                with_worker,
            } if beat > last_heard + u64::from(BEATS_A_LEASE) => Some(Ticket {
                deaths: ticket.deaths + u32::from(with_worker),
                ..ticket
            }),
            _ => None,
        });
        lost.collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeSet, VecDeque};

    use super::*;

    const LEASE: u64 = BEATS_A_LEASE as u64;

    fn ticket(job: u64) -> Ticket {
        Ticket {
            job,
            position: job,
            ..Ticket::default()
        }
    }

    #[test]
    fn a_death_is_counted_only_for_a_job_that_a_worker_took() {
        let mut outstanding = Outstanding::default();
        outstanding.sent(
            &[ticket(0), ticket(1)],
            Class::Normal,
            Mark {
                epoch: 1,
                sequence: 2,
            },
        );
        outstanding.handed_out(
            Class::Normal,
            Mark {
                epoch: 1,
                sequence: 1,
            },
            0,
        );
        assert_eq!(outstanding.lost(LEASE), []);
        assert_eq!(
            outstanding.lost(LEASE + 1),
            [Ticket {
                deaths: 1,
                ..ticket(0)
            }]
        );
        outstanding.finish(0);
        outstanding.handed_out(
            Class::Normal,
            Mark {
                epoch: 2,
                sequence: 0,
            },
            50,
        );
        assert_eq!(outstanding.lost(50 + LEASE + 1), [ticket(1)]);
    }

    /// A queue that loses its data, and a worker that dies or holds jobs for many leases.
    #[test]
    fn under_random_faults_every_job_finishes_and_no_live_job_is_sent_again() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut outstanding, mut queue, mut held) =
                (Outstanding::default(), VecDeque::new(), BTreeSet::new());
            let mut last = Mark {
                epoch: 0,
                sequence: 0,
            };
            let (mut to_send, mut finished): (Vec<_>, _) =
                ((0..20).map(ticket).collect(), BTreeSet::new());
            for beat in 0..5000 {
                for ticket in &to_send {
                    assert!(
                        !held.contains(&ticket.job)
                            && queue.iter().all(|&(_, job)| job != ticket.job),
                        "seed {seed}"
                    );
                    last.sequence += 1;
                    queue.push_back((last.sequence, ticket.job));
                }
                outstanding.sent(&to_send, Class::Normal, last);
                match random.u8(..100) {
                    0 => {
                        (queue, last) = (
                            VecDeque::new(),
                            Mark {
                                epoch: last.epoch + 1,
                                sequence: 0,
                            },
                        )
                    }
                    1 => held.clear(),
                    2..10 => held.pop_first().into_iter().for_each(|job| {
                        assert!(finished.insert(job), "seed {seed}");
                        outstanding.finish(job);
                    }),
                    10..40 => held.extend(queue.pop_front().map(|(_, job)| job)),
                    _ => {}
                }
                held.iter().for_each(|&job| outstanding.hear_of(job, beat));
                let sequence = queue.front().map_or(last.sequence, |(next, _)| next - 1);
                outstanding.handed_out(Class::Normal, Mark { sequence, ..last }, beat);
                to_send = outstanding.lost(beat);
            }
            assert_eq!((finished.len(), outstanding.len()), (20, 0), "seed {seed}");
        }
    }
}
