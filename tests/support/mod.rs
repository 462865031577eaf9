//! A user's folder, a private farm, and the processes of both.

mod authority;
mod editor;
mod farm;
mod http;
mod process;
mod project;
mod proxy;
mod services;

pub use authority::Authority;
pub use editor::Editor;
pub use farm::{Farm, Setup};
pub use http::{http, http_as_stranger, owner_token};
pub use process::{Process, RUNTIME, fixture, free_port, tool, tools, until};
pub use project::{Output, Project};
pub use proxy::{Headers, Proxy, Webhook};
pub use services::Certificates;
