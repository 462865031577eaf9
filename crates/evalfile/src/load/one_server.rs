//! One server by itself, for the commands that run no eval.

use std::path::Path;

use super::library::{Library, find_root};
use super::problem::{At, Report};
use super::servers::{Servers, UsedServers};
use super::{Options, Problems, read_eval_file, scenarios};
use crate::files::{Files, normalize};

/// The id of a server that is given by its URL alone.
const UNNAMED: &str = "server";

/// `name` is a URL, or an id in the eval file or its library. Where there is no file at `config`, only the library counts.
pub fn load_server(
    files: &dyn Files,
    config: &Path,
    name: &str,
    options: &Options,
) -> Result<UsedServers, Problems> {
    let (config, mut options, mut report) = (normalize(config), options.clone(), Report::default());
    let is_url = name.contains("://");
    let id = if is_url { UNNAMED } else { name };
    options
        .server_urls
        .extend(is_url.then(|| (id.to_owned(), name.to_owned())));
    let root = options
        .libraries_dir
        .as_deref()
        .map(normalize)
        .or_else(|| find_root(files, &config));
    // A URL must not inherit the credentials of an entry that happens to have its id.
    let library = Library {
        files,
        root: root.as_deref().filter(|_| !is_url),
    };
    let mut servers = Servers::new(library.servers(), &options);
    if let Some(file) = (!is_url && files.is_file(&config))
        .then(|| read_eval_file(files, &config, &mut report))
        .flatten()
    {
        file.servers
            .value
            .iter()
            .flat_map(|entries| &entries.0)
            .for_each(|entry| servers.declare(entry, &mut report));
        let entries = file.scenarios.value.unwrap_or_default();
        scenarios::draft_all(
            entries,
            library.test_cases(),
            &mut servers,
            &options,
            &mut report,
        );
    }
    if let Some(definition) = servers.named(id, At::NOWHERE, "", &mut report) {
        servers.include(&definition, &mut report);
    }
    let used = servers.finish(&mut report);
    if report.is_clean() && used.servers.len() == 1 {
        Ok(used)
    } else {
        Err(report.into_problems())
    }
}
