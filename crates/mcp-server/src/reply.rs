//! `{status, data, hints}`, in a size that a context window can bear.

use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Error, Result};

/// A page stays below the whole, so that the rest of its reply fits too.
const PAGE_BYTES: usize = 24_000;
const MAX_BYTES: usize = 32_000;
/// The most that the service gives.
const MAX_SEARCH_HITS: usize = 200;
/// JSON of ids and numbers can cost a token for every two bytes.
pub const SUMMARY_BYTES: usize = 3_400;
/// Ever tighter limits on the characters of a text and the items of a list.
const CUTS: [(usize, usize); 6] = [
    (4000, 100),
    (1000, 30),
    (300, 10),
    (160, 5),
    (80, 3),
    (30, 3),
];

pub struct Reply {
    pub data: Value,
    hints: Vec<String>,
    most_bytes: usize,
}

impl Reply {
    pub fn new(data: Value, next_step: impl Into<String>) -> Self {
        Self {
            data,
            hints: vec![next_step.into()],
            most_bytes: MAX_BYTES,
        }
    }

    /// From one of the service's messages.
    pub fn of(message: impl Serialize, next_step: impl Into<String>) -> Self {
        Self::new(evalfarm_proto::without_blanks(json!(message)), next_step)
    }

    pub fn hints(mut self, hints: impl IntoIterator<Item = String>) -> Self {
        self.hints.extend(hints);
        self
    }

    pub fn within(self, most_bytes: usize) -> Self {
        Self { most_bytes, ..self }
    }

    /// For a text that will be edited and sent back, which a cut would damage.
    pub fn uncut(self) -> Self {
        self.within(usize::MAX)
    }

    pub fn paged(mut self, key: &str, page: Page) -> Self {
        self.data[key] = page.items.into();
        self.hints(
            page.next_offset
                .map(|offset| format!("There is more. Call again with offset: {offset}.")),
        )
    }

    fn envelope(mut self, status: &str) -> Value {
        let whole = self.data.clone();
        for (place, (chars, items)) in CUTS.into_iter().enumerate() {
            if self.data.to_string().len() <= self.most_bytes {
                break;
            }
            self.data = cut(&whole, chars, items);
            self.hints.extend(
                (place == 0)
                    .then(|| "Cut to fit, where you see …. Ask for less at a time.".to_owned()),
            );
        }
        json!({ "status": status, "data": self.data, "hints": self.hints })
    }
}

pub fn clipped(text: &str, chars: usize) -> String {
    text.char_indices()
        .nth(chars)
        .map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

fn cut(value: &Value, chars: usize, most_items: usize) -> Value {
    match value {
        Value::String(text) => clipped(text, chars).into(),
        Value::Array(items) => {
            let more = (items.len() > most_items)
                .then(|| format!("… and {} more", items.len() - most_items).into());
            items
                .iter()
                .take(most_items)
                .map(|item| cut(item, chars, most_items))
                .chain(more)
                .collect()
        }
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| (key, cut(value, chars, most_items)))
            .collect(),
        other => other.clone(),
    }
}

pub fn result(outcome: Result<Reply>) -> CallToolResult {
    let text = |envelope: Value| vec![ContentBlock::text(envelope.to_string())];
    match outcome {
        Ok(reply) => CallToolResult::success(text(reply.envelope("success"))),
        Err(error) => CallToolResult::error(text(
            Reply::new(error.data(), error.next_step()).envelope("error"),
        )),
    }
}

/// Which part of a list is wanted.
#[derive(Clone, Copy)]
pub struct Paging {
    pub limit: usize,
    pub offset: usize,
}

pub struct Page {
    items: Vec<Value>,
    next_offset: Option<usize>,
}

impl Paging {
    pub fn new(limit: Option<u32>, offset: Option<u32>) -> Self {
        Self {
            limit: limit.unwrap_or(20).clamp(1, 100) as usize,
            offset: offset.unwrap_or(0) as usize,
        }
    }

    /// How many items, from the first on, tell the page and whether another follows.
    pub fn reach(self) -> usize {
        self.offset + self.limit + 1
    }

    /// The limit to ask a search for. One that was cut at the service's own limit must not pass for all there is.
    pub fn search_limit(self) -> Result<u32> {
        if self.reach() > MAX_SEARCH_HITS {
            let last = MAX_SEARCH_HITS - 1;
            return Err(Error::Input(format!(
                "a search reaches its first {last} hits. Lower `limit` or `offset`, or narrow it"
            )));
        }
        Ok(self.reach() as u32)
    }

    pub fn of_all(self, all: impl IntoIterator<Item = Value>) -> Page {
        self.of_rest(all.into_iter().skip(self.offset))
    }

    /// `rest` begins at the offset.
    pub fn of_rest(self, rest: impl IntoIterator<Item = Value>) -> Page {
        let (mut items, mut bytes) = (Vec::new(), 0);
        for item in rest {
            bytes += item.to_string().len();
            if items.len() == self.limit || (bytes > PAGE_BYTES && !items.is_empty()) {
                return Page {
                    next_offset: Some(self.offset + items.len()),
                    items,
                };
            }
            items.push(item);
        }
        Page {
            items,
            next_offset: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_ends_at_its_limit_or_its_size() {
        let page = Paging::new(Some(2), Some(1)).of_all((0..5).map(Value::from));
        assert_eq!(
            (json!(page.items), page.next_offset),
            (json!([1, 2]), Some(3))
        );
        let page = Paging::new(None, None).of_all(vec![json!("x".repeat(10_000)); 5]);
        assert_eq!(page.next_offset, Some(2));
        assert_eq!(
            Paging::new(Some(2), Some(3))
                .of_all((0..5).map(Value::from))
                .next_offset,
            None
        );
    }

    #[test]
    fn a_reply_that_is_too_large_is_cut_and_says_so() {
        let data = json!({ "rows": vec![json!({ "text": "é".repeat(500) }); 50] });
        let envelope = Reply::new(data, "Go on.")
            .within(SUMMARY_BYTES)
            .envelope("success");
        assert!(envelope["data"].to_string().len() <= SUMMARY_BYTES);
        assert_eq!(envelope["data"]["rows"][5], "… and 45 more");
        assert!(
            envelope["hints"][1]
                .as_str()
                .unwrap()
                .starts_with("Cut to fit")
        );
    }
}
