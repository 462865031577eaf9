//! Where a search with backtracking has to begin. Trying every place takes time that grows with the square of the text.

use std::sync::LazyLock;

use fancy_regex::{Assertion, Expr, LookAround};

use super::translate::{Dialect, translate};

/// From the fewest places to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Starts {
    TextStart,
    /// What `(?=.*a)(?=.*b)` matches in the middle of a line, it also matches at the start of that line.
    EachLine,
    Anywhere,
}

impl Starts {
    pub fn of(expr: &Expr) -> Self {
        // What a group has captured depends on where the search began.
        let has_backreference = expr.has_descendant(|part| matches!(part, Expr::Backref { .. }));
        if has_backreference && !is_anchored(expr) {
            Self::Anywhere
        } else {
            of_whole(expr)
        }
    }

    pub fn places(self, text: &str) -> impl Iterator<Item = usize> {
        let searched = if self == Self::TextStart { "" } else { text };
        let before_start = move |c: char| {
            self == Self::Anywhere || matches!(c, '\n' | '\r' | '\u{2028}' | '\u{2029}')
        };
        let later = searched
            .char_indices()
            .filter(move |(_, c)| before_start(*c));
        [0].into_iter()
            .chain(later.map(|(index, c)| index + c.len_utf8()))
    }
}

pub fn is_anchored(expr: &Expr) -> bool {
    terms(expr)
        .next()
        .is_some_and(|first| matches!(first, Expr::Assertion(Assertion::StartText)))
}

fn terms(expr: &Expr) -> impl Iterator<Item = &Expr> {
    let terms = match expr {
        Expr::Concat(terms) => terms.as_slice(),
        single => std::slice::from_ref(single),
    };
    terms.iter().filter(|term| !matches!(term, Expr::Empty))
}

/// For an expression that nothing follows: the pattern, one of its alternatives, or the inside of a lookahead.
fn of_whole(expr: &Expr) -> Starts {
    if let Expr::Alt(alternatives) = expr {
        return alternatives
            .iter()
            .map(of_whole)
            .max()
            .unwrap_or(Starts::Anywhere);
    }
    let mut starts = Starts::TextStart;
    for term in terms(expr) {
        match term {
            Expr::Assertion(Assertion::StartText) => return Starts::TextStart,
            Expr::LookAround(inside, LookAround::LookAhead) => {
                starts = starts.max(of_whole(inside))
            }
            Expr::Repeat {
                child,
                hi: usize::MAX,
                ..
            } => return starts.max(of_repeated(child)),
            _ => return Starts::Anywhere,
        }
    }
    starts
}

fn of_repeated(character: &Expr) -> Starts {
    static WITHIN_LINE: LazyLock<Vec<String>> = LazyLock::new(|| classes(&["."]));
    static ANYTHING: LazyLock<Vec<String>> =
        LazyLock::new(|| classes(&[r"[\s\S]", r"[\S\s]", r"[\w\W]", r"[\d\D]", "[^]"]));
    match character {
        Expr::Any { newline: true, .. } => Starts::TextStart,
        Expr::Delegate { inner, .. } if ANYTHING.contains(inner) => Starts::TextStart,
        Expr::Delegate { inner, .. } if WITHIN_LINE.contains(inner) => Starts::EachLine,
        _ => Starts::Anywhere,
    }
}

/// These JavaScript classes as the engine's parser spells them.
fn classes(sources: &[&str]) -> Vec<String> {
    let spelt = |source: &&str| match Expr::parse_tree(
        &translate(source, Dialect::Backtracking).ok()?.text,
    )
    .ok()?
    .expr
    {
        Expr::Delegate { inner, .. } => Some(inner),
        _ => None,
    };
    sources.iter().filter_map(spelt).collect()
}
