//! What differs between the setups of two runs.

use std::collections::{BTreeMap, BTreeSet};

use evalfarm_model::catalogue::Catalogue;
use evalfarm_model::spec::{Agent, Part, Setting, Transport};
use evalfarm_model::text::excerpt;
use serde::Serialize;
use serde_json::{Value, json};

use crate::spec::Spec;

const SHOWN_CHARS: usize = 160;
/// Of what both texts begin with.
const LEAD_CHARS: usize = 60;

#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    /// `scenario`, `agent`, `judge`, `server` or `tool`.
    pub kind: &'static str,
    pub subject: String,
    /// The setting, or `added` or `removed`.
    pub field: String,
    pub before: String,
    pub after: String,
    /// False for what a server or a provider changed by itself.
    pub is_in_eval_file: bool,
}

impl Change {
    fn made_outside(self) -> Self {
        Self {
            is_in_eval_file: false,
            ..self
        }
    }
}

/// Each subject's settings, as a JSON object.
type Subjects = BTreeMap<String, Value>;

/// Long texts are shown from just before their first difference.
fn shown(before: &Value, after: &Value) -> [String; 2] {
    let texts = [before, after].map(|value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    });
    let same = texts[0]
        .chars()
        .zip(texts[1].chars())
        .take_while(|(before, after)| before == after)
        .count();
    let skipped = if same > SHOWN_CHARS / 2 {
        same - LEAD_CHARS
    } else {
        0
    };
    let lead = if skipped > 0 { "…" } else { "" };
    texts.map(|text| {
        lead.to_owned() + &excerpt(&text.chars().skip(skipped).collect::<String>(), SHOWN_CHARS)
    })
}

fn differences(kind: &'static str, [before, after]: [Subjects; 2]) -> Vec<Change> {
    let mut changes = Vec::new();
    for subject in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let mut note = |field: &str, [before, after]: [String; 2]| {
            let (subject, field) = (excerpt(subject, 200), field.to_owned());
            changes.push(Change {
                kind,
                subject,
                field,
                before,
                after,
                is_in_eval_file: true,
            });
        };
        match (before.get(subject), after.get(subject)) {
            (Some(old), Some(new)) => {
                let fields = [old, new]
                    .into_iter()
                    .filter_map(Value::as_object)
                    .flat_map(|fields| fields.keys());
                for field in fields
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .filter(|&field| old[field] != new[field])
                {
                    note(field, shown(&old[field], &new[field]));
                }
            }
            (old, _) => note(
                if old.is_some() { "removed" } else { "added" },
                Default::default(),
            ),
        }
    }
    changes
}

fn one(name: &str, settings: impl Serialize) -> Subjects {
    [(name.to_owned(), json!(settings))].into()
}

/// Secrets appear by name only.
fn written(setting: &Setting) -> String {
    let part = |part: &Part| match part {
        Part::Text(text) => text.clone(),
        Part::Variable(name) | Part::Literal(name) => format!("${{{name}}}"),
    };
    setting.0.iter().map(part).collect()
}

pub fn of_agents(before: &Agent, after: &Agent) -> Vec<Change> {
    let mut changes = differences("agent", [before, after].map(|agent| one(&after.id, agent)));
    changes.retain(|change| change.field != "id");
    changes
}

/// A name such as `latest`, or a deployment, can come to mean another model. Older runs did not record which answered.
pub fn of_answering_models(agent: &str, before: &str, after: &str) -> Vec<Change> {
    if before.is_empty() || after.is_empty() {
        return Vec::new();
    }
    let models = |names: &str| {
        one(
            agent,
            json!({ "model that answered": names.replace('\n', ", ") }),
        )
    };
    differences("agent", [before, after].map(models))
        .into_iter()
        .map(Change::made_outside)
        .collect()
}

/// Apart from their agents, which the caller pairs.
pub fn of_specs(before: &Spec, after: &Spec) -> Vec<Change> {
    let scenarios = |spec: &Spec| {
        let each = spec.scenarios.iter().map(|scenario| {
            let checks = &scenario.checks;
            let settings = json!({
                "prompt": scenario.prompt, "attachments": scenario.attachments, "servers": checks.servers, "checks": checks.list,
                "setup": scenario.setup, "teardown": scenario.teardown, "must_pass": scenario.must_pass,
            });
            (scenario.id.clone(), settings)
        });
        each.collect()
    };
    let servers = |spec: &Spec| {
        let each = spec.servers.iter().map(|server| {
            let mut settings = match &server.transport {
                Transport::Http { url, headers, oauth } => {
                    json!({ "url": written(url), "headers": headers, "oauth": oauth })
                }
                Transport::Stdio { command, args, env, .. } => {
                    json!({ "command": command, "args": args.iter().map(written).collect::<Vec<_>>(), "env": env })
                }
            };
            settings["instructions are given"] = (!server.withholds_instructions).into();
            (server.id.clone(), settings)
        });
        each.collect()
    };
    let judge = |spec: &Spec| {
        spec.judge
            .as_ref()
            .map(|judge| one("judge", judge))
            .unwrap_or_default()
    };
    let specs = [before, after];
    [
        ("server", specs.map(servers)),
        ("judge", specs.map(judge)),
        ("scenario", specs.map(scenarios)),
    ]
    .into_iter()
    .flat_map(|(kind, subjects)| differences(kind, subjects))
    .collect()
}

/// Of the servers that both runs have a catalogue for.
pub fn of_catalogues(before: &[Catalogue], after: &[Catalogue]) -> Vec<Change> {
    let identity = |catalogue: &Catalogue| {
        let Catalogue {
            server,
            name,
            version,
            protocol,
            ..
        } = catalogue;
        one(
            server,
            json!({ "name": name, "version": version, "protocol": protocol }),
        )
    };
    let tools = |catalogue: &Catalogue| {
        let each = catalogue.tools.iter();
        each.map(|tool| {
            (
                tool.name.clone(),
                json!({ "description": tool.description, "schema": tool.input_schema }),
            )
        })
        .collect()
    };
    // Older runs did not record them.
    let instructions = |pair: [&Catalogue; 2]| match pair
        .iter()
        .all(|catalogue| catalogue.instructions.is_some())
    {
        true => pair.map(|catalogue| {
            one(
                &catalogue.server,
                json!({ "instructions": catalogue.instructions }),
            )
        }),
        false => Default::default(),
    };
    let pairs = after
        .iter()
        .filter_map(|new| Some([before.iter().find(|old| old.server == new.server)?, new]));
    let of_pair = |pair: [&Catalogue; 2]| {
        [
            differences("tool", pair.map(tools)),
            differences("server", instructions(pair)),
            differences("server", pair.map(identity)),
        ]
    };
    pairs
        .flat_map(of_pair)
        .flatten()
        .map(Change::made_outside)
        .collect()
}

#[cfg(test)]
mod tests {
    use evalfarm_model::catalogue::ToolInfo;
    use evalfarm_model::spec::Provider;

    use super::*;
    use crate::spec::Scenario;

    fn named(changes: &[Change]) -> Vec<String> {
        changes
            .iter()
            .map(|change| format!("{} {} {}", change.kind, change.subject, change.field))
            .collect()
    }

    #[test]
    fn tools_and_versions_are_compared_but_not_the_order_of_a_schema() {
        let catalogue = |version: &str, tools: &[(&str, &str, Value)]| {
            let tools = tools
                .iter()
                .cloned()
                .map(|(name, description, input_schema)| ToolInfo {
                    name: name.into(),
                    description: description.into(),
                    input_schema,
                });
            let (server, name, protocol) = ("s".to_owned(), String::new(), String::new());
            [Catalogue {
                server,
                name,
                version: version.into(),
                protocol,
                tools: tools.collect(),
                ..Default::default()
            }]
        };
        let before = catalogue(
            "1",
            &[
                ("a", "old", json!({"x": 1, "y": 2})),
                ("b", "", json!({})),
                ("c", "", json!({})),
            ],
        );
        let after = catalogue(
            "2",
            &[
                ("a", "new", json!({"y": 2, "x": 1})),
                ("b", "", json!({"z": 1})),
            ],
        );
        let expected = [
            "tool a description",
            "tool b schema",
            "tool c removed",
            "server s version",
        ];
        assert_eq!(named(&of_catalogues(&before, &after)), expected);
        assert_eq!(of_catalogues(&[], &after), []);
    }

    #[test]
    fn a_long_prompt_is_shown_where_it_differs() {
        let spec = |ending| {
            let scenario = Scenario {
                id: "s".into(),
                prompt: "é ".repeat(900) + ending,
                ..Scenario::default()
            };
            Spec {
                scenarios: vec![scenario],
                ..Spec::default()
            }
        };
        let changes = of_specs(&spec("briefly"), &spec("at length"));
        assert_eq!(named(&changes), ["scenario s prompt"]);
        assert!(changes[0].before.ends_with("é briefly") && changes[0].after.starts_with('…'));
        let [old, new] = ["a", "b"].map(|model| Agent::new(Provider::Local, model));
        assert_eq!(named(&of_agents(&old, &new)), ["agent local:b model"]);
    }
}
