//! What a run's jobs are waiting for, when to try again, and when to give up. Times are in milliseconds.

use std::collections::{BTreeMap, BTreeSet};

use evalfarm_model::result::Need;

use super::excluded_workers::BlockerReport;

const MIN_PROBE_INTERVAL_MS: i64 = 1000;
const MAX_PROBE_INTERVAL_MS: i64 = 30_000;
/// A server may refuse only some cases, so this many are tried before the run is paused. A model's errors need one
/// probe, as its worker has already tested them with a control request.
const SERVER_PROBES: u32 = 20;

struct Block {
    message: String,
    is_outage: bool,
    since: i64,
    /// Only a job of this wave or a later one shows that it has gone.
    wave: i64,
    next_probe: i64,
    /// The wave of the last probe, until that meets a blocker. One that errors by itself shows nothing.
    unconfirmed_probe: Option<i64>,
    failed_probes: u32,
}

impl Block {
    /// Whether probes have shown that the blocker is not only some jobs'.
    fn is_confirmed(&self, need: &Need) -> bool {
        let probes = if matches!(need, Need::Servers(_)) && !self.is_outage {
            SERVER_PROBES
        } else {
            1
        };
        self.unconfirmed_probe.is_none() && self.failed_probes >= probes
    }
}

pub struct Blockers {
    /// A time, so that a new leader's waves come after its predecessor's.
    wave: i64,
    blocks: BTreeMap<Need, Block>,
    /// For each need, the first wave after its last block.
    cleared: BTreeMap<Need, i64>,
    /// The needs that have been met. `None` for a run that was under way before this leader: all may have been.
    proven: Option<BTreeSet<Need>>,
}

impl Blockers {
    pub fn new(was_under_way: bool, now: i64) -> Self {
        Self {
            wave: now,
            blocks: BTreeMap::new(),
            cleared: BTreeMap::new(),
            proven: (!was_under_way).then(BTreeSet::new),
        }
    }

    pub fn wave(&self) -> i64 {
        self.wave
    }

    pub fn next_wave(&mut self, now: i64) -> i64 {
        self.wave = now.max(self.wave + 1);
        self.wave
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn block(&self, mut needs: impl Iterator<Item = Need>) -> bool {
        !self.is_empty() && needs.any(|need| self.blocks.contains_key(&need))
    }

    /// False for a blocker that is known, or that has gone since the job was sent. A known one gets the newer message.
    pub fn is_news(
        &mut self,
        BlockerReport {
            blocker,
            message,
            wave,
        }: &BlockerReport,
    ) -> bool {
        // A probe may meet another blocker before the one that it was sent for.
        for block in self
            .blocks
            .values_mut()
            .filter(|block| block.unconfirmed_probe == Some(*wave))
        {
            block.unconfirmed_probe = None;
            block.failed_probes += 1;
        }
        let Some(block) = self.blocks.get_mut(&blocker.need) else {
            return self
                .cleared
                .get(&blocker.need)
                .is_none_or(|cleared| wave >= cleared);
        };
        if blocker.was_tried {
            (block.message, block.is_outage) = (message.clone(), blocker.is_outage);
        }
        false
    }

    pub fn raise(
        &mut self,
        BlockerReport {
            blocker, message, ..
        }: BlockerReport,
        now: i64,
    ) {
        let block = Block {
            message,
            is_outage: blocker.is_outage,
            since: now,
            wave: self.next_wave(now),
            next_probe: now,
            unconfirmed_probe: None,
            failed_probes: 0,
        };
        self.blocks.insert(blocker.need, block);
    }

    /// A job of `wave` has been graded. True when a block has gone.
    pub fn met(&mut self, needs: impl Iterator<Item = Need>, wave: i64, now: i64) -> bool {
        let before = self.blocks.len();
        for need in needs {
            if self
                .blocks
                .get(&need)
                .is_some_and(|block| wave >= block.wave)
            {
                self.blocks.remove(&need);
                let wave = self.next_wave(now);
                self.cleared.insert(need.clone(), wave);
            }
            self.proven.as_mut().map(|proven| proven.insert(need));
        }
        self.blocks.len() < before
    }

    /// The needs for which one job should be tried now.
    pub fn due_probes(&self, now: i64) -> Vec<Need> {
        let due = self
            .blocks
            .iter()
            .filter(|(need, block)| !block.is_confirmed(need) || block.next_probe <= now);
        due.map(|(need, _)| need.clone()).collect()
    }

    /// The longer a block has lasted, the rarer its probes.
    pub fn probing(&mut self, need: &Need, now: i64) {
        let wave = self.next_wave(now);
        if let Some(block) = self.blocks.get_mut(need) {
            block.unconfirmed_probe = Some(wave);
            block.next_probe =
                now + ((now - block.since) / 4).clamp(MIN_PROBE_INTERVAL_MS, MAX_PROBE_INTERVAL_MS);
        }
    }

    /// Only something that worked and then went away is waited for, and only for `patience`.
    pub fn are_hopeless(&self, patience: i64, now: i64) -> bool {
        let has_worked = |need| {
            self.proven
                .as_ref()
                .is_none_or(|proven| proven.contains(need))
        };
        let may_pass = |(need, block): (_, &Block)| {
            block.is_outage && has_worked(need) && now - block.since < patience
        };
        self.blocks
            .iter()
            .all(|(need, block)| block.is_confirmed(need))
            && !self.blocks.iter().any(may_pass)
    }

    pub fn have_lasted(&self, length: i64, now: i64) -> bool {
        self.blocks
            .values()
            .any(|block| now - block.since >= length)
    }

    pub fn reason(&self) -> Option<String> {
        let messages: BTreeSet<_> = self.blocks.values().map(|block| &*block.message).collect();
        (!messages.is_empty()).then(|| {
            messages
                .into_iter()
                .take(3)
                .collect::<Vec<_>>()
                .join(" Also: ")
        })
    }
}

#[cfg(test)]
mod tests {
    use evalfarm_model::result::Blocker;

    use super::*;

    fn server() -> std::iter::Once<Need> {
        std::iter::once(Need::Servers(vec![0]))
    }

    fn raise(blockers: &mut Blockers, is_outage: bool, wave: i64, now: i64) -> bool {
        let blocker = Blocker {
            need: Need::Servers(vec![0]),
            worker: String::new(),
            is_outage,
            was_tried: true,
        };
        let encounter = BlockerReport {
            blocker,
            message: "down".into(),
            wave,
        };
        blockers
            .is_news(&encounter)
            .then(|| blockers.raise(encounter, now))
            .is_some()
    }

    fn fail_a_probe(blockers: &mut Blockers, is_outage: bool, now: i64) {
        blockers.probing(&Need::Servers(vec![0]), now);
        raise(blockers, is_outage, blockers.wave(), now);
    }

    #[test]
    fn a_run_is_paused_only_after_many_probes_have_met_a_servers_refusal() {
        let mut blockers = Blockers::new(false, 0);
        raise(&mut blockers, false, 0, 0);
        for _ in 0..SERVER_PROBES {
            assert!(!blockers.are_hopeless(0, 0) && blockers.due_probes(0).len() == 1);
            fail_a_probe(&mut blockers, false, 0);
        }
        assert!(blockers.are_hopeless(0, 0) && blockers.due_probes(0).is_empty());
        // This probe errors by itself, so the next one goes at once.
        blockers.probing(&Need::Servers(vec![0]), 0);
        assert!(!blockers.are_hopeless(0, 0) && blockers.due_probes(0).len() == 1);
    }

    #[test]
    fn only_a_job_sent_after_the_block_ends_it_and_late_errors_do_not_bring_it_back() {
        let mut blockers = Blockers::new(false, 0);
        assert!(raise(&mut blockers, true, 0, 10) && !raise(&mut blockers, true, 0, 11));
        assert!(blockers.block(server()) && !blockers.block(std::iter::once(Need::Judge)));
        assert!(!blockers.met(server(), 0, 12));
        assert!(!blockers.are_hopeless(0, 12) && blockers.due_probes(12).len() == 1);
        fail_a_probe(&mut blockers, true, 12);
        assert_eq!(
            (
                blockers.due_probes(1011).len(),
                blockers.due_probes(1012).len()
            ),
            (0, 1)
        );
        assert!(blockers.met(server(), blockers.wave(), 1100));
        assert!(!raise(&mut blockers, true, 0, 1200) && blockers.is_empty());
    }

    #[test]
    fn only_an_outage_of_something_that_has_worked_is_waited_for() {
        let hopeless_at = |has_worked, is_outage, now| {
            let mut blockers = Blockers::new(false, 0);
            blockers.met(server().filter(|_| has_worked), 0, 0);
            raise(&mut blockers, is_outage, 0, 0);
            (0..SERVER_PROBES).for_each(|_| fail_a_probe(&mut blockers, is_outage, 0));
            blockers.are_hopeless(100, now)
        };
        assert!(!hopeless_at(true, true, 99) && hopeless_at(true, true, 100));
        assert!(hopeless_at(false, true, 0) && hopeless_at(true, false, 0));
    }
}
