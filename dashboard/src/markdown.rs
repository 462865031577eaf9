//! `summary.md`.

use evalfarm_proto::Run;

use crate::figures::{AGENT_COLUMNS, agent_cells, count, full_name, standing, totals};

/// Keeps text from becoming markup, a link, a mention or another table cell.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let starts_link = text[at..].starts_with("://") || (c == '.' && text[..at].ends_with("www"));
        match c {
            '\n' | '\r' => escaped.push(' '),
            '@' => escaped.push_str("@\u{200b}"),
            _ if starts_link || "\\`*_[]<>|#!&~$".contains(c) => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

fn table<const N: usize>(columns: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|cells| format!("| {} |\n", cells.map(|cell| escape(&cell)).join(" | ")));
    format!("| {} |\n|{}\n{}", columns.join(" | "), "---|".repeat(N), rows.collect::<String>())
}

pub fn summary_markdown(run: &Run) -> String {
    let mut page =
        format!("# Run {}, {}: {}\n\n{}\n\n", run.id, escape(&full_name(run)), standing(run), escape(&totals(run)));
    if !run.note.is_empty() {
        page += &format!("Note: {}\n\n", escape(&run.note));
    }
    page += &table(AGENT_COLUMNS, run.agents.iter().map(agent_cells));
    if !run.top_failures.is_empty() {
        let rows = run.top_failures.iter().filter_map(|group| {
            let job = group.example.clone()?;
            Some([count(group.jobs), job.agent, job.cause, job.case_id, job.expected, job.actual])
        });
        page += "\n## Top failures\n\n";
        page += &table(["jobs", "agent", "cause", "first case", "expected", "actual"], rows);
    }
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn model_text_stays_text() {
        assert_eq!(escape("a|b\n![x](http://y) <b>"), r"a\|b \!\[x\](http\://y) \<b\>");
    }
}
