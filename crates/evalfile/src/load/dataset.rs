//! Turns the rows of a dataset into cases, one at a time.

mod columns;
mod json;
mod quotes;
mod stream;
mod table;
mod verifier;

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use evalfarm_checks::Slot;
use evalfarm_model::template::{only_placeholder, placeholders};
use serde_json::Value as Json;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use self::columns::{Ambiguous, Cell, Source, find_column};
use self::stream::Stream;
use self::verifier::{RowSummary, Verifier};
use super::assertions::Template;
use super::cases::{Cases, Origin, RowValues, Stop};
use super::entry::{report_repeated_id, verify_id};
use super::format::Dataset;
use super::library::{Library, Start};
use super::problem::{At, Fault, Report, suggest};
use super::saved;
use super::shape::{Placed, Shape, mismatch, read_pairs};
use super::yaml::{self, Node, Value};
use crate::files::{SavedKind, extension_of};
use crate::spec::RowTool;

const ID_COLUMN: &str = "id";
const MAX_FILLED_MEBIBYTES: usize = 256;

/// Receives the rows of one scenario.
pub struct Rows<'a, 's> {
    scenario: &'a str,
    origin: Origin,
    verifier: Verifier<'a>,
    /// Sorted, each with the place of its first use.
    variables: Vec<(&'a str, At)>,
    /// The variables that stand alone in JSON, where their type matters.
    in_json: Vec<&'a str>,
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
        let used = templates
            .iter()
            .flat_map(|template| placeholders(&template.text).map(|(_, name)| (name, template.at)));
        let mut variables: Vec<_> = used.collect();
        let uses = variables.len();
        variables.sort_unstable();
        variables.dedup_by_key(|(name, _)| *name);
        let in_json = templates
            .iter()
            .filter(|template| template.slot == Slot::Json);
        Self {
            scenario,
            origin,
            verifier: Verifier::new(templates),
            variables,
            in_json: in_json
                .filter_map(|template| only_placeholder(&template.text))
                .collect(),
            cases,
            report,
            lines: HashMap::new(),
            copies: HashMap::new(),
            uses,
            is_empty: true,
            has_blank: false,
        }
    }

    /// Gives the tools that the rows name.
    pub fn read(
        mut self,
        Placed(dataset, at): &Placed<Dataset>,
        library: Library,
    ) -> Result<Vec<RowTool>, Stop> {
        if self.variables.is_empty() {
            let help = "write {{name}}, with two braces, in the prompt or a check";
            self.report.error(
                *at,
                "this scenario uses none of its dataset's columns",
                help,
            );
            return Ok(Vec::new());
        }
        match dataset {
            Dataset::Rows(rows) => self.read_yaml(rows)?,
            Dataset::File(name) => self.read_file(name, *at, library)?,
            Dataset::Saved(entry) => {
                match entry.fetch(SavedKind::Dataset, library.files, self.report) {
                    Some(text) => self.read_yaml(&saved::rows(&text, *at))?,
                    None => return Ok(Vec::new()),
                }
            }
        }
        if self.is_empty && self.report.is_clean() {
            self.report.error(
                *at,
                "this dataset has no rows",
                "add a row, or remove the scenario",
            );
        }
        Ok(self.verifier.finish(self.report))
    }

    fn read_file(&mut self, name: &str, at: At, library: Library) -> Result<(), Stop> {
        let Some(path) = library.locate(name, at, Start::OwnFolder, self.report) else {
            return Ok(());
        };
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
                return self.fail(Fault::new(
                    at,
                    format!("`{name}` is not in a format for datasets"),
                    help,
                ));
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
            mismatch::<()>(
                rows,
                "a list of rows",
                "start each row with `- `",
                self.report,
            );
        }
        for row in rows.items().iter().filter(|row| !row.is_null()) {
            let Some(pairs) = read_pairs(row, "a row", self.report) else {
                continue;
            };
            let cells = pairs.iter().map(|pair| {
                let cell = match &pair.node.value {
                    Value::Null => Cell::typed(""),
                    Value::Scalar { text, .. } => {
                        let is_typed = !self.in_json.is_empty()
                            && Json::read(&pair.node, self.report)
                                .is_some_and(|value| !value.is_string());
                        Cell {
                            text: Cow::from(&**text),
                            is_typed,
                        }
                    }
                    _ => Cell::typed(
                        Json::read(&pair.node, self.report)
                            .unwrap_or_default()
                            .to_string(),
                    ),
                };
                (Cow::from(&*pair.key), cell)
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
    fn add_keyed(&mut self, at: At, cells: &[(Cow<str>, Cell)]) -> Result<(), Stop> {
        let keys = || cells.iter().map(|(key, _)| &**key);
        let mut sources = Vec::with_capacity(self.variables.len());
        for &(name, _) in &self.variables {
            match Source::find(name, keys()) {
                Ok(Some(source)) => sources.push(source),
                Ok(None) => {
                    let help = if self.report.is_full() {
                        String::new()
                    } else {
                        suggest(name, keys(), "add it")
                    };
                    self.report.add(missing_value(name, at, help));
                }
                Err(Ambiguous) => self.report.add(Ambiguous::fault(name, at)),
            }
        }
        match find_column(ID_COLUMN, keys()) {
            _ if sources.len() < self.variables.len() => Ok(()),
            Ok(id) => {
                let id = id.map_or("", |column| &cells[column].1.text);
                self.add(at, id, &sources, |column| cells[column].1.clone())
            }
            Err(Ambiguous) => self.fail(Ambiguous::fault(ID_COLUMN, at)),
        }
    }

    /// `sources` are in the order of `self.variables`. An empty `id` is none.
    fn add<'c>(
        &mut self,
        at: At,
        id: &str,
        sources: &[Source],
        cell: impl Fn(usize) -> Cell<'c>,
    ) -> Result<(), Stop> {
        self.is_empty = false;
        let mut values = Vec::with_capacity(sources.len());
        let mut typed = Vec::new();
        for (source, &(name, _)) in sources.iter().zip(&self.variables) {
            match source.take(cell(source.column)) {
                Ok(value) => {
                    typed.extend(
                        (value.is_typed && self.in_json.contains(&name)).then(|| name.to_owned()),
                    );
                    values.push(value.text.into_owned());
                }
                Err(help) => return self.fail(missing_value(name, at, help)),
            }
        }
        self.verify(at, &values);
        let hash = hash_of(values.iter().chain(&typed));
        let id = match id.trim() {
            "" => self.derived_id(self.id_hash(sources, &values), at),
            id => {
                verify_id(id, at, self.report);
                if let Some(first) = self.claim(id, at) {
                    report_repeated_id("row", id, at, at.on(first as usize, 0), self.report);
                }
                [self.scenario, "/", id].concat()
            }
        };
        let named = self
            .variables
            .iter()
            .map(|(name, _)| (*name).to_owned())
            .zip(values);
        let mut values = BTreeMap::new();
        values.extend(named);
        self.cases.add(
            self.origin,
            id,
            Some(RowValues {
                values,
                typed,
                hash,
            }),
            self.report,
        )
    }

    /// Case ids are history, so this hash must never change. Beside plain columns, names with brackets are left out:
    /// stored runs have such scenarios with ids that come from the plain columns alone.
    fn id_hash(&self, sources: &[Source], values: &[String]) -> u64 {
        let unbracketed =
            || (0..values.len()).filter(|&index| !self.variables[index].0.contains('['));
        if unbracketed().next().is_some()
            && unbracketed().all(|index| sources[index].is_whole_column())
        {
            hash_of(unbracketed().map(|index| &values[index]))
        } else {
            hash_of(values.iter())
        }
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
        match self
            .lines
            .entry([hash as u32, (hash >> 32) as u32, (hash >> 64) as u32])
        {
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
            let message = format!(
                "this row could fill the scenario beyond the limit of {MAX_FILLED_MEBIBYTES} MiB"
            );
            return self
                .report
                .error(at, message, "use its long values fewer times");
        }
        let blank = values.iter().position(|value| value.trim().is_empty());
        if let Some(index) = blank.filter(|_| !std::mem::replace(&mut self.has_blank, true)) {
            let (scenario, (name, _)) = (self.scenario, self.variables[index]);
            let message = format!(
                "`{name}` is empty in this row, and maybe in later ones; `{scenario}` runs them too"
            );
            self.report
                .notice(at, message, "delete the row if it is a note or a total");
        }
        let value_of = |name: &str| {
            self.variables
                .binary_search_by_key(&name, |(name, _)| name)
                .map_or("", |index| values[index].as_str())
        };
        let row = RowSummary {
            at,
            has_blank: blank.is_some(),
            longest_value: longest,
        };
        self.verifier.verify(&row, value_of, self.report);
    }
}

fn hash_of<'v>(values: impl Iterator<Item = &'v String>) -> u64 {
    values.fold(0, |hash, value| xxh3_64_with_seed(value.as_bytes(), hash))
}

fn missing_value(name: &str, at: At, help: String) -> Fault {
    Fault::new(
        at,
        format!("this row has no `{name}`, which the scenario uses"),
        help,
    )
}
