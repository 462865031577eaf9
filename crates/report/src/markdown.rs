//! Pages as Markdown.

use crate::page::{Block, Page};

/// Keeps text from becoming markup, a link, a mention or another table cell.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let starts_link =
            text[at..].starts_with("://") || (c == '.' && text[..at].ends_with("www"));
        match c {
            '\n' | '\r' => escaped.push(' '),
            '@' => escaped.push_str("@\u{200b}"),
            _ if starts_link || "\\`*_[]<>|#!&~$".contains(c) => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

impl Page {
    pub fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let block = |block: &Block| match block {
            Block::Title(title) => format!("# {}\n", escape(title)),
            Block::Heading(heading) => format!("## {}\n", escape(heading)),
            Block::Text(text) => format!("{}\n", escape(text)),
            Block::Table { columns, rows } => {
                let head = line(columns.iter().map(|column| escape(column)).collect());
                let rows = rows
                    .iter()
                    .map(|row| line(row.iter().map(|cell| escape(cell)).collect()));
                format!(
                    "{head}|{}\n{}",
                    "---|".repeat(columns.len()),
                    rows.collect::<String>()
                )
            }
        };
        self.0.iter().map(block).collect::<Vec<_>>().join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn model_text_stays_text() {
        assert_eq!(
            escape("a|b\n![x](http://y) <b>"),
            r"a\|b \!\[x\](http\://y) \<b\>"
        );
    }
}
