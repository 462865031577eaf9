//! Finding words in traces. Words are cut here and not by the database, so both kinds and a scan find the same.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::keys::{key, scenario_of};
use crate::result::JobResult;
use crate::text::excerpt;
use crate::trace::{Event, ModelCall};

const MAX_WORD_CHARS: usize = 40;
pub const MAX_QUERY_WORDS: usize = 20;
/// The index covers the start of each passage, and so many different words of each source of a job.
const INDEXED_BYTES: usize = 2000;
const INDEXED_WORDS: usize = 300;
const SNIPPET_LEAD_BYTES: usize = 60;
const SNIPPET_CHARS: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// The answer, failed checks and errors.
    Results,
    /// The prompt, what the model said on the way, and tools' arguments and results.
    Trace,
    /// The case, agent and outcome.
    Summary,
}

impl Source {
    pub const ALL: [Self; 3] = [Self::Results, Self::Trace, Self::Summary];

    pub fn name(self) -> &'static str {
        match self {
            Self::Results => "results",
            Self::Trace => "trace",
            Self::Summary => "summary",
        }
    }

    /// A word's entry in the index.
    pub fn term(self, word: &str) -> String {
        format!("{}{word}", &self.name()[..1])
    }
}

/// The entry in the index that lets a filter find a job, such as `facet("agent", id)`.
pub fn facet(name: &str, value: &str) -> String {
    format!("f{:x}", key(&[name, value]))
}

/// One piece of a trace's text.
#[derive(Debug, Clone, PartialEq)]
pub struct Passage<'a> {
    /// In the job's trace, from 1.
    pub line: usize,
    pub source: Source,
    pub kind: &'static str,
    pub text: Cow<'a, str>,
}

fn of_result(result: &JobResult) -> Vec<(Source, &'static str, Cow<'_, str>)> {
    let failed = result.grade.checks.iter().filter(|check| !check.passed);
    let failures = failed.map(|check| {
        format!(
            "{}: expected {}; actual: {}",
            check.label, check.expected, check.actual
        )
    });
    let mut texts: Vec<_> = failures
        .map(|text| (Source::Results, "failure", text.into()))
        .collect();
    texts.extend(
        result
            .error
            .as_ref()
            .map(|error| (Source::Results, "error", error.message.as_str().into())),
    );
    texts.push((
        Source::Summary,
        "job",
        format!("{} {} {}", result.case, result.agent, result.outcome.name()).into(),
    ));
    texts
}

pub fn passages(events: &[Event]) -> Vec<Passage<'_>> {
    let answer = events
        .iter()
        .rposition(|event| matches!(event, Event::ModelCall(_)));
    let mut passages = Vec::new();
    for (place, event) in events.iter().enumerate() {
        let mut texts = match event {
            Event::Prompt(prompt) => vec![(Source::Trace, "prompt", prompt.text.as_str().into())],
            Event::ModelCall(call) if Some(place) == answer => {
                vec![(Source::Results, "answer", call.text.as_str().into())]
            }
            Event::ModelCall(call) => vec![(Source::Trace, "message", call.text.as_str().into())],
            Event::ToolCall(call) => vec![
                (
                    Source::Trace,
                    "tool call",
                    format!("{} {}", call.tool, call.arguments).into(),
                ),
                (
                    Source::Trace,
                    if call.is_error {
                        "tool error"
                    } else {
                        "tool result"
                    },
                    call.text.as_str().into(),
                ),
            ],
            Event::Restart(restart) => vec![(
                Source::Trace,
                "restart",
                restart.error.message.as_str().into(),
            )],
            Event::Result(result) => of_result(result),
            _ => continue,
        };
        if let Event::ModelCall(ModelCall {
            reasoning: Some(reasoning),
            ..
        }) = event
        {
            texts.push((Source::Trace, "reasoning", reasoning.as_str().into()));
        }
        let texts = texts
            .into_iter()
            .filter(|(_, _, text): &(_, _, Cow<str>)| !text.is_empty());
        passages.extend(texts.map(|(source, kind, text)| Passage {
            line: place + 1,
            source,
            kind,
            text,
        }));
    }
    passages
}

/// Scripts that write no spaces. Each of their characters counts as a word.
fn stands_alone(c: char) -> bool {
    matches!(c, '\u{0e00}'..='\u{0eff}' | '\u{2e80}'..='\u{9fff}' | '\u{f900}'..='\u{faff}')
}

/// In lower case, each with its offset.
fn words(text: &str) -> impl Iterator<Item = (usize, String)> {
    let mut chars = text.char_indices().peekable();
    std::iter::from_fn(move || {
        let (start, first) = chars.find(|(_, c)| c.is_alphanumeric())?;
        let rest = std::iter::from_fn(|| {
            chars.next_if(|&(_, c)| c.is_alphanumeric() && !stands_alone(c) && !stands_alone(first))
        });
        let end = rest
            .last()
            .map_or(start + first.len_utf8(), |(at, c)| at + c.len_utf8());
        let lower = text[start..end]
            .chars()
            .flat_map(char::to_lowercase)
            .filter(|c| c.is_alphanumeric());
        Some((start, lower.take(MAX_WORD_CHARS).collect()))
    })
}

/// What the index holds for one job. Each term is only letters and digits.
pub fn terms(events: &[Event]) -> Vec<String> {
    let (passages, mut terms) = (passages(events), Vec::new());
    for source in Source::ALL {
        let texts = passages
            .iter()
            .filter(|passage| passage.source == source)
            .map(|passage| &*passage.text);
        let mut seen = BTreeSet::new();
        let all = texts.flat_map(|text| words(&text[..text.floor_char_boundary(INDEXED_BYTES)]));
        terms.extend(
            all.map(|(_, word)| source.term(&word))
                .filter(|term| seen.insert(term.clone()))
                .take(INDEXED_WORDS),
        );
    }
    if let Some(Event::Result(result)) = events.last() {
        let cases = BTreeSet::from([&*result.case, scenario_of(&result.case)])
            .into_iter()
            .map(|id| facet("case", id));
        terms.extend(cases.chain([
            facet("agent", &result.agent),
            facet("outcome", result.outcome.name()),
        ]));
    }
    terms
}

/// Plain words. Quotes, stars and operators mean nothing in it.
#[derive(Debug, Clone)]
pub struct Query {
    pub words: BTreeSet<String>,
    pub sources: Vec<Source>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Found<'a> {
    /// How many of the query's words the trace holds.
    pub words: usize,
    /// The passage that holds most of them, cut to the first.
    pub snippet: Passage<'a>,
}

impl Query {
    pub fn new(text: &str, sources: Vec<Source>) -> Self {
        Self {
            words: words(text).map(|(_, word)| word).collect(),
            sources,
        }
    }

    pub fn find<'a>(&self, events: &'a [Event]) -> Option<Found<'a>> {
        let (mut anywhere, mut best) = (BTreeSet::new(), None);
        for passage in passages(events)
            .into_iter()
            .filter(|passage| self.sources.contains(&passage.source))
        {
            let (mut here, mut first) = (BTreeSet::new(), None);
            for (at, word) in words(&passage.text).filter(|(_, word)| self.words.contains(word)) {
                first.get_or_insert(at);
                here.insert(word);
            }
            if let Some(first) =
                first.filter(|_| best.as_ref().is_none_or(|&(most, _, _)| here.len() > most))
            {
                best = Some((here.len(), first, passage));
            }
            anywhere.extend(here);
        }
        let (_, first, passage) = best?;
        let start = passage
            .text
            .floor_char_boundary(first.saturating_sub(SNIPPET_LEAD_BYTES));
        let text = format!(
            "{}{}",
            if start > 0 { "…" } else { "" },
            excerpt(&passage.text[start..], SNIPPET_CHARS)
        );
        Some(Found {
            words: anywhere.len(),
            snippet: Passage {
                text: text.into(),
                ..passage
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::Prompt;

    #[test]
    fn a_query_is_only_words() {
        let query = Query::new("\"Get_Loan\"* OR -x:1 'É'); 図書", Vec::new());
        assert_eq!(
            Vec::from_iter(query.words),
            ["1", "get", "loan", "or", "x", "é", "図", "書"]
        );
    }

    #[test]
    fn a_scan_finds_what_lies_beyond_the_index() {
        let text = format!("early {}late", "é ".repeat(2000));
        let events = [Event::Prompt(Prompt {
            system: None,
            text,
            attachments: Vec::new(),
        })];
        assert_eq!(terms(&events), ["tearly", "té"]);
        let found = Query::new("LATE never", Source::ALL.into())
            .find(&events)
            .unwrap();
        assert!(
            found.words == 1
                && found.snippet.text.starts_with('…')
                && found.snippet.text.ends_with("é late")
        );
        assert_eq!(
            Query::new("late", vec![Source::Results]).find(&events),
            None
        );
    }
}
