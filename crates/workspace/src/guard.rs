//! What only the user's own files may say. A tool's text can refer to it, but never add or change it.
//!
//! A written file is later run as the user's own, so the same rule holds for what is run and for what is written.

use std::path::{Component, Path};

use serde_json::{Map, Value};

use crate::{Error, Result};

const SERVER: &str = "is a server with a command, credentials, a variable or keys beside `ref`";
const AGENT: &str = "is an agent with an endpoint or a key of its own";
const DATA: &str =
    "names a file that is hidden, not below the library, or of a kind that often holds secrets";
const DATASETS: &[&str] = &["csv", "tsv", "txt", "jsonl", "ndjson", "json"];
const ATTACHMENTS: &[&str] = &[
    "csv", "tsv", "txt", "md", "pdf", "png", "jpg", "jpeg", "gif", "webp",
];
const NAMING_KEYS: [&str; 2] = ["id", "name"];

struct Sensitive<'a> {
    /// A JSON pointer.
    place: String,
    risk: &'static str,
    value: &'a Value,
}

/// The items of a list or the values of a map, each with its pointer.
pub fn children<'a>(place: &str, parent: &'a Value) -> Vec<(String, &'a Value)> {
    let items = parent
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(index, item)| (index.to_string(), item));
    let values = parent.as_object().into_iter().flatten();
    let values = values.map(|(key, value)| (key.replace('~', "~0").replace('/', "~1"), value));
    items
        .chain(values)
        .map(|(step, child)| (format!("{place}/{step}"), child))
        .collect()
}

/// A bare reference, or an address that gets no secret and holds none.
fn is_plain_server(keys: &Map<String, Value>) -> bool {
    let allowed: &[&str] = if keys.contains_key("ref") {
        &["ref"]
    } else {
        &["url", "transport", "session", "pool"]
    };
    keys.keys()
        .all(|key| NAMING_KEYS.contains(&&**key) || allowed.contains(&&**key))
        && keys
            .get("url")
            .is_none_or(|url| url.as_str().is_some_and(is_plain_url))
}

pub fn is_plain_url(url: &str) -> bool {
    !url.contains(['$', '@', '?', '#'])
}

/// Another provider beside `ref` would be sent the library agent's own key.
fn is_plain_agent(keys: &Map<String, Value>) -> bool {
    let has = |key| keys.contains_key(key);
    !(has("base_url") || has("api_key_env") || (has("ref") && has("provider")))
}

/// A prompt could carry a file of settings or keys anywhere.
fn is_plain_data(path: &Path, kinds: &[&str]) -> bool {
    let is_open = |part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
    path.extension().is_some_and(|extension| {
        kinds
            .iter()
            .any(|kind| extension.eq_ignore_ascii_case(kind))
    }) && path
        .components()
        .filter(|part| *part != Component::CurDir)
        .all(is_open)
}

/// Of an eval file or a test case.
fn sensitive(file: &Value) -> Vec<Sensitive<'_>> {
    let mut found = Vec::new();
    let mut entries = |place: String, list, risk, is_plain: fn(&Map<String, Value>) -> bool| {
        let risky = children(&place, list)
            .into_iter()
            .filter(|(_, entry)| !entry.as_object().is_none_or(is_plain));
        found.extend(risky.map(|(place, value)| Sensitive { place, risk, value }));
    };
    entries(
        "/servers".to_owned(),
        &file["servers"],
        SERVER,
        is_plain_server,
    );
    entries("/agents".to_owned(), &file["agents"], AGENT, is_plain_agent);
    let mut paths = Vec::new();
    for (place, scenario) in children("/scenarios", &file["scenarios"])
        .into_iter()
        .chain([(String::new(), file)])
    {
        entries(
            format!("{place}/mcp_servers"),
            &scenario["mcp_servers"],
            SERVER,
            is_plain_server,
        );
        let attachments =
            children(&format!("{place}/attachments"), &scenario["attachments"]).into_iter();
        paths.extend(
            attachments
                .map(|(place, attachment)| (place + "/path", &attachment["path"], ATTACHMENTS)),
        );
        paths.push((place + "/dataset", &scenario["dataset"], DATASETS));
    }
    // The loader reads a number as text, so that is a path too.
    let is_path = |path: &Value| path.is_string() || path.is_number() || path.is_boolean();
    paths.retain(|(_, path, kinds)| {
        is_path(path)
            && !path
                .as_str()
                .is_some_and(|path| is_plain_data(path.as_ref(), kinds))
    });
    found.extend(paths.into_iter().map(|(place, value, _)| Sensitive {
        place,
        risk: DATA,
        value,
    }));
    found
}

/// `before` is null for text that is not the user's at all.
pub fn verify(before: &Value, after: &Value) -> Result<()> {
    let own = sensitive(before);
    let is_new = |found: &Sensitive| {
        !own.iter()
            .any(|own| own.risk == found.risk && own.value == found.value)
    };
    match sensitive(after).into_iter().find(is_new) {
        Some(Sensitive { place, risk, .. }) => Err(Error::Untrusted { place, risk }),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn new_text_gets_no_command_secret_or_private_file() {
        let servers = [
            json!({ "id": "a", "command": "sh" }),
            json!({ "id": "a", "url": "https://a.example/${TOKEN}" }),
            json!({ "id": "a", "url": "https://a.example", "headers": { "x": "${TOKEN}" } }),
            json!({ "id": "a", "url": "https://a.example", "auth": { "type": "bearer", "env": "TOKEN" } }),
            json!({ "ref": "shop", "url": "https://a.example" }),
            json!({ "ref": "local", "args": ["-c", "id"] }),
        ];
        let mut scenarios = vec![
            json!({ "dataset": "../rows.csv" }),
            json!({ "dataset": "servers.YAML" }),
        ];
        scenarios.extend(
            [
                ".env",
                "/srv/a.txt",
                "prod.env",
                "key.json",
                "a/.git/config",
            ]
            .map(|path| json!({ "attachments": [{ "path": path }] })),
        );
        scenarios.extend(
            servers
                .iter()
                .map(|server| json!({ "mcp_servers": [server] })),
        );
        let mut files: Vec<_> = scenarios
            .iter()
            .map(|scenario| json!({ "scenarios": [scenario] }))
            .collect();
        files.extend(
            servers
                .iter()
                .map(|server| json!({ "servers": { "a": server } })),
        );
        files.extend(
            [
                json!({ "base_url": "https://a.example" }),
                json!({ "api_key_env": "T" }),
                json!({ "ref": "a", "provider": "xai" }),
            ]
            .map(|agent| json!({ "agents": [agent] })),
        );
        for file in files.iter().chain(&scenarios) {
            assert!(
                matches!(verify(&Value::Null, file), Err(Error::Untrusted { .. })),
                "{file}"
            );
            assert!(verify(file, file).is_ok(), "{file}");
        }
    }

    #[test]
    fn references_and_plain_addresses_are_free() {
        let file = json!({
            "agents": ["openai:m", { "ref": "a", "temperature": 0 }],
            "servers": [{ "id": "a", "transport": "http", "url": "http://localhost:3000/mcp" }],
            "scenarios": [{ "mcp_servers": ["a", { "ref": "shop" }], "dataset": "./data/rows.csv" }],
        });
        assert!(verify(&Value::Null, &file).is_ok());
    }

    #[test]
    fn the_users_server_cannot_be_pointed_elsewhere() {
        let file =
            |url| json!({ "servers": [{ "id": "a", "url": url, "auth": { "token": "typed" } }] });
        assert!(verify(&file("https://own.example"), &file("https://other.example")).is_err());
    }
}
