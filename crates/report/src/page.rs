//! Headings, sentences and tables, made once and then written for a terminal or as Markdown.

pub enum Block {
    Title(String),
    Heading(String),
    Text(String),
    Table {
        columns: Vec<&'static str>,
        rows: Vec<Vec<String>>,
    },
}

/// All of its text is plain. Each way of writing it escapes what it must.
#[derive(Default)]
pub struct Page(pub Vec<Block>);

impl Page {
    pub fn titled(title: String) -> Self {
        Self(vec![Block::Title(title)])
    }

    pub fn saying(text: impl Into<String>) -> Self {
        Self(vec![Block::Text(text.into())])
    }

    pub fn text(&mut self, text: impl Into<String>) {
        self.0.push(Block::Text(text.into()));
    }

    /// Without rows it is left out, with its heading. So is a column that is empty in every row.
    pub fn table<const N: usize>(
        &mut self,
        heading: &str,
        columns: [&'static str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> = rows.into_iter().collect();
        let used: Vec<_> = (0..N)
            .filter(|&column| rows.iter().any(|row| !row[column].is_empty()))
            .collect();
        if used.is_empty() {
            return;
        }
        self.0
            .extend((!heading.is_empty()).then(|| Block::Heading(heading.to_owned())));
        self.0.push(Block::Table {
            columns: used.iter().map(|&column| columns[column]).collect(),
            rows: rows
                .into_iter()
                .map(|mut row| {
                    used.iter()
                        .map(|&column| std::mem::take(&mut row[column]))
                        .collect()
                })
                .collect(),
        });
    }

    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }
}
