//! The text of a `.env` file, which is usually shared with a Node or Python program.
//!
//! Where the `dotenv` and `python-dotenv` packages agree, this agrees with them. Rust's dotenvy reads a shell's syntax
//! instead: it refuses `A=My Shop`, and takes `$word` out of a password.

use std::collections::BTreeMap;

const BLANKS: [char; 2] = [' ', '\t'];
/// What Linux allows for one variable. Without a limit, each `A=${A}${A}` would double the memory.
const MAX_VALUE_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct Parsed {
    /// The last value of each.
    pub variables: BTreeMap<String, String>,
    /// Those that are neither a variable nor a comment, counted from 1.
    pub bad_lines: Vec<usize>,
}

struct Assignment<'a> {
    name: &'a str,
    value: String,
    /// Then `${NAME}` in the value stays as it is.
    is_literal: bool,
    /// How much of the text it takes. A quoted value may have several lines.
    length: usize,
}

fn first_line(text: &str) -> &str {
    text.split('\n').next().unwrap_or(text)
}

fn is_blank_or_comment(line: &str) -> bool {
    line.trim_start()
        .chars()
        .next()
        .is_none_or(|first| first == '#')
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_.".contains(c))
}

/// `text` begins after the opening quote. Only a comment may follow the closing one.
fn closing_quote(text: &str, quote: char) -> Option<usize> {
    let mut quotes = text.match_indices(quote).map(|(at, _)| at);
    let is_escaped = |at: usize| {
        text[..at]
            .bytes()
            .rev()
            .take_while(|&byte| byte == b'\\')
            .count()
            % 2
            == 1
    };
    let ends_line = |at: &usize| is_blank_or_comment(first_line(&text[at + 1..]));
    // The second way is for a Windows path, such as "C:\data\".
    quotes
        .find(|&at| !is_escaped(at))
        .filter(ends_line)
        .or_else(|| first_line(text).rfind(quote).filter(ends_line))
}

fn unescape(text: &str) -> String {
    let mut value = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        value.push(
            match characters.next_if(|next| character == '\\' && "nr\"\\".contains(*next)) {
                Some('n') => '\n',
                Some('r') => '\r',
                Some(escaped) => escaped,
                None => character,
            },
        );
    }
    value
}

/// A `#` within a word is part of the value, as in a password.
fn without_comment(line: &str) -> &str {
    let starts_comment = |&at: &usize| at == 0 || line[..at].ends_with(BLANKS);
    let end = line
        .match_indices('#')
        .map(|(at, _)| at)
        .find(starts_comment)
        .unwrap_or(line.len());
    line[..end].trim_end()
}

/// The one that `text` begins with.
fn assignment(text: &str) -> Option<Assignment<'_>> {
    let line = first_line(text);
    let (name, written) = line.split_once('=')?;
    let name = name.trim();
    let name = name
        .strip_prefix("export")
        .filter(|rest| rest.starts_with(BLANKS))
        .map_or(name, str::trim_start);
    let written = written.trim_start_matches(BLANKS);
    let Some(quote) = written
        .chars()
        .next()
        .filter(|first| "\"'".contains(*first))
    else {
        let value = without_comment(written).to_owned();
        return Some(Assignment {
            name,
            value,
            is_literal: false,
            length: line.len(),
        });
    };
    let start = line.len() - written.len() + 1;
    let end = start + closing_quote(&text[start..], quote)?;
    let is_literal = quote == '\'';
    let value = if is_literal {
        text[start..end].to_owned()
    } else {
        unescape(&text[start..end])
    };
    Some(Assignment {
        name,
        value,
        is_literal,
        length: end + first_line(&text[end..]).len(),
    })
}

/// Fills `${NAME}` and `${NAME:-default}`. `None` when the value grows too long.
fn expand(mut text: &str, value_of: impl Fn(&str) -> Option<String>) -> Option<String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${")
        && let Some((inside, rest)) = after.split_once('}')
    {
        let (name, default) = inside.split_once(":-").unwrap_or((inside, ""));
        expanded += before;
        expanded += value_of(name).as_deref().unwrap_or(default);
        if expanded.len() > MAX_VALUE_BYTES {
            return None;
        }
        text = rest;
    }
    Some(expanded + text)
}

/// `environment` gives the variables that are already set.
pub fn parse(text: &str, environment: impl Fn(&str) -> Option<String>) -> Parsed {
    let text = text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let mut parsed = Parsed::default();
    let mut rest = text.as_str();
    let mut line_number = 1;
    while !rest.is_empty() {
        let mut length = first_line(rest).len();
        if !is_blank_or_comment(&rest[..length]) {
            let found = assignment(rest);
            length = found.as_ref().map_or(length, |found| found.length);
            let value_of =
                |name: &str| environment(name).or_else(|| parsed.variables.get(name).cloned());
            let variable = found
                .filter(|found| is_name(found.name) && !found.value.contains('\0'))
                .and_then(|found| {
                    let value = if found.is_literal {
                        found.value
                    } else {
                        expand(&found.value, value_of)?
                    };
                    Some((found.name.to_owned(), value))
                });
            match variable {
                Some(variable) => parsed.variables.extend([variable]),
                None => parsed.bad_lines.push(line_number),
            }
        }
        line_number += rest[..length].split('\n').count();
        rest = rest.get(length + 1..).unwrap_or_default();
    }
    parsed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value_of_a(text: &str) -> Option<String> {
        parse(text, |name| (name == "SET").then(|| "outside".to_owned()))
            .variables
            .remove("A")
    }

    #[test]
    fn values_are_those_that_node_and_python_agree_on() {
        for (text, value) in [
            ("A=My Shop", "My Shop"),
            ("  export A = spaced  # why\r\n", "spaced"),
            ("A=it's 5\" long", "it's 5\" long"),
            ("A=pa$word$1", "pa$word$1"),
            ("A=\"pa$word\"", "pa$word"),
            (r"A=C:\new\data", r"C:\new\data"),
            (r#"A="C:\data\""#, r"C:\data\"),
            (r#"A={"a": [1, "b"]}"#, r#"{"a": [1, "b"]}"#),
            (r#"A="one\ntwo # three""#, "one\ntwo # three"),
            (r"A='one\ntwo'", r"one\ntwo"),
            ("A=\"one\r\nB=two\"", "one\nB=two"),
            ("A= \nB=next", ""),
            ("A=first\nA=last", "last"),
            ("not a variable\nA=after", "after"),
        ] {
            assert_eq!(value_of_a(text).as_deref(), Some(value), "{text}");
        }
    }

    #[test]
    fn where_they_differ_nothing_is_cut_off_and_references_are_filled() {
        for (text, value) in [
            ("A=pass#word", "pass#word"),
            (r#"A="say \"hi\"""#, r#"say "hi""#),
            (
                "B=b\nSET=inside\nA=${B}/${SET}/${NONE}/${NONE:-usual}",
                "b/outside//usual",
            ),
            ("A='${SET}'", "${SET}"),
        ] {
            assert_eq!(value_of_a(text).as_deref(), Some(value), "{text}");
        }
    }

    #[test]
    fn a_bad_line_is_named_and_costs_no_other() {
        let parsed = parse(
            "A='two\nlines'\nB=\"open\nC=1\n\n=2\nD=\0\nE=\"x\" y\nF=3",
            |_| None,
        );
        assert_eq!(parsed.bad_lines, [3, 6, 7, 8]);
        assert!(parsed.variables.keys().eq(["A", "C", "F"]));
        let doubling = parse(&format!("A=x\n{}", "A=${A}${A}\n".repeat(100)), |_| None);
        assert_eq!(doubling.variables["A"].len(), MAX_VALUE_BYTES);
    }

    #[test]
    fn any_text_gives_only_variables_that_can_be_set() {
        let pieces = [
            "A", "é", "=", "\"", "'", "\\", "\n", "\r", " ", "#", "${", "}", "\0", "export ",
            "\nB=",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..16))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let variables = parse(&text, |_| None).variables;
            assert!(
                variables
                    .iter()
                    .all(|(name, value)| is_name(name) && !value.contains('\0')),
                "{text:?}"
            );
        }
    }
}
