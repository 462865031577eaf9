//! Dividing a whole among claimants.

use super::Priority;

#[derive(Debug, Clone, Copy)]
pub struct Want {
    /// Infinite for one that would use all that it got.
    pub amount: f64,
    pub priority: Priority,
}

/// Nobody gets more than it wants while another wants more, and priorities divide what is contested by their weights.
/// What nobody wants is spread evenly, so the shares always sum to the whole.
pub fn divide(whole: f64, wants: &[Want]) -> Vec<f64> {
    let (mut shares, mut left) = (vec![0.0; wants.len()], whole);
    let mut open: Vec<usize> = (0..wants.len()).collect();
    while !open.is_empty() {
        let mut members = [0.0; 3];
        open.iter()
            .for_each(|&index| members[wants[index].priority as usize] += 1.0);
        let weight =
            |index: usize| wants[index].priority.weight() / members[wants[index].priority as usize];
        let for_each_weight = left / open.iter().map(|&index| weight(index)).sum::<f64>();
        let (content, hungry): (Vec<_>, Vec<_>) = open
            .iter()
            .partition(|&&index| wants[index].amount <= weight(index) * for_each_weight);
        if content.is_empty() {
            hungry
                .into_iter()
                .for_each(|index| shares[index] = weight(index) * for_each_weight);
            return shares;
        }
        for index in content {
            shares[index] = wants[index].amount;
            left -= shares[index];
        }
        open = hungry;
    }
    shares
        .iter()
        .map(|share| share + left.max(0.0) / wants.len() as f64)
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_high_priority_gets_nine_tenths_however_many_it_is_up_against() {
        let hungry = |priority| Want {
            amount: f64::INFINITY,
            priority,
        };
        let wants: Vec<_> = [hungry(Priority::High)]
            .into_iter()
            .chain([hungry(Priority::Normal); 10])
            .collect();
        let shares = divide(100.0, &wants);
        assert!((shares[0] - 90.0).abs() < 1e-9 && (shares[1] - 1.0).abs() < 1e-9);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn shares_sum_to_the_whole_and_none_is_wasted(wants in prop::collection::vec((0.001..0.6, 0..3usize), 1..12)) {
            let wants: Vec<_> = wants.into_iter().map(|(amount, priority)| Want { amount, priority: Priority::ALL[priority] }).collect();
            let shares = divide(1.0, &wants);
            prop_assert!((shares.iter().sum::<f64>() - 1.0).abs() < 1e-9 && shares.iter().all(|&share| share > 0.0));
            let any = |test: fn(f64, f64) -> bool| wants.iter().zip(&shares).any(|(want, &share)| test(share, want.amount));
            prop_assert!(!(any(|share, want| share < want - 1e-9) && any(|share, want| share > want + 1e-9)));
        }
    }
}
