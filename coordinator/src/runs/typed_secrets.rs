//! Secrets that were typed into a local run's files. They are never stored, so a resume reads them again.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use evalfarm_evalfile::files::{Disk, Files, folder_of};
use evalfarm_evalfile::load::{Options, load_server};
use evalfarm_evalfile::spec::Spec;
use evalfarm_evalfile::trust::LocalContext;
use evalfarm_model::spec::{Literals, Part, Server, Setting};

use crate::store::{RunKind, RunRow};
use crate::{Coordinator, Error, Result};

pub fn has_literal(setting: &Setting) -> bool {
    setting
        .0
        .iter()
        .any(|part| matches!(part, Part::Literal(_)))
}

/// The disk, with an eval file that refers to one test case where a pasted eval seemed to lie.
struct WithTestCase<'a> {
    config: &'a Path,
    id: &'a str,
}

impl Files for WithTestCase<'_> {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        if path != self.config {
            return Disk.open(path);
        }
        Ok(Box::new(io::Cursor::new(
            serde_json::json!({ "scenarios": [{ "ref": self.id }] }).to_string(),
        )))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        Disk.list(folder)
    }

    fn is_file(&self, path: &Path) -> bool {
        path == self.config || Disk.is_file(path)
    }
}

/// `None` unless the server is still described exactly as it was. Otherwise a new server's secret would go to the old
/// server's address.
fn secrets_of(
    server: &Server,
    files: &dyn Files,
    config: &Path,
    options: &Options,
) -> Option<Literals> {
    let mut options = options.clone();
    options.server_urls.retain(|(id, _)| *id == server.id);
    let found = load_server(files, config, &server.id, &options).ok()?;
    (found.servers.first() == Some(server)).then_some(found.literals)
}

fn read_again(spec: &Spec, config: &Path, options: &Options) -> Result<Literals> {
    let mut literals = Literals::new();
    for (index, server) in spec.servers.iter().enumerate() {
        if !server.transport.settings().into_iter().any(has_literal) {
            continue;
        }
        let in_test_case = || {
            let mut users = spec
                .scenarios
                .iter()
                .filter(|scenario| scenario.servers.contains(&index));
            users.find_map(|user| {
                secrets_of(
                    server,
                    &WithTestCase {
                        config,
                        id: &user.id,
                    },
                    config,
                    options,
                )
            })
        };
        let found = secrets_of(server, &Disk, config, options).or_else(in_test_case).ok_or_else(|| {
            let place = if config.is_file() { config.display().to_string() } else { "its library".to_owned() };
            Error::SecretsGone(format!(
                "a secret of the server `{}` was typed out, and so is not stored. Either it came with --server-url, or \
                 {place} no longer loads or now describes that server differently. Restore it, or start a new run",
                server.id
            ))
        })?;
        literals.extend(found);
    }
    Ok(literals)
}

impl Coordinator {
    /// A local run's context once more.
    pub(crate) async fn context_again(&self, row: &RunRow) -> Result<LocalContext> {
        let config = PathBuf::from(&row.config_path);
        let folder = folder_of(&config);
        if row.kind == RunKind::Regrade {
            return Ok(LocalContext {
                literals: Literals::new(),
                folder,
            });
        }
        let plan = self.storage.plan(&row.folder).await?;
        let Options {
            libraries_dir,
            server_urls,
            ..
        } = row.options.for_loading()?;
        let options = Options {
            libraries_dir,
            server_urls,
            ..Options::default()
        };
        let literals =
            tokio::task::spawn_blocking(move || read_again(&plan.spec, &config, &options))
                .await??;
        Ok(LocalContext { literals, folder })
    }
}
