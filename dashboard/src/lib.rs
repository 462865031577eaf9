//! How runs are shown. The terminal, Markdown and `report.html` share these figures and words.

pub mod comparison;
pub mod figures;
pub mod history;
mod markdown;
mod page;
mod report;
pub mod summary;

pub use crate::page::{Block, Page};
pub use crate::report::report_html;
