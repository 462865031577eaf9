//! Which values are masked as secrets, and when masking keeps a check from being decided.

mod dependence;
mod embedded;
mod names;
mod secrets;

pub use self::dependence::{Dependence, dependence_in_regrade, dependence_when_live};
pub(crate) use self::embedded::credential_in;
pub use self::embedded::{embedded_secrets, password_after};
pub use self::names::is_secret_name;
pub(crate) use self::names::words;
pub use self::secrets::{Evidence, Secret};

/// What stands in place of a secret.
pub const MARKER: &str = "[redacted]";
