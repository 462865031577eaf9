//! What results mean: summaries, comparisons, gates, trends and search.

pub(crate) mod check;
pub(crate) mod compare;
pub(crate) mod gate;
pub(crate) mod grid;
pub(crate) mod search;
pub(crate) mod summary;
pub(crate) mod trends;
