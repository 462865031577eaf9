//! Rewrites a JavaScript regex so that it means the same to the Rust engines.

use std::fmt::Write;

use super::PatternError;
use crate::typography::{ELLIPSIS, forms_of, is_typographic};

const DIGIT: &str = "0-9";
const NOT_DIGIT: &str = r"\x00-/:-\x{10FFFF}";
const WORD: &str = "0-9A-Z_a-z";
/// Leaves out U+017F and U+212A, which would bring in `s` and `k` when case is ignored.
const NOT_WORD: &str = r"\x00-/:-@\x5B-\x5E`\x7B-\x{17E}\x{180}-\x{2129}\x{212B}-\x{10FFFF}";
const SPACE: &str =
    r"\t-\r \xA0\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}\x{FEFF}";
const NOT_SPACE: &str = concat!(
    r"\x00-\x08\x0E-\x1F!-\x9F\xA1-\x{167F}\x{1681}-\x{1FFF}\x{200B}-\x{2027}\x{202A}-\x{202E}",
    r"\x{2030}-\x{205E}\x{2060}-\x{2FFF}\x{3001}-\x{FEFE}\x{FF00}-\x{10FFFF}"
);
const THREE_DOTS: &str = r"(?:\x2E{3}|…)";
const ANY: &str = r"\x00-\x{10FFFF}";

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Linear,
    Backtracking,
}

#[derive(Default)]
pub struct Translation {
    pub text: String,
    pub needs_backtracking: bool,
    pub cased_beyond_ascii: bool,
    pub has_negative_lookahead: bool,
    /// It looks for letters or digits.
    has_word: bool,
    has_typographic_mark: bool,
}

/// A quote, dash, space or ellipsis matches all its forms, unless such marks are all that the pattern looks for.
pub fn translate(source: &str, dialect: Dialect) -> Result<Translation, PatternError> {
    let translated = |keeps_typography| {
        let out = Translation::default();
        let mut translator = Translator {
            rest: source,
            dialect,
            keeps_typography,
            dot_matches_all: false,
            out,
        };
        while let Some(c) = translator.next() {
            translator.term(c)?;
        }
        Ok(translator.out)
    };
    let lenient = translated(false)?;
    if lenient.has_typographic_mark && !lenient.has_word {
        translated(true)
    } else {
        Ok(lenient)
    }
}

struct Translator<'a> {
    rest: &'a str,
    dialect: Dialect,
    keeps_typography: bool,
    dot_matches_all: bool,
    out: Translation,
}

enum Atom {
    Char(char),
    /// The inside of a character class.
    Set(String),
}

fn invalid(reason: impl Into<String>) -> PatternError {
    PatternError::Invalid(reason.into())
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest
            .strip_prefix(prefix)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn until(&mut self, end: char) -> Result<&'a str, PatternError> {
        let (inside, rest) = self
            .rest
            .split_once(end)
            .ok_or_else(|| invalid(format!("a closing {end} is missing")))?;
        self.rest = rest;
        Ok(inside)
    }

    fn emit(&mut self, text: &str) {
        self.out.text.push_str(text);
    }

    fn literal(&mut self, c: char) {
        self.out.cased_beyond_ascii |= !c.is_ascii() && (c.is_lowercase() || c.is_uppercase());
        self.out.has_typographic_mark |= is_typographic(c);
        self.out.has_word |= c.is_alphanumeric() && !is_typographic(c);
        if c.is_ascii_punctuation() {
            _ = write!(self.out.text, r"\x{:02X}", u32::from(c));
        } else {
            self.out.text.push(c);
        }
    }

    /// The other forms of `c`, as members of a class.
    fn other_forms(&self, c: char) -> String {
        let forms = forms_of(c)
            .filter(|_| !self.keeps_typography)
            .unwrap_or_default();
        let mut members = String::new();
        forms
            .chars()
            .filter(|form| *form != c)
            .for_each(|form| _ = write!(members, r"\x{{{:X}}}", u32::from(form)));
        members
    }

    fn in_any_form(&mut self, c: char) {
        let others = self.other_forms(c);
        if c == ELLIPSIS && !self.keeps_typography {
            self.out.has_typographic_mark = true;
            self.emit(THREE_DOTS);
        } else if others.is_empty() {
            self.literal(c);
        } else {
            self.emit("[");
            self.literal(c);
            self.emit(&format!("{others}]"));
        }
    }

    /// Takes the rest of `\.\.\.` or `\.{3}`, unless a repeat follows that is meant for the last dot alone.
    fn eat_three_dots(&mut self) -> bool {
        let after = [r".\.\.", ".{3}"]
            .into_iter()
            .find_map(|dots| self.rest.strip_prefix(dots));
        let after = after
            .filter(|after| !self.keeps_typography && !after.starts_with(['?', '*', '+', '{']));
        after.map(|after| self.rest = after).is_some()
    }

    fn term(&mut self, c: char) -> Result<(), PatternError> {
        match c {
            '\\' => self.escape_term()?,
            '[' => self.class()?,
            '(' => self.group()?,
            '{' if self.at_repeat_count() => {
                let count = self.until('}')?;
                self.emit(&format!("{{{count}}}"));
            }
            '.' if !self.dot_matches_all => self.emit(r"[^\n\r\x{2028}\x{2029}]"),
            '.' | '^' | '$' | '|' | '?' | '*' | '+' | ')' => self.out.text.push(c),
            _ => self.in_any_form(c),
        }
        Ok(())
    }

    /// In JavaScript a brace that opens no count is plain text.
    fn at_repeat_count(&self) -> bool {
        self.rest.starts_with(|c: char| c.is_ascii_digit())
            && self
                .rest
                .trim_start_matches(|c: char| c.is_ascii_digit() || c == ',')
                .starts_with('}')
    }

    fn group(&mut self) -> Result<(), PatternError> {
        self.emit("(");
        if let Some(opening) = ["?=", "?!", "?<=", "?<!"]
            .into_iter()
            .find(|opening| self.eat(opening))
        {
            self.out.needs_backtracking = true;
            self.out.has_negative_lookahead |= opening == "?!";
            self.emit(opening);
        } else if self.eat("?<") || self.eat("?P<") {
            let name = self.until('>')?;
            self.emit(&format!("?<{name}>"));
        } else if self.eat("?") {
            let after = self.rest.trim_start_matches(['i', 'm', 's', '-']);
            let after = after
                .strip_prefix([':', ')'])
                .ok_or_else(|| invalid("the only flags are i, m and s"))?;
            let flags = &self.rest[..self.rest.len() - after.len()];
            self.dot_matches_all |= flags.contains('s');
            self.emit(&format!("?{flags}"));
            self.rest = after;
        }
        Ok(())
    }

    fn escape_term(&mut self) -> Result<(), PatternError> {
        if let Some(boundary) = ["b", "B"].into_iter().find(|letter| self.eat(letter)) {
            let (after_word, after_other) = if boundary == "b" {
                ('!', '=')
            } else {
                ('=', '!')
            };
            self.emit(&match self.dialect {
                Dialect::Linear => format!(r"\{boundary}"),
                Dialect::Backtracking => {
                    format!("(?:(?<=[{WORD}])(?{after_word}[{WORD}])|(?<![{WORD}])(?{after_other}[{WORD}]))")
                }
            });
        } else if self.eat("k<") {
            let name = self.until('>')?;
            self.out.needs_backtracking = true;
            self.emit(&format!(r"\k<{name}>"));
        } else if self.rest.starts_with(|c| matches!(c, '1'..='9')) {
            self.out.needs_backtracking = true;
            self.emit(r"\");
        } else if self.eat_three_dots() {
            self.emit(THREE_DOTS);
        } else {
            // A character that is given by its number means that very character.
            let is_numbered = self.rest.starts_with(['x', 'u']);
            match self.escape()? {
                Atom::Char(c) if is_numbered => self.literal(c),
                Atom::Char(c) => self.in_any_form(c),
                Atom::Set(set) => self.emit(&format!("[{set}]")),
            }
        }
        Ok(())
    }

    fn escape(&mut self) -> Result<Atom, PatternError> {
        let c = self
            .next()
            .ok_or_else(|| invalid("it ends with a backslash"))?;
        self.out.has_word |= matches!(c, 'd' | 'w');
        Ok(match c {
            'd' => Atom::Set(DIGIT.into()),
            'D' => Atom::Set(NOT_DIGIT.into()),
            'w' => Atom::Set(WORD.into()),
            'W' => Atom::Set(NOT_WORD.into()),
            's' => Atom::Set(SPACE.into()),
            'S' => Atom::Set(NOT_SPACE.into()),
            'p' | 'P' if self.eat("{") => {
                self.out.needs_backtracking = true;
                Atom::Set(format!(r"\{c}{{{}}}", self.until('}')?))
            }
            'n' => Atom::Char('\n'),
            'r' => Atom::Char('\r'),
            't' => Atom::Char('\t'),
            'f' => Atom::Char('\x0C'),
            'v' => Atom::Char('\x0B'),
            'b' => Atom::Char('\x08'),
            '0' => Atom::Char('\0'),
            'c' if self.rest.starts_with(|c: char| c.is_ascii_alphabetic()) => {
                Atom::Char(char::from(self.next().unwrap_or_default() as u8 % 32))
            }
            'x' | 'u' => Atom::Char(
                self.code_point(c)
                    .ok_or_else(|| invalid(format!(r"\{c} names no character")))?,
            ),
            // JavaScript reads `\A` as `A`, which is never what its author meant.
            _ if c.is_ascii_alphanumeric() => {
                return Err(invalid(format!(r"\{c} has no meaning in JavaScript")));
            }
            _ => Atom::Char(c),
        })
    }

    fn code_point(&mut self, escape: char) -> Option<char> {
        if escape == 'x' {
            return char::from_u32(self.hex(2)?.into());
        }
        if self.eat("{") {
            return char::from_u32(u32::from_str_radix(self.until('}').ok()?, 16).ok()?);
        }
        let unit = self.hex(4)?;
        let low = if (0xD800..0xDC00).contains(&unit) && self.eat(r"\u") {
            self.hex(4)
        } else {
            None
        };
        char::decode_utf16([unit].into_iter().chain(low))
            .next()?
            .ok()
    }

    fn hex(&mut self, digits: usize) -> Option<u16> {
        let (digits, rest) = self.rest.split_at_checked(digits)?;
        self.rest = rest;
        u16::from_str_radix(digits, 16).ok()
    }

    fn class(&mut self) -> Result<(), PatternError> {
        let negated = self.eat("^");
        if self.eat("]") {
            self.emit(&format!("[{}{ANY}]", if negated { "" } else { "^" }));
            return Ok(());
        }
        self.emit(if negated { "[^" } else { "[" });
        while !self.eat("]") {
            let is_exact = negated || self.rest.starts_with(r"\x") || self.rest.starts_with(r"\u");
            let first = self.class_atom()?;
            self.emit_in_class(&first);
            if !self.rest.starts_with("-]") && self.eat("-") {
                let last = self.class_atom()?;
                self.emit(
                    if matches!((first, &last), (Atom::Char(_), Atom::Char(_))) {
                        "-"
                    } else {
                        r"\x2D"
                    },
                );
                self.emit_in_class(&last);
            } else if let (Atom::Char(c), false) = (first, is_exact) {
                self.emit(&self.other_forms(c));
            }
        }
        self.emit("]");
        Ok(())
    }

    fn class_atom(&mut self) -> Result<Atom, PatternError> {
        match self
            .next()
            .ok_or_else(|| invalid("a closing ] is missing"))?
        {
            '\\' => self.escape(),
            c => Ok(Atom::Char(c)),
        }
    }

    fn emit_in_class(&mut self, atom: &Atom) {
        match atom {
            Atom::Char(c) => self.literal(*c),
            Atom::Set(set) => self.emit(set),
        }
    }
}
