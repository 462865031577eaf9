//! How runs are shown. The terminal, `summary.md` and `report.html` share these figures and words.

pub mod figures;
mod markdown;
mod report;

pub use crate::markdown::summary_markdown;
pub use crate::report::report_html;
