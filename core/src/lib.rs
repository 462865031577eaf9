//! Eval files, checks, trace events and the farm's decisions, as pure code.

pub mod catalogue;
pub mod causes;
pub mod changes;
pub mod checks;
pub mod consult;
pub mod errand;
pub mod files;
pub mod gate;
pub mod load;
pub mod masking;
pub mod numbering;
pub mod preflight;
pub mod price;
pub mod quota;
pub mod reasoning;
pub mod regrade;
pub mod result;
pub mod rollup;
pub mod row;
pub mod search;
pub mod settings;
pub mod spec;
pub mod stats;
pub mod step;
pub mod suggest;
pub mod tally;
pub mod template;
pub mod text;
pub mod trace;
pub mod trust;
mod turns;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
