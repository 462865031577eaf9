//! How runs are shown. The terminal, Markdown, the dashboard and `report.html` share figures and words, and the last
//! two share their components.

mod address;
pub mod comparison;
pub mod figures;
pub mod history;
mod html;
mod markdown;
mod page;
mod report;
pub mod requests;
mod results_json;
mod site;
mod steps;
pub mod summary;

pub use crate::page::{Block, Page};
pub use crate::report::Report;
pub use crate::results_json::{RESULTS_VERSION, ResultsJson};
pub use crate::site::Site;
