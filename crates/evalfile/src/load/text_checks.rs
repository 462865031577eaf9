//! Response assertions on their own, outside any eval file.

use std::path::Path;

use evalfarm_checks::Checks;

use super::assertions::ChecksBuilder;
use super::format::EvalEntry;
use super::problem::{Problems, Report};
use super::shape::Shape;
use super::yaml;
use crate::files::Memory;

/// `text` is YAML or JSON, as under a scenario's `eval`.
pub fn load_checks(text: &str) -> Result<Checks, Problems> {
    let (path, mut report) = (Path::new("/checks"), Report::default());
    let root = yaml::read(
        &Memory([(path.to_owned(), text.into())].into()),
        path,
        &mut report,
    );
    let eval = root
        .map_err(|fault| report.add(fault))
        .ok()
        .and_then(|root| EvalEntry::read(&root, &mut report));
    let mut builder = ChecksBuilder::new(false, &mut report);
    eval.into_iter().for_each(|eval| builder.add_eval(eval));
    let checks = builder.checks;
    if report.is_clean() {
        Ok(checks)
    } else {
        Err(report.into_problems())
    }
}
