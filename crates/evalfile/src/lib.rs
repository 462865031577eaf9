//! Eval files, trust files and settings: loading them, expanding them into cases, and comparing two of them.

pub mod align;
pub mod changes;
pub mod files;
pub mod load;
pub mod numbering;
pub mod preflight;
pub mod regrade;
pub mod settings;
pub mod spec;
pub mod suggest;
pub mod trust;
mod turns;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config {
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
