//! Changing one value in a YAML file's text, and leaving its comments and layout as they are.

use std::ops::Range;

use serde_json::{Value, json};
use yamlpath::{Component, Document, Feature, FeatureKind, Route};

use super::{Steps, value_at};

pub struct Source {
    pub document: Document,
    pub before: Value,
}

impl Source {
    fn node(&self, steps: &[Component<'static>]) -> Option<Feature<'_>> {
        if steps.is_empty() {
            return self.document.top_feature().ok();
        }
        self.document
            .query_exact(&Route::from(steps.to_vec()))
            .ok()?
    }

    pub fn is_flow(&self, steps: &[Component<'static>]) -> bool {
        self.node(steps).is_some_and(|node| {
            matches!(
                node.kind(),
                FeatureKind::FlowMapping | FeatureKind::FlowSequence
            )
        })
    }

    /// Where a key begins, or an item's value.
    fn start(&self, steps: &[Component<'static>]) -> Option<usize> {
        let feature = match steps.last()? {
            Component::Key(_) => self
                .document
                .query_key_only(&Route::from(steps.to_vec()))
                .ok()?,
            Component::Index(_) => self.node(steps)?,
        };
        Some(feature.location.byte_span.0)
    }

    fn last_child(&self, steps: &[Component<'static>]) -> Option<Steps> {
        let step = match value_at(&mut self.before.clone(), steps) {
            Value::Object(fields) => fields.keys().next_back()?.clone().into(),
            Value::Array(items) => items.len().checked_sub(1)?.into(),
            _ => return None,
        };
        Some([steps, &[step]].concat())
    }

    /// A block's own span runs on over the comments below it, so this is the end of its last value.
    fn end(&self, steps: &[Component<'static>]) -> Option<usize> {
        if let Some(last) = self.last_child(steps).filter(|_| !self.is_flow(steps)) {
            return self.end(&last);
        }
        let pair = || {
            self.document
                .query_pretty(&Route::from(steps.to_vec()))
                .ok()
        };
        Some(
            self.document.source()[..self.node(steps).or_else(pair)?.location.byte_span.1]
                .trim_end()
                .len(),
        )
    }

    fn line_start(&self, at: usize) -> usize {
        self.document.source()[..at]
            .rfind('\n')
            .map_or(0, |end| end + 1)
    }

    fn line_end(&self, at: usize) -> usize {
        let rest = &self.document.source()[at..];
        at + rest.find(['\r', '\n']).unwrap_or(rest.len())
    }

    /// Block YAML whose first line will begin in the column of `at`.
    fn block(&self, value: &Value, at: usize) -> Option<String> {
        let (yaml, indent) = (
            yaml_serde::to_string(value).ok()?,
            " ".repeat(at - self.line_start(at)),
        );
        let line = |(place, line): (usize, &str)| {
            if place == 0 || line.is_empty() {
                line.to_owned()
            } else {
                format!("{indent}{line}")
            }
        };
        Some(
            yaml.lines()
                .enumerate()
                .map(line)
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }

    pub fn replace(&self, steps: &[Component<'static>], value: &Value) -> Option<String> {
        let ((step, parent), start, end) =
            (steps.split_last()?, self.start(steps)?, self.end(steps)?);
        let (flow, block) = match step {
            Component::Key(key) => (
                format!("{}: {value}", json!(key)),
                json!({ key.as_ref(): value }),
            ),
            Component::Index(_) => (value.to_string(), value.clone()),
        };
        let text = if self.is_flow(parent) {
            flow
        } else {
            self.block(&block, start)?
        };
        // A comment that follows on the line would otherwise become part of a block of text.
        self.splice(
            start..if text.contains('\n') {
                self.line_end(end)
            } else {
                end
            },
            &text,
        )
    }

    /// `addition` is a map of one key, or a list of one item.
    pub fn add(&self, steps: &[Component<'static>], addition: &Value) -> Option<String> {
        let Some(last) = self.last_child(steps) else {
            return self.replace(steps, addition);
        };
        let (start, end) = (self.start(&last)?, self.end(&last)?);
        if self.is_flow(steps) {
            let json = addition.to_string();
            return self.splice(end..end, &format!(", {}", &json[1..json.len() - 1]));
        }
        let column_of = if addition.is_array() {
            self.document.source()[..start].rfind('-')?
        } else {
            start
        };
        let (indent, end) = (
            " ".repeat(column_of - self.line_start(column_of)),
            self.line_end(end),
        );
        self.splice(
            end..end,
            &format!("\n{indent}{}", self.block(addition, column_of)?),
        )
    }

    /// Comments within the range are kept, on lines of their own above it.
    pub fn splice(&self, range: Range<usize>, text: &str) -> Option<String> {
        let (source, line) = (self.document.source(), self.line_start(range.start));
        let indent = &source[line..source.len() - source[line..].trim_start_matches(' ').len()];
        let mut comments = String::new();
        for (at, _) in source[range.clone()]
            .match_indices('#')
            .map(|(at, mark)| (range.start + at, mark))
        {
            if self.document.offset_inside_comment(at)
                && !(at > line && self.document.offset_inside_comment(at - 1))
            {
                comments += &format!("{indent}{}\n", &source[at..self.line_end(at)]);
            }
        }
        let as_file = |text: &str| {
            if source.contains("\r\n") {
                text.replace('\n', "\r\n")
            } else {
                text.to_owned()
            }
        };
        Some(
            [
                &source[..line],
                &as_file(&comments),
                source.get(line..range.start)?,
                &as_file(text),
                &source[range.end..],
            ]
            .concat(),
        )
    }
}
