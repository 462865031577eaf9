//! A check's expected number and its tolerance, as people and spreadsheets write them.

use super::numeral::{
    MINUS_SIGNS, Number, Numeral, after_currency, before_currency, normalized, split_exponent,
};

/// From this exponent on, a spreadsheet shows and saves a number as `1.23457E+11`.
const SPREADSHEET_ROUNDS_FROM: i32 = 11;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum NumberError {
    #[error("is not a number")]
    NotNumber,
    #[error("is in brackets, which may or may not make it negative")]
    InBrackets,
    #[error("looks like a long number that a spreadsheet has rounded")]
    Rounded,
    #[error("could be {whole} or {fraction}")]
    Ambiguous { whole: String, fraction: String },
    #[error("is not a tolerance")]
    NotTolerance,
}

impl NumberError {
    pub fn help(&self) -> &'static str {
        match self {
            Self::NotNumber => {
                "write one number, such as 42, -0.5 or $1,250.00; check a date or an id with `contains`"
            }
            Self::InBrackets => "write a negative number with a minus, such as -42",
            Self::Rounded => {
                "save the column with all its digits; if it is exact, write it like 1.5e11"
            }
            Self::Ambiguous { .. } => {
                "write thousands without a separator, or a fraction with a fourth decimal"
            }
            Self::NotTolerance => {
                "write a distance such as 0.01, or a share of the value such as 1%"
            }
        }
    }
}

pub struct Expected {
    pub(super) number: Number,
    numeral: Numeral,
    has_currency: bool,
}

impl Expected {
    /// A currency or `%` beside the number is its unit, and is not compared.
    pub fn parse(written: &str) -> Result<Self, NumberError> {
        let written = normalized(written);
        let written = written.trim();
        if written.contains('(') && written.contains(')') && !written.contains(char::is_lowercase) {
            return Err(NumberError::InBrackets);
        }
        let sign_first = written.strip_prefix(MINUS_SIGNS);
        let amount = sign_first
            .or(written.strip_prefix('+'))
            .unwrap_or(written)
            .trim_start();
        let bare = after_currency(amount)
            .or_else(|| before_currency(amount))
            .map(str::trim);
        let amount = bare.unwrap_or_else(|| amount.strip_suffix('%').unwrap_or(amount).trim_end());
        let sign_second = amount
            .strip_prefix(MINUS_SIGNS)
            .filter(|_| sign_first.is_none());
        let (digits, exponent) = split_exponent(sign_second.unwrap_or(amount).trim_start());
        let numeral = Numeral::read(digits);
        let number = numeral
            .usual()
            .and_then(|digits| Number::new(digits, exponent))
            .ok_or(NumberError::NotNumber)?;
        let decimals = digits
            .split_once(['.', ','])
            .map_or(0, |(_, decimals)| decimals.len());
        if amount.contains("E+")
            && exponent >= SPREADSHEET_ROUNDS_FROM
            && decimals < exponent as usize
        {
            return Err(NumberError::Rounded);
        }
        let number = number.negated_if(sign_first.or(sign_second).is_some());
        Ok(Self {
            number,
            numeral,
            has_currency: bare.is_some(),
        })
    }
}

pub enum Tolerance {
    Distance(f64),
    Percent(f64),
}

impl Tolerance {
    pub fn parse(written: &str) -> Result<Self, NumberError> {
        let size = Expected::parse(written)
            .ok()
            .map(|size| size.number.value)
            .filter(|size| *size >= 0.0);
        let size = size.ok_or(NumberError::NotTolerance)?;
        Ok(if written.trim_end().ends_with('%') {
            Self::Percent(size)
        } else {
            Self::Distance(size)
        })
    }

    pub(super) fn around(&self, expected: Number) -> f64 {
        match self {
            Self::Distance(distance) => *distance,
            Self::Percent(percent) => expected.value.abs() * percent / 100.0,
        }
    }
}

/// Tells from a column's other values whether one such as `1.250` can be trusted to have a decimal point.
#[derive(Default)]
pub struct DecimalMarks<Place> {
    has_point: bool,
    has_comma: bool,
    /// The first value that can be read in two ways.
    two_way: Option<(Place, NumberError)>,
    /// The first of those that looks like thousands with a point between them, as `12.500` and `1.234 €` do.
    suspect: Option<(Place, NumberError)>,
}

impl<Place: Copy> DecimalMarks<Place> {
    pub fn observe(&mut self, value: &Expected, place: Place) {
        match (
            &value.numeral.with_decimal_point,
            &value.numeral.with_decimal_comma,
        ) {
            (Some(with_point), Some(with_comma)) if with_point != with_comma => {
                let is_fraction = with_point.contains('.');
                let doubt = || {
                    let whole = with_point.replace('.', "");
                    let fraction =
                        if is_fraction { with_point } else { with_comma }.trim_end_matches('0');
                    (
                        place,
                        NumberError::Ambiguous {
                            whole,
                            fraction: fraction.trim_end_matches('.').to_owned(),
                        },
                    )
                };
                self.two_way.get_or_insert_with(doubt);
                if is_fraction && (with_point.ends_with('0') || value.has_currency) {
                    self.suspect.get_or_insert_with(doubt);
                }
            }
            (Some(_), None) => self.has_point = true,
            (None, Some(_)) => self.has_comma = true,
            _ => {}
        }
    }

    /// The first value that cannot be trusted. Spreadsheets with decimal commas put semicolons between their cells.
    pub fn doubt(self, is_separated_by_semicolons: bool) -> Option<(Place, NumberError)> {
        if self.has_comma || (is_separated_by_semicolons && !self.has_point) {
            return self.two_way;
        }
        self.suspect.filter(|_| !self.has_point)
    }
}
