//! Which servers a run uses.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use evalfarm_model::spec::{Literals, Server, Transport};

use super::Options;
use super::entry::Entry;
use super::format::{ServerEntry, SessionKind};
use super::library::LibrarySection;
use super::problem::{At, Report, quoted};
use super::secrets::{Literal, Settings};

pub struct Definition {
    server: Server,
    pool: Option<String>,
    literals: Vec<Literal>,
    at: At,
}

/// `None` stands for a server whose fault has been reported.
pub type Resolved = Option<Rc<Definition>>;

impl Definition {
    pub fn id(&self) -> &str {
        &self.server.id
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.server == other.server
            && self.pool == other.pool
            && self
                .literals
                .iter()
                .map(|literal| &literal.value)
                .eq(other.literals.iter().map(|literal| &literal.value))
    }
}

pub struct Servers<'a> {
    options: &'a Options,
    section: LibrarySection<'a, ServerEntry>,
    /// Those written out in the eval file or its test cases.
    declared: BTreeMap<String, Resolved>,
    from_library: HashMap<String, Resolved>,
    used: Vec<Rc<Definition>>,
    index_of: HashMap<String, usize>,
}

pub struct UsedServers {
    pub servers: Vec<Server>,
    pub pool: String,
    pub literals: Literals,
}

impl<'a> Servers<'a> {
    pub fn new(section: LibrarySection<'a, ServerEntry>, options: &'a Options) -> Self {
        let (declared, from_library, used, index_of) = Default::default();
        Self {
            options,
            section,
            declared,
            from_library,
            used,
            index_of,
        }
    }

    /// Makes an entry available by its id. A bare `ref` waits until a scenario uses it.
    pub fn declare(&mut self, entry: &Entry<ServerEntry>, report: &mut Report) {
        if entry.is_bare_reference() {
            return;
        }
        let resolved = self
            .section
            .follow(entry, report)
            .and_then(|entry| self.define(&entry, report));
        let Some(id) = entry.id() else { return };
        match (self.declared.get(id), &resolved) {
            (Some(Some(first)), Some(second)) => report_conflict(first, second, report),
            (Some(_), _) => {}
            (None, _) => _ = self.declared.insert(id.to_owned(), resolved),
        }
    }

    /// An entry that has been through [`Self::declare`]. A `ref` looks in the library first.
    pub fn listed(&mut self, entry: &Entry<ServerEntry>, report: &mut Report) -> Resolved {
        match entry.reference().filter(|_| entry.is_bare_reference()) {
            Some((id, at)) => self
                .in_library(id, report)
                .unwrap_or_else(|| self.named(id, at, "", report)),
            None => self.declared.get(entry.id()?)?.clone(),
        }
    }

    /// `source` names the option that asked for it, if one did.
    pub fn named(&mut self, id: &str, at: At, source: &str, report: &mut Report) -> Resolved {
        if let Some(resolved) = self
            .declared
            .get(id)
            .cloned()
            .or_else(|| self.in_library(id, report))
        {
            return resolved;
        }
        let Some(url) = self.url_option(id) else {
            self.section
                .report_unknown(id, at, source, self.declared.keys(), report);
            return None;
        };
        let mut settings = Settings {
            server: id,
            literals: Vec::new(),
            report,
        };
        let url = settings.url("--server-url", url, At::NOWHERE);
        let transport = Transport::Http {
            url,
            headers: BTreeMap::new(),
            oauth: None,
        };
        let server = Server::new(id, transport);
        Some(Rc::new(Definition {
            server,
            pool: None,
            literals: settings.literals,
            at,
        }))
    }

    /// Adds a server to the run, and gives its index there.
    pub fn include(&mut self, definition: &Rc<Definition>, report: &mut Report) -> usize {
        if let Some(&index) = self.index_of.get(definition.id()) {
            report_conflict(&self.used[index], definition, report);
            return index;
        }
        self.index_of
            .insert(definition.id().to_owned(), self.used.len());
        self.used.push(definition.clone());
        self.used.len() - 1
    }

    pub fn finish(mut self, report: &mut Report) -> UsedServers {
        for (id, _) in self
            .options
            .server_urls
            .iter()
            .filter(|(id, _)| !self.index_of.contains_key(id))
        {
            if self.declared.contains_key(id) || self.section.find(id, report).is_some() {
                report.notice(
                    At::NOWHERE,
                    format!("--server-url names `{id}`, which this run does not use"),
                    "",
                );
            } else if self.options.in_batch {
                report.foreign_ids.push(id.clone());
            } else {
                self.section.report_unknown(
                    id,
                    At::NOWHERE,
                    "--server-url",
                    self.declared.keys(),
                    report,
                );
            }
        }
        let mut literals = Literals::new();
        for literal in self.used.iter().flat_map(|definition| &definition.literals) {
            if self.options.refuse_literal_secrets {
                let message = format!(
                    "{} is a secret written out, which a farm does not accept",
                    literal.place
                );
                report.error(literal.at, message, &literal.advice);
            }
            literals.insert(literal.place.clone(), literal.value.clone());
        }
        let servers = self
            .used
            .iter()
            .map(|definition| definition.server.clone())
            .collect();
        UsedServers {
            servers,
            pool: self.pool(report),
            literals,
        }
    }

    fn pool(&self, report: &mut Report) -> String {
        if let Some(pool) = &self.options.pool {
            verify_pool(pool, At::NOWHERE, report);
            return pool.clone();
        }
        let mut pooled = self
            .used
            .iter()
            .filter_map(|server| Some((server.pool.as_ref()?, server)));
        let Some((pool, first)) = pooled.next() else {
            return "default".into();
        };
        if let Some((other_pool, other)) = pooled.find(|(other, _)| *other != pool) {
            let message = format!(
                "a run has one pool, but `{}` is in `{pool}` and `{}` is in `{other_pool}`",
                first.id(),
                other.id()
            );
            report.error(
                other.at,
                message,
                "pass --pool with a pool that reaches both, or split the eval file",
            );
        }
        pool.clone()
    }

    fn url_option(&self, id: &str) -> Option<&'a str> {
        self.options
            .server_urls
            .iter()
            .rfind(|(server, _)| server == id)
            .map(|(_, url)| url.as_str())
    }

    fn in_library(&mut self, id: &str, report: &mut Report) -> Option<Resolved> {
        if !self.from_library.contains_key(id) {
            let entry = self.section.find(id, report)?;
            self.from_library
                .insert(id.to_owned(), self.define(&entry, report));
        }
        self.from_library.get(id).cloned()
    }

    fn define(&self, entry: &Entry<ServerEntry>, report: &mut Report) -> Resolved {
        let mut fields = entry.open(report)?;
        let id = entry.required_id("a server", report)?;
        let pool = fields
            .pool
            .value
            .take()
            .inspect(|pool| verify_pool(pool, fields.pool.at, report));
        let shared_session = fields.session.value == Some(SessionKind::Shared);
        let withholds_instructions = fields.instructions.value == Some(false);
        let isolated = fields.isolated.value == Some(true);
        let later_tools = fields.later_tools.value.take().unwrap_or_default();
        let mut settings = Settings {
            server: id,
            literals: Vec::new(),
            report,
        };
        let transport = settings.transport(fields, self.url_option(id))?;
        let server = Server {
            id: id.to_owned(),
            transport,
            shared_session,
            withholds_instructions,
            isolated,
            later_tools,
        };
        Some(Rc::new(Definition {
            server,
            pool,
            literals: settings.literals,
            at: entry.node.at,
        }))
    }
}

fn report_conflict(first: &Rc<Definition>, second: &Rc<Definition>, report: &mut Report) {
    if !Rc::ptr_eq(first, second) && !first.is_same_as(second) {
        let message = format!(
            "the server `{}` is defined differently on {}",
            first.id(),
            report.describe(first.at)
        );
        report.error(
            second.at,
            message,
            "give the two different ids, or define it once under `servers`",
        );
    }
}

pub fn is_pool_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name
            .bytes()
            .all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'))
}

fn verify_pool(pool: &str, at: At, report: &mut Report) {
    if !is_pool_name(pool) {
        report.error(
            at,
            format!("{} cannot name a pool", quoted(pool)),
            "use 1 to 64 of a-z, 0-9, _ and -",
        );
    }
}
