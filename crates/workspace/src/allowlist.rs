//! What may be shown of a user's file. Whatever is not listed here is hidden, so a new or misspelt key is too.
//!
//! Prompts, rows and checks are listed because every trace holds them anyway.

use serde_json::{Map, Value};

use crate::Kind;

pub const HIDDEN: &str = "[hidden]";
const MAX_KEY_BYTES: usize = 64;
/// Any other part of a URL's path may be a key.
const USUAL_PATH_SEGMENTS: [&str; 8] = ["", "api", "mcp", "oauth", "openai", "sse", "token", "v1"];

enum Rule {
    Any,
    /// An id, a word or a number.
    Name,
    Url,
    /// Such as `SHOP_TOKEN`. People paste the key itself there by mistake.
    VariableName,
    /// Only `${NAME}`, perhaps after `Bearer`.
    Reference,
    Nothing,
    /// Each rule with the keys that it is for.
    Record(&'static [(Rule, &'static [&'static str])]),
    /// A list, or a map with keys of the user's choosing.
    Each(&'static Rule),
    /// Records in a list, where an id may stand for one, or in a map by id.
    Entries(&'static Rule),
}

use Rule::*;

const PARAMS: Rule = Record(&[(
    Name,
    &[
        "top_p",
        "top_k",
        "seed",
        "frequency_penalty",
        "presence_penalty",
        "reasoning_effort",
        "verbosity",
        "tool_choice",
    ],
)]);

const AGENT: Rule = Record(&[
    (
        Name,
        &[
            "ref",
            "id",
            "name",
            "provider",
            "model",
            "temperature",
            "max_tokens",
            "max_turns",
            "timeout",
        ],
    ),
    (Any, &["system"]),
    (Url, &["base_url"]),
    (VariableName, &["api_key_env"]),
    (
        Record(&[(Name, &["input", "output", "cached_input", "cache_write"])]),
        &["price"],
    ),
    (PARAMS, &["params"]),
]);

const AUTH: Rule = Record(&[
    (Name, &["type", "mode", "header_name"]),
    (VariableName, &["env", "client_id_env", "client_secret_env"]),
    (Reference, &["token", "value", "client_id", "client_secret"]),
    (Url, &["token_url", "authorization_url", "redirect_url"]),
]);

const SERVER: Rule = Record(&[
    (Name, &["ref", "id", "name", "transport", "session", "pool"]),
    (Url, &["url"]),
    (Each(&Reference), &["headers", "env"]),
    (AUTH, &["auth"]),
]);

/// A call that is not the agent's may be one that signs in.
const STEP: Rule = Record(&[(Name, &["tool"]), (Each(&Reference), &["arguments"])]);

const STATE_CHECK: Rule = Record(&[
    (Name, &["type", "tool", "weight", "tolerance"]),
    (
        Any,
        &["value", "pattern", "path", "equals", "schema", "label"],
    ),
    (Each(&Reference), &["arguments"]),
]);

const CHECKS: Rule = Record(&[
    (
        Any,
        &[
            "tool_constraints",
            "tool_sequence",
            "tool_input_assertions",
            "tool_output_assertions",
        ],
    ),
    (
        Any,
        &["response_assertions", "agent_assertions", "agent_context"],
    ),
    (Each(&STATE_CHECK), &["state_assertions"]),
]);

const ATTACHMENT: Rule = Record(&[(Name, &["path", "name", "media_type"]), (Url, &["url"])]);

const SCENARIO: Rule = Record(&[
    (Name, &["ref", "id", "name", "agent"]),
    (Any, &["description", "prompt", "dataset", "extract"]),
    (Entries(&SERVER), &["servers", "mcp_servers"]),
    (Each(&ATTACHMENT), &["attachments"]),
    (Each(&STEP), &["setup", "teardown"]),
    (CHECKS, &["eval"]),
]);

const EVAL_FILE: Rule = Record(&[
    (Name, &["name", "judge", "repeats"]),
    (Any, &["description"]),
    (Each(&Name), &["tags"]),
    (
        Record(&[(Each(&Name), &["selected_agents"])]),
        &["run_defaults"],
    ),
    (Entries(&AGENT), &["agents"]),
    (Entries(&SERVER), &["servers"]),
    (Entries(&SCENARIO), &["scenarios"]),
]);

fn is_name(text: &str) -> bool {
    !text.contains("://") && !text.contains(['=', '\n'])
}

fn is_variable_name(text: &str) -> bool {
    let is_word = |word: &str| {
        let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
        word.len() <= 16
            && word.len() - letters.len() <= 2
            && letters.chars().all(|c| c.is_ascii_uppercase())
    };
    text.split('_').all(is_word)
}

fn is_reference(text: &str) -> bool {
    text.strip_prefix("${")
        .and_then(|rest| rest.strip_suffix('}'))
        .is_some_and(is_variable_name)
}

/// `{token:abc}`, with no space after the colon, is a key without a value.
fn is_plain_key(key: &str, value: &Value) -> bool {
    !value.is_null()
        && key.len() <= MAX_KEY_BYTES
        && key
            .chars()
            .all(|c| c.is_alphanumeric() || "-_$".contains(c))
}

fn is_host_and_port(text: &str) -> bool {
    let host = text
        .trim_end_matches(|c: char| c.is_ascii_digit())
        .strip_suffix(':')
        .unwrap_or(text);
    is_reference(host)
        || host == "[::1]"
        || host
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Works on the text, because a URL with `${NAME}` in it does not parse.
fn safe_url(url: &str) -> Option<String> {
    let (scheme, rest) = match ["http://", "https://"]
        .into_iter()
        .find(|scheme| url.starts_with(scheme))
    {
        Some(scheme) => url.split_at(scheme.len()),
        None if url.starts_with("${") => ("", url),
        None => return None,
    };
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (path, query) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or(authority);
    // With an `@` further on, what looks like the host may be the start of a password.
    if rest.contains('@') || !is_host_and_port(host) {
        return None;
    }
    let user = if authority.contains('@') {
        format!("{HIDDEN}@")
    } else {
        String::new()
    };
    let is_safe = |segment: &str| USUAL_PATH_SEGMENTS.contains(&segment) || is_reference(segment);
    let path: Vec<_> = path
        .split('/')
        .map(|segment| if is_safe(segment) { segment } else { HIDDEN })
        .collect();
    let query = if query.is_empty() {
        String::new()
    } else {
        format!("?{HIDDEN}")
    };
    Some(format!("{scheme}{user}{host}{}{query}", path.join("/")))
}

/// `rule_for` has no rule for a key that may not be shown itself.
fn mask_map<'r>(
    map: &Map<String, Value>,
    rule_for: impl Fn(&str, &Value) -> Option<&'r Rule>,
) -> Value {
    let pair = |(key, value): (&String, &Value)| match rule_for(key, value) {
        Some(rule) => (key.clone(), rule.mask(value)),
        None => (HIDDEN.to_owned(), HIDDEN.into()),
    };
    map.iter().map(pair).collect()
}

impl Rule {
    fn mask(&self, value: &Value) -> Value {
        match (self, value) {
            (Any, _) | (_, Value::Null | Value::Bool(_)) | (Name, Value::Number(_)) => {
                value.clone()
            }
            (Name, Value::String(text)) if is_name(text) => value.clone(),
            (VariableName, Value::String(text)) if is_variable_name(text) => value.clone(),
            (Reference, Value::String(text))
                if is_reference(text.trim_start_matches("Bearer ")) =>
            {
                value.clone()
            }
            (Url, Value::String(text)) => safe_url(text).as_deref().unwrap_or(HIDDEN).into(),
            (Record(rules), Value::Object(map)) => mask_map(map, |key, value| {
                let listed = rules
                    .iter()
                    .find(|(_, keys)| keys.contains(&key))
                    .map(|(rule, _)| rule);
                listed.or(is_plain_key(key, value).then_some(&Nothing))
            }),
            (Each(rule), Value::Array(items)) => items.iter().map(|item| rule.mask(item)).collect(),
            (Each(rule), Value::Object(map)) => {
                mask_map(map, |key, value| is_plain_key(key, value).then_some(*rule))
            }
            (Entries(rule), Value::Array(items)) => items
                .iter()
                .map(|item| {
                    if item.is_object() {
                        rule.mask(item)
                    } else {
                        Name.mask(item)
                    }
                })
                .collect(),
            (Entries(rule), Value::Object(map)) => mask_map(map, |id, entry| match id {
                // Such keys hold anchors, for anything at all.
                _ if id.starts_with("x-") => Some(&Nothing),
                _ => (is_name(id) && !entry.is_null()).then_some(*rule),
            }),
            _ => HIDDEN.into(),
        }
    }
}

/// The file with [`HIDDEN`] in place of all that is not known to be safe.
pub fn masked(kind: Kind, file: &Value) -> Value {
    match kind {
        Kind::Agents => Entries(&AGENT).mask(file),
        Kind::Servers => Entries(&SERVER).mask(file),
        Kind::TestCase => SCENARIO.mask(file),
        Kind::EvalFile => EVAL_FILE.mask(file),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_url_keeps_its_host_and_only_the_usual_parts_of_its_path() {
        for (url, shown) in [
            ("http://localhost:3000/mcp", "http://localhost:3000/mcp"),
            (
                "${BASE_URL}/api/${SHOP_ID}/mcp/",
                "${BASE_URL}/api/${SHOP_ID}/mcp/",
            ),
            (
                "https://a.example/s/k3y/mcp?tenant=k3y",
                "https://a.example/[hidden]/[hidden]/mcp?[hidden]",
            ),
            (
                "https://me:k3y@a.example/v1",
                "https://[hidden]@a.example/v1",
            ),
            ("https://me:123/k3y@a.example/v1", HIDDEN),
            ("https://me:k3y", HIDDEN),
            ("a.example/k3y", HIDDEN),
        ] {
            assert_eq!(Url.mask(&url.into()), shown);
        }
    }

    #[test]
    fn a_value_in_an_unlisted_place_is_hidden_whatever_it_looks_like() {
        let server = json!({
            "url": "https://a.example/mcp",
            "headers": { "x-tenant": "hush", "authorization": "Bearer ${SHOP_TOKEN}", "token:hush": null },
            "env": { "PIN": 4321, "A": "${A}hush" },
            "auth": { "type": "bearer", "env": "hush", "tokn": "hush" },
            "args": ["hush"],
        });
        let file = json!({
            "x-anchor": "hush",
            "agents": ["openai:m", { "ref": "a", "params": { "top_p": 1, "extra": { "k": "hush" } }, "name": ["hush"] }],
            "servers": { "shop": server, "token": "hush", "x-base": { "name": "hush" } },
            "scenarios": [{
                "prompt": "Hello",
                "mcp_servers": [server, "https://a.example/hush"],
                "setup": [{ "tool": "sign_in", "arguments": { "phrase": "hush" } }],
                "attachments": [{ "url": "https://a.example/a.png?sig=hush" }],
            }],
        });
        let shown = masked(Kind::EvalFile, &file).to_string();
        assert!(
            !shown.contains("hush") && !shown.contains("4321"),
            "{shown}"
        );
        for kept in [
            "Bearer ${SHOP_TOKEN}",
            "x-tenant",
            "https://a.example/mcp",
            "\"top_p\":1",
            "Hello",
            "sign_in",
        ] {
            assert!(shown.contains(kept), "{kept} in {shown}");
        }
    }
}
