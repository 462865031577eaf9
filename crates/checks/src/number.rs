//! The `number` check: some number in a text equals the expected one.

mod expected;
mod numeral;
mod prose;
mod scale;

pub use self::expected::{DecimalMarks, Expected, NumberError, Tolerance};
use super::json_text::{self, Form};
use super::{Finding, shown};

pub fn apply(text: &str, value: &str, tolerance: Option<&str>) -> Result<Finding, NumberError> {
    let expected = Expected::parse(value)?.number;
    let margin = tolerance
        .map(Tolerance::parse)
        .transpose()?
        .map_or(0.0, |tolerance| tolerance.around(expected));
    let numbers = prose::numbers_in(&json_text::rewrite(text, Form::Spaced));
    let is_there = numbers
        .iter()
        .any(|number| number.is_within(margin, expected));
    Ok(Finding::new(
        is_there,
        shown(&json_text::rewrite(text, Form::Decoded)),
    ))
}
