//! The parts of a run's description. None holds a secret, and once stored they never change.

mod agent;
mod case;
mod server;

pub use self::agent::{Agent, LongPrompt, Price, Provider};
pub use self::case::{Attachment, AttachmentSource, Case};
pub use self::server::{Literals, OAuth, Part, Server, Setting, Transport};
