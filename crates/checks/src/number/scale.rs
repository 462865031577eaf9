//! What follows a number and multiplies it: `million`, `Mio.`, `k`, `万` or `× 10^3`.

use super::numeral::{MINUS_SIGNS, THIN_SPACE};

/// Words that begin like this, in several languages.
const STEMS: [(&str, i32); 17] = [
    ("thousand", 3),
    ("tausend", 3),
    ("тыс", 3),
    ("lakh", 5),
    ("milliard", 9),
    ("miliard", 9),
    ("миллиард", 9),
    ("million", 6),
    ("millón", 6),
    ("millon", 6),
    ("milh", 6),
    ("milion", 6),
    ("miljoen", 6),
    ("миллион", 6),
    ("crore", 7),
    ("billion", 9),
    ("trillion", 12),
];
const ABBREVIATIONS: [(&str, i32); 7] = [
    ("mio", 6),
    ("mn", 6),
    ("mln", 6),
    ("млн", 6),
    ("bn", 9),
    ("mrd", 9),
    ("млрд", 9),
];
const LETTERS: [(&str, i32); 4] = [("k", 3), ("m", 6), ("mm", 6), ("b", 9)];
const SIGNS: [(char, i32); 7] = [
    ('万', 4),
    ('萬', 4),
    ('만', 4),
    ('億', 8),
    ('亿', 8),
    ('억', 8),
    ('兆', 12),
];
const PADDING: [char; 5] = [' ', THIN_SPACE, '*', '_', '`'];

/// The powers of ten that the text after a number can give it.
pub fn scales(after: &str, is_money: bool) -> Vec<i32> {
    let spaced = after.trim_start_matches(PADDING);
    let unit = spaced
        .split(|c: char| !c.is_lowercase() && !c.is_uppercase())
        .next()
        .unwrap_or_default();
    let lower = unit.to_lowercase();
    let power_in = |names: &[(&str, i32)]| {
        names
            .iter()
            .find(|(name, _)| *name == lower)
            .map(|(_, power)| *power)
    };
    let of_stem = STEMS
        .iter()
        .find(|(stem, _)| lower.starts_with(stem))
        .map(|(_, power)| *power);
    let of_sign = SIGNS
        .iter()
        .find(|(sign, _)| spaced.starts_with(*sign))
        .map(|(_, power)| *power);
    if let Some(power) = of_stem
        .or(of_sign)
        .or(power_in(&ABBREVIATIONS))
        .or(power_of_ten(spaced))
    {
        return vec![power];
    }
    let is_attached = spaced.len() == after.len();
    match power_in(&LETTERS) {
        Some(power) if is_attached && (is_money || unit == "k") => vec![power],
        // `300K` may be kelvin, and `42B` a seat. `5m` is metres or minutes.
        Some(power) if unit != lower && (is_attached || is_money || unit == "M") => vec![0, power],
        _ => vec![0],
    }
}

/// The 3 of `× 10^3` or `x 10^{3}`.
fn power_of_ten(text: &str) -> Option<i32> {
    let exponent = text
        .strip_prefix(['×', 'x'])?
        .trim_start()
        .strip_prefix("10^")?
        .trim_start_matches(['{', '(']);
    let digits = exponent.trim_start_matches(MINUS_SIGNS);
    let size: i32 = digits
        .split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()?;
    Some(if digits.len() < exponent.len() {
        -size
    } else {
        size
    })
}
