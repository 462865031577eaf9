//! Ending a run that has clearly regressed. Looking after every case costs no extra false alarms.

const STAKES: [f64; 5] = [0.05, 0.1, 0.2, 0.4, 0.8];

/// Bets on each case getting worse. If nothing changed the bets are fair, so they seldom multiply their money.
#[derive(Debug, Clone)]
pub struct EarlyStop {
    /// Logarithms, since a long fair run takes them below the smallest number.
    wealth: [f64; STAKES.len()],
    alpha: f64,
    has_won: bool,
}

impl EarlyStop {
    pub(super) fn at_level(alpha: f64) -> Self {
        Self {
            wealth: [0.0; STAKES.len()],
            alpha,
            has_won: false,
        }
    }

    /// Cases must come in the run's shuffled order. Failures often finish first, which would look like a drop.
    pub fn observe(&mut self, change: f64) {
        self.wealth
            .iter_mut()
            .zip(STAKES)
            .for_each(|(wealth, stake)| *wealth += (-stake * change).ln_1p());
        let mean = self.wealth.iter().map(|wealth| wealth.exp()).sum::<f64>() / STAKES.len() as f64;
        self.has_won |= mean * self.alpha >= 1.0;
    }

    pub fn has_regressed(&self) -> bool {
        self.has_won
    }
}
