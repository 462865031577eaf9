//! Turns the rows of a dataset into cases, one at a time.

mod json;
mod stream;
mod table;

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use serde_json::Value as Json;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use self::stream::Stream;
use super::assertions::Template;
use super::cases::{Cases, Origin, Stop};
use super::entry::{report_repeated_id, verify_id};
use super::format::Dataset;
use super::library::{Library, Start};
use super::problem::{At, Fault, Report, suggest};
use super::saved;
use super::shape::{Placed, Shape, mismatch, read_pairs};
use super::yaml::{self, Node, Value};
use crate::checks::Slot;
use crate::files::{SavedKind, extension_of};
use crate::template::{is_one_placeholder, placeholders};

const ID_COLUMN: &str = "id";
const MAX_FILLED_MEBIBYTES: usize = 256;

/// Receives the rows of one scenario.
pub struct Rows<'a, 's> {
    scenario: &'a str,
    origin: Origin,
    templates: &'a [Template],
    /// Sorted, each with the place of its first use.
    variables: Vec<(&'a str, At)>,
    cases: &'a mut Cases<'s>,
    report: &'a mut Report,
    /// The line of each id, by 96 bits of its hash.
    lines: HashMap<[u32; 3], u32>,
    /// How often the values of rows without an id have come up, where that is more than once.
    copies: HashMap<u64, u64>,
    /// How many placeholders the scenario has.
    uses: usize,
    is_empty: bool,
    has_blank: bool,
}

impl<'a, 's> Rows<'a, 's> {
    pub fn new(
        scenario: &'a str,
        origin: Origin,
        templates: &'a [Template],
        cases: &'a mut Cases<'s>,
        report: &'a mut Report,
    ) -> Self {
        let used =
            templates.iter().flat_map(|template| placeholders(&template.text).map(|(_, name)| (name, template.at)));
        let mut variables: Vec<_> = used.collect();
        let uses = variables.len();
        variables.sort_unstable();
        variables.dedup_by_key(|(name, _)| *name);
        let (lines, copies) = Default::default();
        Self {
            scenario,
            origin,
            templates,
            variables,
            cases,
            report,
            lines,
            copies,
            uses,
            is_empty: true,
            has_blank: false,
        }
    }

    pub fn read(mut self, Placed(dataset, at): &Placed<Dataset>, library: Library) -> Result<(), Stop> {
        if self.variables.is_empty() {
            let help = "write {{name}}, with two braces, in the prompt or a check";
            self.report.error(*at, "this scenario uses none of its dataset's columns", help);
            return Ok(());
        }
        match dataset {
            Dataset::Rows(rows) => self.read_yaml(rows)?,
            Dataset::File(name) => self.read_file(name, *at, library)?,
            Dataset::Saved(entry) => match entry.fetch(SavedKind::Dataset, library.files, self.report) {
                Some(text) => self.read_yaml(&saved::rows(&text, *at))?,
                None => return Ok(()),
            },
        }
        if self.is_empty && self.report.is_clean() {
            self.report.error(*at, "this dataset has no rows", "add a row, or remove the scenario");
        }
        Ok(())
    }

    fn read_file(&mut self, name: &str, at: At, library: Library) -> Result<(), Stop> {
        let Some(path) = library.locate(name, at, Start::OwnFolder, self.report) else { return Ok(()) };
        let read = match extension_of(&path).as_str() {
            "csv" | "tsv" | "txt" => table::read,
            "jsonl" | "ndjson" => json::read_lines,
            "json" => json::read_array,
            "yaml" | "yml" => {
                return match yaml::read(library.files, &path, self.report) {
                    Ok(rows) => self.read_yaml(&rows),
                    Err(fault) => self.fail(fault),
                };
            }
            _ => {
                let help = "use .csv, .tsv, .txt, .jsonl, .json or .yaml; save a workbook as \"CSV UTF-8\"";
                return self.fail(Fault::new(at, format!("`{name}` is not in a format for datasets"), help));
            }
        };
        let file = self.report.add_file(&path);
        match library.files.open(&path) {
            Ok(reader) => read(Stream::new(reader), file, self),
            Err(error) => self.fail(Fault::unreadable(file, &error)),
        }
    }

    fn read_yaml(&mut self, rows: &Node) -> Result<(), Stop> {
        if !matches!(rows.value, Value::List(_) | Value::Null) {
            mismatch::<()>(rows, "a list of rows", "start each row with `- `", self.report);
        }
        for row in rows.items().iter().filter(|row| !row.is_null()) {
            let Some(pairs) = read_pairs(row, "a row", self.report) else { continue };
            let cells = pairs.iter().map(|pair| {
                let text = match &pair.node.value {
                    Value::Null => "".into(),
                    Value::Scalar { text, .. } => Cow::from(&**text),
                    _ => Json::read(&pair.node, self.report).unwrap_or_default().to_string().into(),
                };
                (Cow::from(&*pair.key), text)
            });
            let cells: Vec<_> = cells.collect();
            self.add_keyed(row.at, &cells)?;
        }
        Ok(())
    }

    /// Reports a fault of this dataset. Loading goes on, to find those of the others.
    fn fail(&mut self, fault: Fault) -> Result<(), Stop> {
        self.report.add(fault);
        Ok(())
    }

    /// A row that names its own columns.
    fn add_keyed(&mut self, at: At, cells: &[(Cow<str>, Cow<str>)]) -> Result<(), Stop> {
        let keys = || cells.iter().map(|(key, _)| &**key);
        let mut values = Vec::with_capacity(self.variables.len());
        for &(name, _) in &self.variables {
            match find_column(name, keys()) {
                Ok(Some(index)) => values.push(cells[index].1.to_string()),
                Ok(None) => {
                    let help = if self.report.is_full() { String::new() } else { suggest(name, keys(), "add it") };
                    self.report.error(at, format!("this row has no `{name}`, which the scenario uses"), help);
                }
                Err(Ambiguous) => self.report.add(Ambiguous::fault(name, at)),
            }
        }
        match find_column(ID_COLUMN, keys()) {
            _ if values.len() < self.variables.len() => Ok(()),
            Ok(id) => self.add(at, id.map_or("", |index| &cells[index].1), values),
            Err(Ambiguous) => self.fail(Ambiguous::fault(ID_COLUMN, at)),
        }
    }

    /// `values` are in the order of `self.variables`. An empty `id` is none.
    fn add(&mut self, at: At, id: &str, values: Vec<String>) -> Result<(), Stop> {
        self.is_empty = false;
        self.verify(at, &values);
        // Case ids are history: this hash must never change.
        let hash = values.iter().fold(0, |hash, value| xxh3_64_with_seed(value.as_bytes(), hash));
        let id = match id.trim() {
            "" => self.derived_id(hash, at),
            id => {
                verify_id(id, at, self.report);
                if let Some(first) = self.claim(id, at) {
                    report_repeated_id("row", id, at, at.on(first as usize, 0), self.report);
                }
                [self.scenario, "/", id].concat()
            }
        };
        let named = self.variables.iter().map(|(name, _)| (*name).to_owned()).zip(values);
        let mut values = BTreeMap::new();
        values.extend(named);
        self.cases.add(self.origin, id, Some((values, hash)), self.report)
    }

    /// Identical rows are numbered. Being identical, it does not matter which gets which number.
    fn derived_id(&mut self, hash: u64, at: At) -> String {
        let mut id = format!("{hash:016x}");
        while self.claim(&id, at).is_some() {
            let copies = self.copies.entry(hash).or_insert(1);
            *copies += 1;
            id = format!("{hash:016x}-{copies}");
        }
        [self.scenario, "/", &id].concat()
    }

    /// The line that has this id already, if one does.
    fn claim(&mut self, id: &str, at: At) -> Option<u32> {
        let hash = xxh3_128(id.as_bytes());
        match self.lines.entry([hash as u32, (hash >> 32) as u32, (hash >> 64) as u32]) {
            Entry::Occupied(first) => Some(*first.get()),
            Entry::Vacant(free) => {
                free.insert(at.line);
                None
            }
        }
    }

    fn verify(&mut self, at: At, values: &[String]) {
        let longest = values.iter().map(String::len).max().unwrap_or(0);
        if longest.saturating_mul(self.uses) > MAX_FILLED_MEBIBYTES << 20 {
            let message = format!("this row could fill the scenario beyond the limit of {MAX_FILLED_MEBIBYTES} MiB");
            return self.report.error(at, message, "use its long values fewer times");
        }
        let blank = values.iter().position(|value| value.trim().is_empty());
        if let Some(index) = blank.filter(|_| !std::mem::replace(&mut self.has_blank, true)) {
            let (scenario, (name, _)) = (self.scenario, self.variables[index]);
            let message = format!("`{name}` is empty in this row, and maybe in later ones; `{scenario}` runs them too");
            self.report.notice(at, message, "delete the row if it is a note or a total");
        }
        let value_of = |name: &str| {
            self.variables.binary_search_by_key(&name, |(name, _)| name).map_or("", |index| values[index].as_str())
        };
        for template in self.templates {
            let is_settled = match template.slot {
                Slot::Text => true,
                Slot::Needed => blank.is_none(),
                // The pattern around the values has been verified, and they are escaped. Compiling it for each of a
                // million rows would take minutes.
                Slot::Pattern => blank.is_none() && longest < 1000 && !is_one_placeholder(&template.text),
                Slot::Path | Slot::Count => false,
            };
            if is_settled {
                continue;
            }
            if let Err(error) = template.slot.verify(&template.slot.fill_with(&template.text, value_of)) {
                let place = self.report.describe(template.at);
                self.report.error(at, format!("with this row, {} on {place} {error}", template.role), error.help());
            }
        }
    }
}

struct Ambiguous;

impl Ambiguous {
    fn fault(name: &str, at: At) -> Fault {
        Fault::new(at, format!("more than one column is named `{name}`"), "rename or remove all but one")
    }
}

/// The column with exactly this name, else the one that differs only in case, spaces, hyphens and underscores.
fn find_column<'c>(name: &str, columns: impl Iterator<Item = &'c str> + Clone) -> Result<Option<usize>, Ambiguous> {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-')).flat_map(char::to_lowercase)
    }
    let only = |matches: &dyn Fn(&str) -> bool| {
        let mut found = columns.clone().enumerate().filter(|(_, column)| matches(column));
        let first = found.next().map(|(index, _)| index);
        if found.next().is_some() { Err(Ambiguous) } else { Ok(first) }
    };
    match only(&|column| column == name)? {
        None => only(&|column| letters(column).eq(letters(name))),
        exact => Ok(exact),
    }
}
