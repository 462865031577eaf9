//! What is wrong with an eval file, and where.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

const MAX_LISTED: usize = 50;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// `None` for a problem with an option.
    pub file: Option<PathBuf>,
    pub line: Option<u64>,
    pub column: Option<u64>,
    pub message: String,
    pub help: Option<String>,
}

impl Problem {
    #[must_use]
    pub fn relative_to(mut self, base: &Path) -> Self {
        self.file = self
            .file
            .map(|file| file.strip_prefix(base).unwrap_or(&file).to_owned());
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{}:", file.display())?;
            [self.line, self.column]
                .iter()
                .flatten()
                .try_for_each(|number| write!(f, "{number}:"))?;
            f.write_str(" ")?;
        }
        f.write_str(&self.message)?;
        self.help
            .iter()
            .try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    #[must_use]
    pub fn relative_to(self, base: &Path) -> Self {
        Self(
            self.0
                .into_iter()
                .map(|problem| problem.relative_to(base))
                .collect(),
        )
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(
            &self
                .0
                .iter()
                .map(Problem::to_string)
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }
}

impl std::error::Error for Problems {}

/// A place in a file that a [`Report`] knows. Each number counts from 1, and 0 means none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct At {
    file: u32,
    pub line: u32,
    pub column: u32,
}

impl At {
    /// Where options come from.
    pub const NOWHERE: Self = Self {
        file: 0,
        line: 0,
        column: 0,
    };

    pub fn on(self, line: usize, column: usize) -> Self {
        let narrow = |number| u32::try_from(number).unwrap_or(u32::MAX);
        Self {
            file: self.file,
            line: narrow(line),
            column: narrow(column),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    pub at: At,
    pub message: String,
    pub help: String,
}

impl Fault {
    pub fn new(at: At, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            at,
            message: message.into(),
            help: help.into(),
        }
    }

    pub fn unreadable(at: At, error: &dyn fmt::Display) -> Self {
        Self::new(at, format!("cannot read this file: {error}"), "")
    }

    pub fn not_utf8(at: At) -> Self {
        let message = "this line is not UTF-8; the file was probably saved in an older encoding such as Windows-1252";
        Self::new(
            at,
            message,
            "save it as UTF-8 (in Excel, choose the format \"CSV UTF-8\")",
        )
    }
}

/// Collects every fault of a load, so that the user sees them all at once.
#[derive(Default)]
pub struct Report {
    files: Vec<PathBuf>,
    errors: Vec<Fault>,
    unlisted: usize,
    notices: Vec<Fault>,
    pub foreign_ids: Vec<String>,
}

impl Report {
    pub fn add_file(&mut self, path: &Path) -> At {
        self.files.push(path.to_owned());
        At {
            file: self.files.len() as u32,
            line: 0,
            column: 0,
        }
    }

    pub fn path(&self, at: At) -> Option<&Path> {
        Some(self.files.get((at.file as usize).checked_sub(1)?)?)
    }

    /// Names `other` for a message about a place in some file.
    pub fn describe(&self, other: At) -> String {
        let file = self
            .path(other)
            .and_then(Path::file_name)
            .unwrap_or_default();
        format!("line {} of {}", other.line, file.display())
    }

    pub fn add(&mut self, fault: Fault) {
        // An anchor or a library entry is read once for each use.
        if self.errors.contains(&fault) {
            return;
        }
        if self.is_full() {
            self.unlisted += 1;
        } else {
            self.errors.push(fault);
        }
    }

    pub fn error(&mut self, at: At, message: impl Into<String>, help: impl Into<String>) {
        self.add(Fault::new(at, message, help));
    }

    /// Reports a name that is not among `known`, with the nearest one that is.
    pub fn unknown<'k>(
        &mut self,
        at: At,
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'k str>,
        or: &str,
    ) {
        let help = if self.is_full() {
            String::new()
        } else {
            suggest(name, known, or)
        };
        self.error(at, format!("unknown {what} {}", quoted(name)), help);
    }

    /// A notice with the same words is given only once.
    pub fn notice(&mut self, at: At, message: impl Into<String>, help: impl Into<String>) {
        let notice = Fault::new(at, message, help);
        if self.notices.len() < MAX_LISTED
            && self
                .notices
                .iter()
                .all(|known| known.message != notice.message)
        {
            self.notices.push(notice);
        }
    }

    pub fn is_clean(&self) -> bool {
        self.errors.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.errors.len() >= MAX_LISTED
    }

    pub fn notices(&self) -> Vec<Problem> {
        self.notices
            .iter()
            .map(|notice| self.problem(notice))
            .collect()
    }

    pub fn into_problems(mut self) -> Problems {
        self.errors.sort();
        if self.unlisted > 0 {
            self.errors.push(Fault::new(
                At::NOWHERE,
                format!("and {} more", self.unlisted),
                "",
            ));
        }
        Problems(
            self.errors
                .iter()
                .map(|error| self.problem(error))
                .collect(),
        )
    }

    fn problem(&self, fault: &Fault) -> Problem {
        let counted = |number: u32| (number > 0).then_some(number.into());
        Problem {
            file: self.path(fault.at).map(Path::to_owned),
            line: counted(fault.at.line),
            column: counted(fault.at.column),
            message: fault.message.clone(),
            help: (!fault.help.is_empty()).then(|| fault.help.clone()),
        }
    }
}

/// A name for a message. It stops where a value could follow, since a misplaced `token:abc` or URL may hold a secret.
pub fn quoted(name: &str) -> String {
    let end = name
        .find([':', '='])
        .map_or(name.len(), |separator| separator + 1);
    let shown: String = name[..end].chars().take(80).collect();
    format!(
        "`{}{}`",
        shown.replace(char::is_control, "\u{FFFD}"),
        if shown.len() < name.len() { "…" } else { "" }
    )
}

pub fn nearest<'k>(name: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let name: String = name.to_lowercase().chars().take(100).collect();
    let scored = known.into_iter().map(|candidate| {
        let lower = candidate.to_lowercase();
        let likeness = strsim::normalized_damerau_levenshtein(&name, &lower);
        let overlaps =
            name.len().min(lower.len()) > 3 && (lower.contains(&name) || name.contains(&lower));
        (
            if overlaps {
                0.6 + likeness * 0.4
            } else {
                likeness
            },
            candidate,
        )
    });
    scored
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// The nearest of `known`, else a list of them followed by the advice in `or`.
pub fn suggest<'k>(name: &str, known: impl IntoIterator<Item = &'k str>, or: &str) -> String {
    const MAX_NAMED: usize = 20;
    let mut known: Vec<_> = known.into_iter().collect();
    known.sort_unstable();
    known.dedup();
    if let Some(near) = nearest(name, known.iter().copied()) {
        return format!("did you mean `{near}`?");
    }
    if known.is_empty() {
        return or.to_owned();
    }
    let more = if known.len() > MAX_NAMED { ", …" } else { "" };
    known.truncate(MAX_NAMED);
    format!(
        "use one of {}{more}{}{or}",
        known.join(", "),
        if or.is_empty() { "" } else { "; or " }
    )
}
