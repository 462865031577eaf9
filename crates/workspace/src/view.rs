//! A user's file, and the loader's messages about it, without what the allowlist hides.

use std::collections::BTreeSet;
use std::path::Path;

use evalfarm_evalfile::load::{Problems, yaml_as_json};
use serde_json::Value;
use yamlpath::Document;

use crate::allowlist::{HIDDEN, masked};
use crate::guard::children;
use crate::{Edit, Kind};

/// Each edit reads the whole file again. Past these limits, it is written afresh instead.
const MAX_EDITS: usize = 32;
const MAX_EDITED_BYTES: usize = 64 << 10;

/// Nothing is known about a comment, and an old token is often left in one.
fn without_comments(text: &str) -> Option<String> {
    let document = Document::new(text).ok()?;
    let mut kept = String::new();
    let mut line_start = 0;
    for line in text.split_inclusive('\n') {
        let mut marks = line.match_indices('#').map(|(at, _)| at);
        match marks.find(|at| document.offset_inside_comment(line_start + at)) {
            Some(at) => kept.extend([
                &line[..at],
                "# ",
                HIDDEN,
                &line[line.trim_end_matches(['\r', '\n']).len()..],
            ]),
            None => kept += line,
        }
        line_start += line.len();
    }
    Some(kept)
}

fn add_edits(pointer: &str, stored: &Value, safe: &Value, edits: &mut Vec<Edit>) {
    if stored == safe {
        return;
    }
    let stored_parts = children(pointer, stored);
    let safe_parts = children(pointer, safe);
    let has_same_parts = stored_parts
        .iter()
        .map(|part| &part.0)
        .eq(safe_parts.iter().map(|part| &part.0));
    if safe_parts.is_empty() || !has_same_parts {
        return edits.push(Edit::set(pointer, safe.clone()));
    }
    for ((pointer, stored), (_, safe)) in stored_parts.iter().zip(safe_parts) {
        add_edits(pointer, stored, safe, edits);
    }
}

/// Keeps the layout and the spelling: `59.90` would be written afresh as `59.9`, which is another check.
fn masked_in_place(path: &Path, text: &str, stored: &Value, safe: &Value) -> Option<String> {
    let mut edits = Vec::new();
    add_edits("", stored, safe, &mut edits);
    // A value that a merge overrides is in the text, but the allowlist has never seen it.
    if edits.len() > MAX_EDITS || text.len() > MAX_EDITED_BYTES || text.contains("<<") {
        return None;
    }
    let edited = edits
        .iter()
        .try_fold(without_comments(text)?, |text, edit| {
            edit.apply(path, &text)
        })
        .ok()?;
    // Comments were found by another parser than the loader's, so see that every other `#` is part of a value.
    let other_marks = edited
        .replace(&format!("# {HIDDEN}"), "")
        .matches('#')
        .count();
    let is_sound = other_marks == safe.to_string().matches('#').count()
        && yaml_as_json(path, &edited).ok()? == *safe;
    is_sound.then_some(edited)
}

/// `stored` is what `text` says.
pub fn safe_text(kind: Kind, path: &Path, text: &str, stored: &Value) -> String {
    let safe = masked(kind, stored);
    if safe == *stored && !text.contains('#') && !text.contains("<<") {
        return text.to_owned();
    }
    masked_in_place(path, text, stored, &safe)
        .unwrap_or_else(|| yaml_serde::to_string(&safe).unwrap_or_default())
}

#[derive(Default)]
struct Texts {
    keys: BTreeSet<String>,
    values: BTreeSet<String>,
}

impl Texts {
    fn add(&mut self, value: &Value) {
        match value {
            Value::Object(map) => {
                self.keys.extend(map.keys().cloned());
                map.values().for_each(|value| self.add(value));
            }
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::String(text) => self.values.extend([text.clone()]),
            other => self.values.extend([other.to_string()]),
        }
    }

    /// A message may quote only the start of a text.
    fn any_starts_with(&self, start: &str) -> bool {
        let next = |texts: &BTreeSet<String>| texts.range(start.to_owned()..).next().cloned();
        [&self.keys, &self.values]
            .into_iter()
            .filter_map(next)
            .any(|text| text.starts_with(start))
    }
}

/// Takes out of the problems what they quote from the hidden parts of `files`.
pub fn safe_problems<'a>(
    mut problems: Problems,
    files: impl Iterator<Item = (&'a Path, &'a str)>,
) -> Problems {
    let mut stored = Texts::default();
    let mut safe = Texts::default();
    for (path, text) in files {
        if let Ok(file) = yaml_as_json(path, text)
            && let Some(kind) = Kind::of(path, &file)
        {
            stored.add(&file);
            safe.add(&masked(kind, &file));
        }
    }
    let is_hidden = |quote: &str| stored.any_starts_with(quote) && !safe.any_starts_with(quote);
    let texts = problems
        .0
        .iter_mut()
        .flat_map(|problem| [Some(&mut problem.message), problem.help.as_mut()]);
    for text in texts.flatten() {
        // A name is quoted between backticks, or stands bare in a list of choices.
        let pieces = text.split('`').enumerate().map(|(place, piece)| {
            if place % 2 == 1 && is_hidden(piece.trim_end_matches('…')) {
                HIDDEN
            } else {
                piece
            }
        });
        *text = pieces.collect::<Vec<_>>().join("`");
        for key in stored
            .keys
            .difference(&safe.keys)
            .filter(|key| key.contains([':', '=', ' ']))
        {
            *text = text.replace(key, HIDDEN);
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        let path = Path::new("test-cases/a.yaml");
        safe_text(
            Kind::TestCase,
            path,
            text,
            &yaml_as_json(path, text).unwrap(),
        )
    }

    #[test]
    fn comments_and_hidden_values_go_and_the_rest_stays_as_it_is_spelt() {
        let file = |comment: &str, header: &str| {
            format!(
                "# {comment}\nprompt: |\n  # Order #7\nmcp_servers:\n  - headers:\n      a: {header}  # {comment}\n\
                 eval: {{response_assertions: [{{value: 59.90}}]}}\n"
            )
        };
        assert_eq!(
            shown(&file("token: hush", "hush")),
            file(HIDDEN, "'[hidden]'")
        );
    }

    #[test]
    fn no_way_of_writing_yaml_carries_a_secret_past_the_allowlist() {
        for text in [
            "x-a: &a hush\nmcp_servers: [{headers: {b: *a}}]",
            "mcp_servers: [{<<: {url: 'http://a/hush'}, url: 'http://a/mcp'}]",
            "prompt: | # hush\n  Hello\n",
            "prompt: |\n    Hello\n  # hush\nid: a\n",
            "prompt: Hello\r\n#hush\r\nid: a\r\n",
            "\u{feff}# hush\nid: a\n...\n# hush",
            "mcp_servers: [\n  a, # hush\n  {env: {A: \"one\n   hush\"}}]",
            "prompt: a\r# hush\rid: a",
        ] {
            let shown = shown(text);
            assert!(
                !shown.contains("hush") && !shown.is_empty(),
                "{text:?} gave {shown:?}"
            );
        }
    }
}
