//! Leaderboards.

use super::{ALPHA, Pairs};

/// Ranks entries that come in falling order of pass rate. One shares the rank above unless it is clearly worse.
pub struct Ranks {
    alpha: f64,
    placed: usize,
    leader: usize,
}

impl Ranks {
    /// With the first entry placed.
    pub fn of(entries: usize) -> Self {
        // The data chose the order, so any two entries could have met, either way round.
        Self {
            alpha: ALPHA / (entries * entries.saturating_sub(1)).max(1) as f64,
            placed: 1,
            leader: 0,
        }
    }

    /// The entry to pair the next one with: the first of the lowest rank so far.
    pub fn leader(&self) -> usize {
        self.leader
    }

    /// Gives the next entry's rank, from 1.
    pub fn place(&mut self, leader_then_next: &Pairs) -> usize {
        if leader_then_next.p_value() <= self.alpha {
            self.leader = self.placed;
        }
        self.placed += 1;
        self.leader + 1
    }
}

/// For each cost and quality, whether no other is as cheap and as good, and better in one. An unknown cost never is.
pub fn frontier(entries: &[(Option<f64>, f64)]) -> Vec<bool> {
    let priced = || {
        entries
            .iter()
            .filter_map(|&(cost, quality)| Some((cost?, quality)))
    };
    let is_beaten = |own: (f64, f64)| {
        priced().any(|other| other != own && other.0 <= own.0 && other.1 >= own.1)
    };
    entries
        .iter()
        .map(|&(cost, quality)| cost.is_some_and(|cost| !is_beaten((cost, quality))))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Trials;

    #[test]
    fn entries_tie_until_the_data_tells_them_apart() {
        let worse_in = |cases| {
            let mut pairs = Pairs::default();
            (0..cases).for_each(|_| pairs.add(Trials::new(1, 1), Trials::new(0, 1)));
            pairs
        };
        let mut ranks = Ranks::of(4);
        assert_eq!(
            [3, 20, 2].map(|cases| ranks.place(&worse_in(cases))),
            [1, 3, 3]
        );
    }

    #[test]
    fn the_frontier_holds_what_nothing_beats() {
        let entries = [
            (Some(9.0), 0.9),
            (Some(1.0), 0.7),
            (Some(2.0), 0.7),
            (None, 1.0),
            (Some(1.0), 0.7),
        ];
        assert_eq!(frontier(&entries), [true, true, false, false, true]);
    }
}
