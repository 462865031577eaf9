//! Which values are masked as secrets.

mod embedded;
mod names;
mod secrets;

pub use self::embedded::{credential_in, embedded_secrets, password_after};
pub use self::names::{is_secret_name, words};
pub use self::secrets::{Evidence, Secret};

/// What stands in place of a secret.
pub const MARKER: &str = "[redacted]";
