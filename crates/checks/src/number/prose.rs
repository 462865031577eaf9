//! The numbers in a text that a model or a tool wrote.

use std::collections::HashSet;

use super::numeral::{
    MINUS_SIGNS, Number, Numeral, THIN_SPACE, after_currency, before_currency, is_currency_sign,
    normalized, split_exponent,
};
use super::scale::scales;

const MARKDOWN: [char; 3] = ['*', '_', '`'];
const SPACES: [char; 2] = [' ', THIN_SPACE];
/// What stands between the ends of a range or a ratio, and between the parts of a date, a time or an id.
const JOINERS: [char; 5] = ['-', '–', '/', ':', '_'];

/// Where digits can be read in two ways, both numbers are given.
pub fn numbers_in(text: &str) -> Vec<Number> {
    let text = normalized(text);
    let list_labels: HashSet<u32> = words(&text).filter_map(|word| word.list_label()).collect();
    let is_in_list = |label: u32| {
        list_labels.contains(&(label + 1)) || list_labels.contains(&label.wrapping_sub(1))
    };
    let mut numbers = Vec::new();
    for word in words(&text)
        .filter(|word| !word.list_label().is_some_and(is_in_list) && !word.is_reference())
    {
        word.add_numbers(&mut numbers);
        if let Some(grouped) = word.with_spaced_groups() {
            grouped.add_numbers(&mut numbers);
        }
    }
    numbers
}

/// Letters and digits with the punctuation that ties them together: `1,250.50`, `10-20`, `ORD-42`, `2024-03-15`.
#[derive(Clone, Copy)]
struct Word<'t> {
    text: &'t str,
    start: usize,
    end: usize,
}

/// Those that have a digit.
fn words(text: &str) -> impl Iterator<Item = Word<'_>> {
    let mut end = 0;
    let all = std::iter::from_fn(move || {
        let first = end + text[end..].find(|c: char| c.is_ascii_alphanumeric())?;
        end = word_end(text, first);
        let before_point = text[..first]
            .strip_suffix('.')
            .filter(|_| starts_with_digit(&text[first..]));
        let is_fraction = before_point.is_some_and(|before| {
            !before.ends_with(|c: char| c.is_alphanumeric() || ".)]\"%".contains(c))
        });
        Some(Word {
            text,
            start: first - usize::from(is_fraction),
            end,
        })
    });
    all.filter(|word| has_digit(word.written()))
}

fn word_end(text: &str, mut end: usize) -> usize {
    loop {
        end = text.len()
            - text[end..]
                .trim_start_matches(|c: char| c.is_ascii_alphanumeric())
                .len();
        let Some(tie) = text[end..].chars().next() else {
            return end;
        };
        let before = &text[..end];
        let after = &text[end + tie.len_utf8()..];
        let is_tied = match tie {
            '-' | '_' => after.starts_with(|c: char| c.is_ascii_alphanumeric()),
            '.' | ',' | '\'' | '–' | '/' | ':' | THIN_SPACE => {
                ends_with_digit(before) && starts_with_digit(after)
            }
            '+' => {
                before.strip_suffix(['e', 'E']).is_some_and(ends_with_digit)
                    && starts_with_digit(after)
            }
            _ => false,
        };
        if !is_tied {
            return end;
        }
        end += tie.len_utf8();
    }
}

impl<'t> Word<'t> {
    fn written(self) -> &'t str {
        &self.text[self.start..self.end]
    }

    fn before(self) -> &'t str {
        &self.text[..self.start]
    }

    fn after(self) -> &'t str {
        &self.text[self.end..]
    }

    /// The pieces between any of `separators`.
    fn split(self, separators: &[char]) -> impl Iterator<Item = Self> {
        let mut start = self.start;
        self.written()
            .split_inclusive(separators)
            .map(move |piece| {
                let word = Self {
                    start,
                    end: start + piece.trim_end_matches(separators).len(),
                    ..self
                };
                start += piece.len();
                word
            })
    }

    /// The 2 of a line that begins with `2. ` or `2) `.
    fn list_label(self) -> Option<u32> {
        let indent = self.before().trim_end_matches([' ', '\t', '#', '*']);
        let rest = self.after().strip_prefix(['.', ')'])?;
        let is_label =
            (indent.is_empty() || indent.ends_with('\n')) && rest.starts_with([' ', '*']);
        self.written()
            .parse::<u8>()
            .ok()
            .filter(|_| is_label)
            .map(u32::from)
    }

    /// Whether it only points somewhere, as a footnote, a step's heading or an address does, or is an exponent.
    fn is_reference(self) -> bool {
        const MAX_ADDRESS_BYTES: usize = 300;
        let (before, after) = (self.before(), self.after());
        let is_exponent = before.trim_end_matches(['{', '-']).ends_with('^');
        let is_attached_note = after.starts_with(']')
            && before
                .strip_suffix('[')
                .is_some_and(|text| text.ends_with(|c: char| c.is_alphabetic() || c == '.'));
        let is_step = after.starts_with([':', '.']) && before.ends_with("Step ");
        let near =
            &before[before.floor_char_boundary(before.len().saturating_sub(MAX_ADDRESS_BYTES))..];
        let ends_address = |c: char| c.is_whitespace() || !c.is_ascii() || "\")>|".contains(c);
        let is_in_address = near
            .rsplit(ends_address)
            .next()
            .is_some_and(|token| token.contains("://"));
        is_exponent || is_attached_note || is_step || is_in_address || after.starts_with('†')
    }

    /// `1 250 000`, from its first group. Ordinary spaces may as well stand between several numbers.
    fn with_spaced_groups(self) -> Option<Self> {
        let is_short =
            self.written().len() <= 3 && self.written().bytes().all(|byte| byte.is_ascii_digit());
        let is_later_group = self.written().len() == 3
            && self.before().strip_suffix(' ').is_some_and(ends_with_digit);
        if !is_short || is_later_group {
            return None;
        }
        let mut grouped = self;
        while grouped
            .after()
            .strip_prefix(' ')
            .is_some_and(|group| leading_digits(group) == 3)
        {
            grouped.end = word_end(self.text, grouped.end + 1);
        }
        (grouped.end > self.end).then_some(grouped)
    }

    fn add_numbers(self, numbers: &mut Vec<Number>) {
        if !self.written().contains(JOINERS) || split_exponent(self.written()).1 != 0 {
            return self.add_amounts(numbers);
        }
        let is_id = self.written().contains('_') || !self.without_currency().starts_like_number();
        let parts: Vec<_> = self
            .split(&JOINERS)
            .filter(|part| has_digit(part.written()))
            .take(3)
            .collect();
        match parts[..] {
            _ if is_id => {}
            // As in `42-day`.
            [only] => only.add_amounts(numbers),
            [first, second] if is_range(first, second) => {
                parts.iter().for_each(|end| end.add_amounts(numbers))
            }
            _ => {}
        }
    }

    fn without_currency(self) -> Self {
        Self {
            start: self.end
                - after_currency(self.written())
                    .unwrap_or(self.written())
                    .len(),
            ..self
        }
    }

    fn starts_like_number(self) -> bool {
        starts_with_digit(self.written().trim_start_matches('.'))
    }

    /// One amount, or else each of a list such as `1,2,3`.
    fn add_amounts(self, numbers: &mut Vec<Number>) {
        let is_in_csv_row = self.before().ends_with(',')
            || self
                .after()
                .strip_prefix(',')
                .is_some_and(|next| next.starts_with(|c: char| c.is_ascii_alphabetic()));
        let amounts = if is_in_csv_row && self.written().contains(',') {
            None
        } else {
            self.amounts()
        };
        match amounts {
            Some(amounts) => numbers.extend(amounts),
            None => numbers.extend(
                self.split(&[',', '\'', THIN_SPACE])
                    .filter_map(Self::amounts)
                    .flatten(),
            ),
        }
    }

    /// What digits with an optional currency, sign and unit can mean.
    fn amounts(self) -> Option<Vec<Number>> {
        let amount = self.without_currency();
        let written = amount
            .written()
            .trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let (digits, exponent) = split_exponent(written);
        let numeral = Numeral::read(digits);
        let mut readings = vec![numeral.usual()?];
        let unit = &self.text[amount.start + written.len()..];
        // In the countries of these currencies, `1.250` is mostly thousands.
        let is_beside = |currency: &&str| {
            unit.trim_start_matches(SPACES).starts_with(currency)
                || amount.before().trim_end_matches(SPACES).ends_with(currency)
        };
        let may_be_thousands = digits.contains('.')
            && ["€", "EUR", "Euro", "R$", "Rp", "kr", "₫"]
                .iter()
                .any(is_beside);
        readings.extend(
            numeral
                .with_decimal_comma
                .as_deref()
                .filter(|_| may_be_thousands),
        );

        let is_money = before_currency(amount.before().trim_end_matches(SPACES)).is_some();
        let is_negative = ends_with_minus_sign(amount.before());
        let mut amounts = Vec::new();
        for scale in scales(unit, is_money) {
            let numbers = readings
                .iter()
                .filter_map(|digits| Number::new(digits, exponent.checked_add(scale)?));
            amounts.extend(numbers.map(|number| number.negated_if(is_negative)));
        }
        Some(amounts)
    }
}

/// Such as `10-20` or `4/5`, but not `12:30`, `2024-03` or `42-a7`.
fn is_range(first: Word, second: Word) -> bool {
    let is_padded = |end: Word| end.written().starts_with('0') && leading_digits(end.written()) > 1;
    let is_time = first.after().starts_with(':')
        && first.written().len() <= 2
        && leading_digits(second.written()) == 2;
    !is_time
        && !is_padded(first)
        && !is_padded(second)
        && second.without_currency().starts_like_number()
}

/// Whether the text before some digits makes them negative: `-`, `-$` or `$-`, but not the `10-` of a range.
fn ends_with_minus_sign(before: &str) -> bool {
    let before = before.trim_end_matches(MARKDOWN);
    let before = before_currency(before.trim_end_matches(SPACES)).unwrap_or(before);
    let Some(before) = before.strip_suffix(MINUS_SIGNS) else {
        return false;
    };
    let before = before.trim_end_matches(MARKDOWN);
    match before.chars().next_back() {
        Some(c) if is_currency_sign(c) => {
            !ends_with_digit(before.trim_end_matches(c).trim_end_matches(SPACES))
        }
        // The second minus of `-5--3`, but not a dash of two hyphens.
        Some('-' | '–') => before.strip_suffix(['-', '–']).is_some_and(ends_with_digit),
        // Hebrew ties a prefix to a number with a hyphen.
        Some('א'..='ת') => false,
        Some(c) => {
            !(c.is_ascii_digit() || c.is_lowercase() || c.is_uppercase() || "%°)]".contains(c))
        }
        None => true,
    }
}

fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

fn ends_with_digit(text: &str) -> bool {
    text.ends_with(|c: char| c.is_ascii_digit())
}

fn leading_digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn values(text: &str) -> Vec<f64> {
        let mut values: Vec<_> = numbers_in(text).iter().map(|number| number.value).collect();
        values.dedup();
        values
    }

    #[test]
    fn numbers_are_read_as_their_writers_meant_them() {
        let table: &[(&str, &[f64])] = &[
            ("It is 42. Or **42**, _42_, `42`, (42) or 42.00!", &[42.0]),
            (
                "$1,250.00, EUR1.250,00, CHF 1’250, 1\u{202f}250 kr and \\$1{,}250",
                &[1250.0],
            ),
            ("₹1,25,000 or 125,000", &[125_000.0]),
            ("12,5 kg, .5 l, 0,125 and so...7", &[12.5, 0.5, 0.125, 7.0]),
            ("1.250 kg", &[1.25]),
            ("1.250 €", &[1.25, 1250.0]),
            ("R$ 1.250", &[1.25, 1250.0]),
            (
                "1,2 Mio. €, $1.2 **million**, 120万, 1,2 млн, $1.2MM, 12 lakh, 1,2 millones",
                &[1_200_000.0],
            ),
            ("٤٢, ۴۲, ४२ and ב-42", &[42.0]),
            (
                r"1,\!250, 59\.90 and 1.2 \times 10^{3}",
                &[1250.0, 59.9, 1200.0, 10.0],
            ),
            (
                "Step 2: 7 m^2, as it says[2] and [^2]【2†a】 at https://shop.example/orders/2",
                &[7.0],
            ),
            ("1 250,50", &[1.0, 1250.5, 250.5]),
            (
                "-42, −42, –42, -$42, $-42, **-42**, -EUR 42, x=-42, -US$42",
                &[-42.0],
            ),
            (
                "- 42, total—42, **Total**–42, total--42, 42%-42%, - $42",
                &[42.0],
            ),
            (
                "10-20, 10–20, $10-$20, 10€-20€, 10kg-20kg",
                &[10.0, 20.0, 10.0, 20.0, 10.0, 20.0, 10.0, 20.0, 10.0, 20.0],
            ),
            ("-5--3", &[-5.0, -3.0]),
            (
                "4/5 on a 30-day trial, 2nd at 9%",
                &[4.0, 5.0, 30.0, 2.0, 9.0],
            ),
            (
                "2024-03-15, 2024‑03‑15T10:30:00Z, 3/15/2024, 15.03.2024, 2024-03, 12:30, 9:45am",
                &[],
            ),
            (
                "ORD-42, A42, v1.2, 1.2.3, 42a7f, row_42, 550e8400-e29b-41d4-a716-446655440000",
                &[],
            ),
            ("1.2 million, $1.2M, 1200k, 1.2e6, 1.2E+6", &[1_200_000.0]),
            ("5m at 300K, 2.5e-3", &[5.0, 300.0, 300_000.0, 0.0025]),
            ("1,2,3 and lamp,42,300", &[1.0, 2.0, 3.0, 42.0, 300.0]),
            ("1. Lamp: 7\n2. Desk: 9", &[7.0, 9.0]),
            ("42. That is all.", &[42.0]),
            ("合計は４２．５円、気温は-5度", &[42.5, -5.0]),
        ];
        for (text, expected) in table {
            assert_eq!(values(text), *expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_number_after_any_noise_is_found(
            noise in "(EUR|[0-9eEk.,:/_*$€é–−+' \u{a0}\n-]){0,16}",
            cents in -10_000_000..10_000_000_i32,
        ) {
            let amount = f64::from(cents) / 100.0;
            let text = format!("{noise} so it is {amount:.2}.");
            prop_assert_eq!(values(&text).pop(), Some(amount));
        }
    }
}
