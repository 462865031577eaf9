//! An axis with round ticks.

#[derive(Debug, Clone, Copy)]
pub struct Scale {
    pub low: f64,
    pub high: f64,
    step: f64,
}

impl Scale {
    /// It spans at least `least_span`, so that noise does not fill the chart.
    fn around(low: f64, high: f64, least_span: f64) -> Self {
        let span = (high - low).max(least_span);
        let magnitude = 10_f64.powf((span / 4.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .find(|step| step * magnitude * 4.0 >= span)
            .unwrap_or(10.0)
            * magnitude;
        Self {
            low: ((high - span) / step + 1e-9).floor() * step,
            high: (high / step - 1e-9).ceil() * step,
            step,
        }
    }

    /// For pass rates, given the ends of their intervals.
    pub fn of_rates(rates: impl Iterator<Item = f64>) -> Self {
        let ends = rates
            .map(|rate| (rate, rate))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (low, high) = ends.unwrap_or((0.0, 1.0));
        let scale = Self::around(low, high.max(0.1), 0.1);
        Self {
            low: scale.low.max(0.0),
            high: scale.high.min(1.0),
            ..scale
        }
    }

    pub fn from_zero(values: impl Iterator<Item = f64>) -> Self {
        let high = Some(values.fold(0.0, f64::max))
            .filter(|&high| high > 0.0)
            .unwrap_or(1.0);
        Self::around(0.0, high, 0.0)
    }

    pub fn around_zero(values: impl Iterator<Item = f64>) -> Self {
        let scale = Self::from_zero(values.map(f64::abs));
        Self {
            low: -scale.high,
            ..scale
        }
    }

    /// From 0 at the low end to 100 at the high one.
    pub fn place(&self, value: f64) -> f64 {
        ((value - self.low) / (self.high - self.low) * 100.0).clamp(0.0, 100.0)
    }

    pub fn ticks(self) -> impl Iterator<Item = f64> {
        (0..=((self.high - self.low) / self.step).round() as u32)
            .map(move |tick| self.low + f64::from(tick) * self.step)
    }
}

/// An SVG length.
pub fn share(place: f64) -> String {
    format!("{place:.1}%")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn an_axis_holds_its_values_with_a_few_ticks(rates in prop::collection::vec(0.0..=1.0, 0..5), power in -8..8) {
            let amounts: Vec<f64> = rates.iter().map(|rate| rate * 10_f64.powi(power)).collect();
            for (scale, values) in
                [
                    (Scale::of_rates(rates.iter().copied()), &rates),
                    (Scale::from_zero(amounts.iter().copied()), &amounts)
                ] {
                let slack = scale.step * 1e-6;
                prop_assert!(values.iter().all(|value| (scale.low - slack..=scale.high + slack).contains(value)));
                prop_assert!(scale.low >= 0.0 && (2..=7).contains(&scale.ticks().count()), "{scale:?}");
            }
        }
    }
}
