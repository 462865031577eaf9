//! How cases and other texts are named in an index.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Stands for texts of any length in an index. It fits a BIGINT.
pub fn key(texts: &[&str]) -> u64 {
    texts
        .iter()
        .fold(0, |hash, text| xxh3_64_with_seed(text.as_bytes(), hash))
        >> 1
}

pub fn scenario_of(case_id: &str) -> &str {
    case_id
        .split_once('/')
        .map_or(case_id, |(scenario, _)| scenario)
}
