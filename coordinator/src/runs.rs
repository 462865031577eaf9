//! Submitting, steering and reading runs.

pub(crate) mod estimate;
pub(crate) mod inspect;
pub(crate) mod lifecycle;
pub(crate) mod regrade;
pub(crate) mod saved;
pub(crate) mod submit;
pub(crate) mod typed_secrets;
pub(crate) mod upload;
pub(crate) mod views;
pub(crate) mod webhook;
