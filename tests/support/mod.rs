//! A user's folder, a private farm, and the processes of both.

mod authority;
mod desk;
mod editor;
mod farm;
mod process;
mod proxy;
mod services;

pub use authority::Authority;
pub use desk::{Desk, Output};
pub use editor::Editor;
pub use farm::{Farm, Setup};
pub use process::{Process, RUNTIME, fixture, free_port, http, tool, tools, until};
pub use proxy::{Proxy, Webhook};
pub use services::Certificates;
