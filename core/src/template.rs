//! `{{name}}` in prompts and checks.

use std::ops::Range;

/// Each placeholder's extent and name. Other text in double braces, such as nested JSON, is not a placeholder.
pub fn placeholders(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let start = from + text[from..].find("{{")?;
            let inside = &text[start + 2..];
            let length = inside.find(|c: char| !c.is_alphanumeric() && !"_-. ".contains(c))?;
            let name = inside[..length].trim();
            if !name.is_empty() && inside[length..].starts_with("}}") {
                from = start + length + 4;
                return Some((start..from, name));
            }
            from = start + 1;
        }
    })
}

/// Each name once, in the order of first use.
pub fn variables(text: &str) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    placeholders(text).filter(|(_, name)| seen.insert(*name)).map(|(_, name)| name.to_owned()).collect()
}

pub fn is_one_placeholder(text: &str) -> bool {
    let text = text.trim();
    placeholders(text).next().is_some_and(|(extent, _)| extent.len() == text.len())
}

/// Replaces each placeholder with what `write` appends for its name. What it appends is not searched again.
pub fn fill(text: &str, mut write: impl FnMut(&str, &mut String)) -> String {
    let mut filled = String::with_capacity(text.len());
    let mut done = 0;
    for (extent, name) in placeholders(text) {
        filled.push_str(&text[done..extent.start]);
        write(name, &mut filled);
        done = extent.end;
    }
    filled.push_str(&text[done..]);
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_in_double_braces_are_placeholders() {
        let filled = fill(r#"{{a}} {{ Order no }} x{{{n}}} {{"k":1}} {{}} {{open"#, |name, out| {
            out.push_str(&format!("<{name}>"));
        });
        assert_eq!(filled, r#"<a> <Order no> x{<n>} {{"k":1}} {{}} {{open"#);
    }
}
