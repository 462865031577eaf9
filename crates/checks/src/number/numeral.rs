//! Digits with their separators, and the currencies that stand beside them.

/// Stands for every space that holds a number together.
pub const THIN_SPACE: char = '\u{202F}';
pub const MINUS_SIGNS: [char; 3] = ['-', '−', '–'];
/// Fullwidth, Arabic, Persian, Devanagari, Bengali and Thai. The other digits follow each.
const ZEROS: [char; 6] = ['０', '٠', '۰', '०', '০', '๐'];
const CURRENCY_SIGNS: &str = "$€£¥￥¢₹₽₩₪₺₴₫₱฿₦₿";
const CURRENCY_CODES: [&str; 30] = [
    "USD", "EUR", "GBP", "JPY", "CHF", "CAD", "AUD", "NZD", "CNY", "RMB", "HKD", "SGD", "INR",
    "KRW", "SEK", "NOK", "DKK", "PLN", "CZK", "HUF", "RON", "TRY", "RUB", "UAH", "BRL", "MXN",
    "ZAR", "AED", "ILS", "THB",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Number {
    pub value: f64,
    /// Exact, since a float cannot tell long whole numbers apart.
    whole: Option<i128>,
}

impl Number {
    /// `digits` may have a decimal point. They are multiplied by ten to the power of `exponent`.
    pub fn new(digits: &str, exponent: i32) -> Option<Self> {
        let value = format!("{digits}e{exponent}")
            .parse()
            .ok()
            .filter(|value: &f64| value.is_finite())?;
        let (integer, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let is_whole = exponent == 0 && fraction.bytes().all(|digit| digit == b'0');
        Some(Self {
            value,
            whole: integer.parse().ok().filter(|_| is_whole),
        })
    }

    pub fn negated_if(self, is_negative: bool) -> Self {
        if is_negative {
            Self {
                value: -self.value,
                whole: self.whole.map(|whole| -whole),
            }
        } else {
            self
        }
    }

    pub fn is_within(self, margin: f64, of: Self) -> bool {
        if let (Some(a), Some(b)) = (self.whole, of.whole) {
            return a.abs_diff(b) as f64 <= margin;
        }
        // Floats round: 1.01 - 1 is a little over 0.01, and a spreadsheet's 0.1 + 0.2 is 0.30000000000000004.
        let rounding = 4.0 * f64::EPSILON * self.value.abs().max(of.value.abs());
        (self.value - of.value).abs() <= margin + rounding
    }
}

/// What digits and separators can mean, each as plain digits with at most a decimal point.
pub struct Numeral {
    /// As in `1,250.50`.
    pub with_decimal_point: Option<String>,
    /// As in `1.250,50`.
    pub with_decimal_comma: Option<String>,
}

impl Numeral {
    pub fn read(written: &str) -> Self {
        Self {
            with_decimal_point: plain_digits(written, '.'),
            with_decimal_comma: plain_digits(written, ','),
        }
    }

    /// Where both readings are possible, as for `1,250`, the decimal mark is the point.
    pub fn usual(&self) -> Option<&str> {
        self.with_decimal_point
            .as_deref()
            .or(self.with_decimal_comma.as_deref())
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn plain_digits(written: &str, decimal_mark: char) -> Option<String> {
    match written.split_once(decimal_mark) {
        None => ungrouped(written),
        Some((_, fraction)) if !is_digits(fraction) => None,
        Some(("", fraction)) => Some(format!("0.{fraction}")),
        Some((integer, fraction)) => Some(format!("{}.{fraction}", ungrouped(integer)?)),
    }
}

/// Thousands are in groups of three, or of two and a last three as in India's `1,25,000`.
fn ungrouped(integer: &str) -> Option<String> {
    let Some(separator) = integer.chars().find(|c| !c.is_ascii_digit()) else {
        return is_digits(integer).then(|| integer.to_owned());
    };
    let groups: Vec<_> = integer.split(separator).collect();
    let [first, middle @ .., last] = &groups[..] else {
        return None;
    };
    let are_of =
        |width: usize| first.len() <= width && middle.iter().all(|group| group.len() == width);
    let is_grouped = ['.', ',', '\'', ' ', THIN_SPACE].contains(&separator)
        && groups.iter().all(|group| is_digits(group))
        && !first.starts_with('0')
        && last.len() == 3
        && (are_of(3) || (separator == ',' && are_of(2)));
    is_grouped.then(|| groups.concat())
}

/// Splits `1.5e-3` into `1.5` and -3.
pub fn split_exponent(written: &str) -> (&str, i32) {
    let split = written
        .split_once(['e', 'E'])
        .and_then(|(digits, exponent)| Some((digits, exponent.parse().ok()?)));
    split.unwrap_or((written, 0))
}

/// Leaves one form of each digit, hyphen and separator, also of those that LaTeX has.
pub fn normalized(text: &str) -> String {
    let text = text
        .replace("{,}", ",")
        .replace(r"\,", "\u{202F}")
        .replace(r"\$", "$");
    let text = text
        .replace(r"\!", "")
        .replace(r"\.", ".")
        .replace(r"\times", "×");
    let one_form = |c| match c {
        _ if char::is_ascii(&c) => c,
        '٫' => '.',
        '٬' => ',',
        '\u{A0}' | '\u{2007}' | '\u{2009}' => THIN_SPACE,
        '‐' | '‑' | '－' => '-',
        '．' => '.',
        '’' => '\'',
        _ => ZEROS
            .iter()
            .find_map(|&zero| char::from_digit(u32::from(c).checked_sub(zero.into())?, 10))
            .unwrap_or(c),
    };
    text.chars().map(one_form).collect()
}

pub fn is_currency_sign(c: char) -> bool {
    CURRENCY_SIGNS.contains(c)
}

/// What follows the currency that `text` begins with, such as `$`, `US$` or `EUR`.
pub fn after_currency(text: &str) -> Option<&str> {
    let after_country = text.trim_start_matches(|c: char| c.is_ascii_uppercase());
    let after_sign = after_country
        .strip_prefix(is_currency_sign)
        .filter(|_| text.len() - after_country.len() <= 3);
    after_sign.or_else(|| {
        CURRENCY_CODES
            .iter()
            .find_map(|code| text.strip_prefix(code))
    })
}

/// What comes before the currency that `text` ends with.
pub fn before_currency(text: &str) -> Option<&str> {
    let before_sign = text.strip_suffix(is_currency_sign);
    let before_country =
        before_sign.map(|text| text.trim_end_matches(|c: char| c.is_ascii_uppercase()));
    before_country.or_else(|| {
        CURRENCY_CODES
            .iter()
            .find_map(|code| text.strip_suffix(code))
    })
}
