//! Exact tests, and corrections for making many of them.

use statrs::distribution::{ContinuousCDF, Normal};
use statrs::function::factorial::ln_binomial;

use super::Trials;

/// With more possible totals than this, the normal curve is as good as the exact sum.
const MAX_EXACT_TOTALS: u64 = 1000;

/// If nothing changed, a case's passes are dealt to its two runs at random. This is the later run's share.
struct Deal {
    /// Of each number of passes, from the least that is possible.
    chances: Vec<f64>,
    seen: usize,
}

impl Deal {
    fn of(before: Trials, after: Trials) -> Self {
        let (Trials { passed, scored }, drawn) = (before + after, after.scored);
        let ways = |of: u32, chosen: u32| ln_binomial(of.into(), chosen.into());
        let chance = |passes| {
            (ways(passed, passes) + ways(scored - passed, drawn - passes) - ways(scored, drawn))
                .exp()
        };
        let least = drawn.saturating_sub(scored - passed);
        Self {
            chances: (least..=passed.min(drawn)).map(chance).collect(),
            seen: (after.passed - least) as usize,
        }
    }

    fn mean_of(&self, term: impl Fn(f64) -> f64) -> f64 {
        self.chances
            .iter()
            .enumerate()
            .map(|(passes, chance)| chance * term(passes as f64))
            .sum()
    }
}

/// One-sided: the chance of so few passes after, if nothing changed. With one trial a side it is McNemar's test.
pub(super) fn stratified(cases: impl Iterator<Item = (Trials, Trials, u64)>) -> f64 {
    let deals = cases.map(|(before, after, cases)| (Deal::of(before, after), cases));
    let deals: Vec<_> = deals.filter(|(deal, _)| deal.chances.len() > 1).collect();
    let sum = |term: &dyn Fn(&Deal) -> f64| {
        deals
            .iter()
            .map(|(deal, cases)| term(deal) * *cases as f64)
            .sum::<f64>()
    };
    let seen = sum(&|deal| deal.seen as f64);
    if sum(&|deal| deal.chances.len() as f64 - 1.0) > MAX_EXACT_TOTALS as f64 {
        let mean = |deal: &Deal| deal.mean_of(|passes| passes);
        let variance = sum(&|deal| deal.mean_of(|passes| passes * passes) - mean(deal).powi(2));
        return Normal::standard().cdf((seen + 0.5 - sum(&mean)) / variance.sqrt());
    }
    // Totals above the one seen never come down again, so they are left out.
    let mut totals = vec![1.0];
    for deal in deals
        .iter()
        .flat_map(|(deal, cases)| std::iter::repeat_n(deal, *cases as usize))
    {
        let mut next = vec![0.0; (totals.len() + deal.chances.len() - 1).min(seen as usize + 1)];
        for (passes, chance) in deal.chances.iter().enumerate() {
            next.iter_mut()
                .skip(passes)
                .zip(&totals)
                .for_each(|(next, total)| *next += total * chance);
        }
        totals = next;
    }
    totals.iter().sum::<f64>().min(1.0)
}

/// One-sided: small when `after` passes less often.
pub fn fisher(before: Trials, after: Trials) -> f64 {
    let deal = Deal::of(before, after);
    deal.chances[..=deal.seen].iter().sum::<f64>().min(1.0)
}

/// Adjusted p-values, in the order given.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<_> = (0..p_values.len()).collect();
    order.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let (mut adjusted, mut highest) = (vec![0.0; order.len()], 0.0_f64);
    for (rank, &test) in order.iter().enumerate() {
        highest = highest.max(p_values[test] * (order.len() - rank) as f64);
        adjusted[test] = highest.min(1.0);
    }
    adjusted
}

/// The largest p-value that counts as a discovery. Each p-value comes with the number of tests that gave it.
pub fn benjamini_hochberg(mut p_values: Vec<(f64, u64)>, false_share: f64) -> Option<f64> {
    p_values.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (tests, mut rank) = (
        p_values.iter().map(|(_, tests)| tests).sum::<u64>() as f64,
        0,
    );
    let discoveries = p_values.into_iter().filter(|&(p_value, alike)| {
        rank += alike;
        p_value <= false_share * rank as f64 / tests
    });
    discoveries.map(|(p_value, _)| p_value).reduce(f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::assert_close;

    const PASS: Trials = Trials::new(1, 1);
    const FAIL: Trials = Trials::new(0, 1);

    #[test]
    fn tests_match_scipy() {
        assert_close(
            stratified([(PASS, FAIL, 8), (FAIL, PASS, 1), (PASS, PASS, 40)].into_iter()),
            0.019_531_25,
        );
        assert_close(
            fisher(Trials::new(10, 10), Trials::new(0, 10)),
            5.412_544e-6,
        );
        let cases = [5, 5, 4, 5, 3, 5].into_iter().zip([5, 2, 4, 0, 3, 4]);
        let cases = cases.map(|(before, after)| (Trials::new(before, 5), Trials::new(after, 5), 1));
        assert_close(stratified(cases), 0.005_633_941);
        assert_eq!(stratified(std::iter::empty()), 1.0);
    }

    #[test]
    fn the_normal_curve_takes_over_without_a_jump() {
        let [exact, approximate] = [(532, 468), (533, 469)].map(|(worse, better)| {
            stratified([(PASS, FAIL, worse), (FAIL, PASS, better)].into_iter())
        });
        assert!(
            (exact - approximate).abs() < 0.001 && (0.02..0.025).contains(&exact),
            "{exact} {approximate}"
        );
    }

    #[test]
    fn corrections() {
        assert_eq!(holm(&[0.25, 0.0625, 0.1875]), [0.375, 0.1875, 0.375]);
        assert_eq!(
            benjamini_hochberg(vec![(0.02, 1), (0.03, 2), (0.9, 1)], 0.05),
            Some(0.03)
        );
        assert_eq!(
            benjamini_hochberg(vec![(0.004, 1), (1.0, 4999)], 0.05),
            None
        );
    }
}
