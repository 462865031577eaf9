//! `{{name}}` in prompts and checks.

use std::ops::Range;

/// How to write `{{` so that it begins no placeholder.
pub const LITERAL_BRACES: &str = "{{'{{'}}";

/// Each placeholder's extent and name. Other text in double braces, such as nested JSON, is not a placeholder.
pub fn placeholders(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let start = from + text[from..].find("{{")?;
            if let Some(inside) = placeholder_at(&text[start..]) {
                from = start + inside.len() + 4;
                return Some((start..from, inside.trim()));
            }
            from = start + 1;
        }
    })
}

/// What stands between the braces, if `text` begins with a placeholder.
fn placeholder_at(text: &str) -> Option<&str> {
    let inside = text.strip_prefix("{{")?;
    let inside = &inside[..inside.find(['{', '}'])?];
    let is_closed = text[2 + inside.len()..].starts_with("}}");
    (is_closed && is_name(inside.trim_matches(' '))).then_some(inside)
}

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || "_-. ".contains(c)
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && (name.chars().all(is_name_char) || path(name).is_some())
}

/// The keys and indexes of a name such as `order.lines[0]["unit price"]`.
pub fn path(name: &str) -> Option<Vec<&str>> {
    let mut keys = Vec::new();
    let mut rest = name;
    while !rest.is_empty() {
        let (key, after) = if let Some(bracketed) = rest.strip_prefix('[') {
            match bracketed.chars().next()? {
                '"' => bracketed[1..].split_once("\"]")?,
                '\'' => bracketed[1..].split_once("']")?,
                _ => bracketed
                    .split_once(']')
                    .filter(|(index, _)| index.parse::<u32>().is_ok() && !keys.is_empty())?,
            }
        } else {
            let dotted = if keys.is_empty() {
                rest
            } else {
                rest.strip_prefix('.')?
            };
            dotted.split_at(
                dotted
                    .find(|c| c == '.' || !is_name_char(c))
                    .unwrap_or(dotted.len()),
            )
        };
        if key.is_empty() || key.contains('"') {
            return None;
        }
        keys.push(key);
        rest = after;
    }
    Some(keys)
}

/// Each name once, in the order of first use.
pub fn variables(text: &str) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    placeholders(text)
        .filter(|(_, name)| seen.insert(*name))
        .map(|(_, name)| name.to_owned())
        .collect()
}

/// The name in a text that is one placeholder and nothing else.
pub fn only_placeholder(text: &str) -> Option<&str> {
    let text = text.trim();
    placeholder_at(text)
        .filter(|inside| inside.len() + 4 == text.len())
        .map(str::trim)
}

pub fn is_one_placeholder(text: &str) -> bool {
    only_placeholder(text).is_some()
}

/// Replaces each placeholder with what `write` appends for its name. What it appends is not searched again.
/// [`LITERAL_BRACES`] stay as they are, so the result can be a template again.
pub fn fill(text: &str, write: impl FnMut(&str, &mut String)) -> String {
    fill_between(text, write, |between, out| out.push_str(between))
}

/// Like [`fill`], for the text that is finally used.
pub fn render(text: &str, write: impl FnMut(&str, &mut String)) -> String {
    fill_between(text, write, push_unescaped)
}

/// For a text that nothing fills.
pub fn unescaped(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    push_unescaped(text, &mut out);
    out
}

fn fill_between(
    text: &str,
    mut write: impl FnMut(&str, &mut String),
    between: fn(&str, &mut String),
) -> String {
    let mut filled = String::with_capacity(text.len());
    let mut done = 0;
    for (extent, name) in placeholders(text) {
        between(&text[done..extent.start], &mut filled);
        write(name, &mut filled);
        done = extent.end;
    }
    between(&text[done..], &mut filled);
    filled
}

fn push_unescaped(mut text: &str, out: &mut String) {
    while let Some(start) = text.find("{{") {
        out.push_str(&text[..start]);
        let (literal, rest) = escape_at(&text[start..]).unwrap_or(("{", &text[start + 1..]));
        out.push_str(literal);
        text = rest;
    }
    out.push_str(text);
}

/// The characters that `{{'{{'}}` or `{{ "{%" }}` stands for, and what follows it.
fn escape_at(text: &str) -> Option<(&str, &str)> {
    const QUOTES: [char; 2] = ['\'', '"'];
    let quoted = text
        .strip_prefix("{{")?
        .trim_start_matches(' ')
        .strip_prefix(QUOTES)?;
    let (literal, rest) = quoted
        .split_at_checked(2)
        .filter(|(literal, _)| matches!(*literal, "{{" | "{%"))?;
    Some((
        literal,
        rest.strip_prefix(QUOTES)?
            .trim_start_matches(' ')
            .strip_prefix("}}")?,
    ))
}

/// The first piece of `text` that is meant for a template engine but is no placeholder: a filter, a block, a slip.
pub fn unsupported(text: &str) -> Option<&str> {
    text.match_indices('{')
        .find_map(|(start, _)| expression_at(&text[start..]).or_else(|| tag_at(&text[start..])))
}

fn expression_at(text: &str) -> Option<&str> {
    let opened = text.strip_prefix("{{")?;
    let (inside, closing) = opened.split_at(opened.find(['{', '}'])?);
    if closing.starts_with("}}") {
        let is_unsupported = placeholder_at(text).is_none() && is_expression(inside.trim());
        return is_unsupported.then(|| &text[..inside.len() + 4]);
    }
    // `{{name} ` lacks a brace, while `{{a},{b}}` and `{{a}^2}` are mathematics.
    let ends_word = closing
        .strip_prefix('}')?
        .chars()
        .next()
        .is_none_or(|c| c.is_whitespace() || ".?!".contains(c));
    (ends_word && is_name(inside.trim())).then(|| &text[..inside.len() + 3])
}

/// Data and code in double braces, such as `{{"a": 1}}`, `{{color: red}}` and `{{1, 2}}`, are not.
fn is_expression(inside: &str) -> bool {
    if inside.contains(['\n', ';']) {
        return false;
    }
    let (subject, has_filter) = inside
        .split_once('|')
        .map_or((inside, false), |(subject, _)| (subject, true));
    let is_data = subject.contains(": ") || subject.contains("\":") || subject.contains("':");
    let begins_like_one =
        subject.starts_with(|c: char| c.is_alphabetic() || "_#/>!^&$@*~".contains(c));
    !is_data && (has_filter || begins_like_one)
}

/// Such as `{% if vip %}`.
fn tag_at(text: &str) -> Option<&str> {
    let opened = text.strip_prefix("{%")?;
    let inside = opened[..opened.find(['{', '}'])?].strip_suffix('%')?;
    let is_closed = opened[inside.len()..].starts_with("%}");
    (is_closed
        && inside
            .trim_start_matches(['-', ' '])
            .starts_with(char::is_alphabetic))
    .then(|| &text[..inside.len() + 4])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn marked(text: &str) -> String {
        render(text, |name, out| out.push_str(&format!("<{name}>")))
    }

    #[test]
    fn only_names_and_paths_in_double_braces_are_placeholders() {
        let filled = marked(
            r#"{{a}} {{ Order no }} x{{{n}}} {{a.b[0]["c (d)"]}} {{"k":1}} {{[1]}} {{}} {{open"#,
        );
        assert_eq!(
            filled,
            r#"<a> <Order no> x{<n>} <a.b[0]["c (d)"]> {{"k":1}} {{[1]}} {{}} {{open"#
        );
        assert_eq!(
            path("a.b[0]['c.d'].e"),
            Some(vec!["a", "b", "0", "c.d", "e"])
        );
    }

    #[test]
    fn other_template_syntax_is_told_from_data() {
        for text in [
            "{{ town | trim }}",
            "{{#if a}}",
            "{{a[-1]}}",
            "{{env:HOME}}",
            "{{f(a)}}",
            "{% if a %}",
            "{{a}",
        ] {
            assert_eq!(unsupported(&format!("Go {text} now")), Some(text));
        }
        for text in [
            r#"{"a":{"b":{{n}}}}"#,
            r#"{{"a":"x|y"}}"#,
            "{{1,2},{3}}",
            "{{color: red}}",
            r"\frac{{a}^2}{b}",
        ] {
            assert_eq!(unsupported(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_can_be_written_literally(text in r#"(\{\{|\}\}|\{% |%\}|[a|é\[\]0'" .]){0,12}"#) {
            _ = (marked(&text), unsupported(&text));
            let escaped = text.replace("{{", LITERAL_BRACES).replace("{%", "{{'{%'}}");
            prop_assert_eq!(unsupported(&escaped), None);
            prop_assert_eq!(marked(&escaped), text);
        }
    }
}
