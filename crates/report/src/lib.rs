//! How runs are shown. The terminal, Markdown, the dashboard and `report.html` share figures and words, and the last
//! two share their components.

pub mod address;
pub mod comparison;
pub mod figures;
pub mod history;
pub mod html;
mod markdown;
mod page;
mod report_html;
pub mod requests;
mod results_json;
pub mod steps;
pub mod summary;

pub use crate::page::{Block, Page};
pub use crate::report_html::Report;
pub use crate::results_json::{RESULTS_VERSION, ResultsJson};
