//! How runs are shown. The terminal, Markdown and `report.html` share these figures and words.

pub mod comparison;
pub mod figures;
pub mod history;
mod markdown;
mod page;
mod report;
mod results_json;
pub mod summary;

pub use crate::page::{Block, Page};
pub use crate::report::report_html;
pub use crate::results_json::ResultsJson;
