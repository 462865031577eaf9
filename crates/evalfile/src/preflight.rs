//! Checking a run against its servers' tools, before anything is paid for.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use evalfarm_checks::{Rule, names_tool};
use evalfarm_model::catalogue::Catalogue;
use evalfarm_model::template;
use evalfarm_model::text::excerpt;
use evalfarm_model::worker_request::{Inspect, Inspection};
use serde_json::json;

use crate::load::{nearest, suggest};
use crate::spec::{Scenario, Spec};

const MAX_LISTED: usize = 20;
const MAX_CHARS: usize = 1500;

#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    /// These stop the run.
    pub faults: Vec<String>,
    /// Why servers were not reached, and so not checked.
    pub unreached: Vec<String>,
    pub notices: Vec<String>,
}

impl Spec {
    pub fn inspection(&self, patience: Duration) -> Inspect {
        let distinct: BTreeSet<_> = self
            .scenarios
            .iter()
            .map(|scenario| (scenario.pinned_agent, &scenario.servers))
            .collect();
        let uses = distinct
            .into_iter()
            .filter(|(_, servers)| !servers.is_empty())
            .flat_map(|(pinned, servers)| {
                pinned
                    .map_or(0..self.agents.len(), |agent| agent..agent + 1)
                    .map(|agent| (agent, servers.clone()))
            });
        Inspect {
            servers: self.servers.clone(),
            agents: self.agents.clone(),
            uses: uses.collect(),
            patience,
        }
    }

    pub fn findings(&self, inspection: &Inspection) -> Findings {
        let (mut faults, mut notices) = (Vec::new(), Vec::new());
        let (mut seen_sets, mut seen_names) = (HashSet::new(), HashSet::new());
        for scenario in &self.scenarios {
            let reached = scenario
                .servers
                .iter()
                .map(|&server| inspection.catalogues.get(server)?.as_ref().ok());
            let Some(catalogues) = reached.collect::<Option<Vec<_>>>() else {
                continue;
            };
            if seen_sets.insert(&scenario.servers) {
                notices.extend(collisions(&catalogues));
            }
            let offered = self.offered_to(scenario, &catalogues);
            for named in scenario.tools_named() {
                if faults.len() <= MAX_LISTED
                    && seen_names.insert((&scenario.servers, named.name, named.is_step))
                {
                    faults.extend(misnaming(scenario, &named, &offered, &catalogues));
                }
            }
        }
        let unreached = inspection
            .catalogues
            .iter()
            .filter_map(|listed| listed.as_ref().err());
        Findings {
            faults: listed(faults.iter().chain(&inspection.faults)),
            unreached: listed(unreached.map(|error| &error.message)),
            notices: listed(notices.iter().chain(&inspection.notices)),
        }
    }

    /// The tools that its servers list, and those that they are said to add later.
    fn offered_to<'a>(
        &'a self,
        scenario: &Scenario,
        catalogues: &[&'a Catalogue],
    ) -> BTreeSet<(&'a str, &'a str)> {
        let servers = scenario.servers.iter().map(|&server| &self.servers[server]);
        let later =
            servers.flat_map(|server| server.later_tools.iter().map(|tool| (&*server.id, &**tool)));
        offered(catalogues).chain(later).collect()
    }
}

/// A tool as a check, a step or a row names it.
struct Named<'a> {
    name: &'a str,
    /// The scenario itself calls it.
    is_step: bool,
    row: Option<&'a str>,
}

impl Scenario {
    fn tools_named(&self) -> impl Iterator<Item = Named<'_>> {
        let of_checks = self.checks.list.iter().flat_map(|check| match &check.rule {
            Rule::Tools(rule) => rule.tools().into_iter().map(|tool| (tool, false)).collect(),
            Rule::State { call, .. } => vec![(&call.tool, true)],
            _ => Vec::new(),
        });
        let of_steps = self
            .setup
            .iter()
            .chain(&self.teardown)
            .map(|step| (&step.tool, true));
        let written = of_checks.chain(of_steps).map(|(name, is_step)| Named {
            name,
            is_step,
            row: None,
        });
        let of_rows = self.row_tools.iter().map(|tool| Named {
            name: &tool.name,
            is_step: tool.is_step,
            row: Some(&tool.row),
        });
        written
            .filter(|named| {
                !named.name.is_empty() && template::placeholders(named.name).next().is_none()
            })
            .chain(of_rows)
    }
}

/// Each as its server's id and its own name.
fn offered<'a>(catalogues: &[&'a Catalogue]) -> impl Iterator<Item = (&'a str, &'a str)> {
    catalogues.iter().flat_map(|catalogue| {
        catalogue
            .tools
            .iter()
            .map(|tool| (&*catalogue.server, &*tool.name))
    })
}

fn misnaming(
    scenario: &Scenario,
    named: &Named,
    offered: &BTreeSet<(&str, &str)>,
    catalogues: &[&Catalogue],
) -> Option<String> {
    let name = named.name;
    let ids = &scenario.checks.servers;
    let mut meant = offered
        .iter()
        .filter(|(server, tool)| names_tool(name, Some(server), tool, ids));
    let problem = match (meant.next(), meant.next()) {
        (None, _) => why_not_offered(name, ids, offered, catalogues),
        (Some((server, tool)), Some(_)) if named.is_step => {
            format!("which is more than one tool: write `{server}:{tool}`")
        }
        _ => name
            .split('|')
            .find_map(|alternative| unknown_server(alternative.trim(), ids, offered))?,
    };
    let place = named
        .row
        .map(|row| format!(" on {row}"))
        .unwrap_or_default();
    Some(format!(
        "Scenario `{}` names the tool `{name}`{place}, {problem}",
        scenario.id
    ))
}

fn why_not_offered(
    name: &str,
    ids: &[String],
    offered: &BTreeSet<(&str, &str)>,
    catalogues: &[&Catalogue],
) -> String {
    for catalogue in catalogues {
        let mut left_out = catalogue.left_out.iter();
        if let Some(tool) =
            left_out.find(|tool| names_tool(name, Some(&catalogue.server), &tool.name, ids))
        {
            return format!("which is left out because {}", tool.reason);
        }
    }
    let parts: Vec<_> = name
        .split([',', ';', ' ', '\n'])
        .filter(|part| !part.is_empty())
        .collect();
    if parts.len() > 1 && offered.iter().any(|(_, tool)| parts.contains(tool)) {
        return format!(
            "which none of its servers offers: write several tools as a list, {}",
            json!(parts)
        );
    }
    let spelt = |(server, tool): &(&str, &str)| match name.contains(':') {
        true => format!("{server}:{tool}"),
        false => (*tool).to_owned(),
    };
    let known: Vec<_> = offered.iter().map(spelt).collect();
    let advice = suggest(
        name,
        known.iter().map(String::as_str),
        "give it a server that has the tool",
    );
    format!(
        "which none of its servers offers (one that appears only after a call belongs in `later_tools`): {advice}"
    )
}

/// A prefix that is no server's id is ignored, as MCPLab does. That is a fault where it could change a verdict.
fn unknown_server(name: &str, ids: &[String], offered: &BTreeSet<(&str, &str)>) -> Option<String> {
    let prefix_of = |tool: &str| name.strip_suffix(tool)?.strip_suffix(':');
    let prefix = offered.iter().find_map(|(_, tool)| prefix_of(tool))?;
    if ids.iter().any(|id| id == prefix) || offered.iter().any(|(_, tool)| *tool == name) {
        return None;
    }
    let owners: Vec<_> = offered
        .iter()
        .filter(|(_, tool)| prefix_of(tool).is_some())
        .map(|(id, _)| *id)
        .collect();
    let means_other_server =
        nearest(prefix, ids.iter().map(String::as_str)).is_some_and(|id| !owners.contains(&id));
    let advice = || suggest(prefix, ids.iter().map(String::as_str), "");
    (owners.len() > 1 || means_other_server)
        .then(|| format!("but it has no server `{prefix}`: {}", advice()))
}

fn collisions(catalogues: &[&Catalogue]) -> Vec<String> {
    let mut owners = BTreeMap::<_, Vec<_>>::new();
    offered(catalogues).for_each(|(server, tool)| owners.entry(tool).or_default().push(server));
    let shared = owners.into_iter().filter(|(_, servers)| servers.len() > 1);
    let notice = |(tool, servers): (_, Vec<_>)| {
        format!(
            "`{tool}` is offered by {}. The model sees each under its server's id, and a check can say `{}:{tool}`",
            servers.join(" and "),
            servers[0]
        )
    };
    shared.map(notice).collect()
}

/// Each once, printable, and not too many to store with the run.
fn listed<'a>(lines: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut seen = HashSet::new();
    let mut lines = lines.filter(|line| seen.insert(*line));
    let mut kept: Vec<_> = lines
        .by_ref()
        .take(MAX_LISTED)
        .map(|line| excerpt(line, MAX_CHARS))
        .collect();
    kept.extend(lines.next().map(|_| "There are more of these".to_owned()));
    kept
}

#[cfg(test)]
mod tests {
    use evalfarm_model::catalogue::ToolInfo;
    use evalfarm_model::result::{ErrorKind, ErrorSource, JobError};
    use serde_json::{Value, json};

    use super::*;
    use crate::load::{Discard, Options, load};

    /// Server `a` has `find_order` and `sql`, `b` has `sql`, and `down` does not answer.
    fn findings(mut scenario: Value, servers: &[&str]) -> Findings {
        (scenario["id"], scenario["prompt"], scenario["servers"]) =
            (json!("s"), json!("p"), json!(servers));
        let url = json!({"url": "http://localhost/", "later_tools": ["refund"]});
        let file = json!({"agents": ["openai:m"], "servers": {"a": url, "b": url, "down": url}, "scenarios": [scenario]});
        let files =
            crate::files::Memory([("/e.yaml".into(), file.to_string().into_bytes())].into());
        let spec = load(
            &files,
            "/e.yaml".as_ref(),
            &Options::default(),
            &mut Discard,
        )
        .ok()
        .unwrap()
        .spec;
        let catalogue = |id: &&str| {
            let names = match *id {
                "a" => &["find_order", "sql"][..],
                "b" => &["sql"],
                _ => {
                    return Err(JobError::new(
                        ErrorSource::Server,
                        ErrorKind::Unreachable,
                        "no answer",
                    ));
                }
            };
            let tools = names
                .iter()
                .map(|&name| ToolInfo {
                    name: name.into(),
                    ..ToolInfo::default()
                })
                .collect();
            Ok(Catalogue {
                server: id.to_string(),
                tools,
                ..Catalogue::default()
            })
        };
        spec.findings(&Inspection {
            catalogues: servers.iter().map(catalogue).collect(),
            ..Inspection::default()
        })
    }

    fn requiring(tools: &[&str]) -> Value {
        json!({"eval": {"tool_constraints": {"required_tools": tools}}})
    }

    #[test]
    fn a_name_must_mean_a_tool_of_the_scenarios_servers() {
        let found = findings(
            requiring(&["sql", "b:sql", "gone|find_order", "Other:find_order"]),
            &["a", "b"],
        );
        assert_eq!((found.faults.len(), found.notices.len()), (0, 1));
        let faults = findings(requiring(&["find_orders", "b:find_order"]), &["a", "b"]).faults;
        assert!(
            faults[0].ends_with("`find_order`?") && faults[1].ends_with("`a:find_order`?"),
            "{faults:?}"
        );
        assert_eq!(findings(requiring(&["sql"]), &[]).faults.len(), 1);
        let faults = findings(json!({"setup": [{"tool": "sql"}]}), &["a", "b"]).faults;
        assert!(faults[0].ends_with("write `a:sql`"));
    }

    #[test]
    fn a_tool_may_be_said_to_come_later() {
        assert_eq!(
            findings(requiring(&["refund", "a:refund"]), &["a"]).faults,
            [""; 0]
        );
    }

    #[test]
    fn an_unknown_server_is_a_fault_where_it_could_matter() {
        let faults = findings(
            requiring(&["aa:sql", "B:find_order", "A:find_order"]),
            &["a", "b"],
        )
        .faults;
        assert_eq!(faults.len(), 2, "{faults:?}");
        assert!(
            faults[0].contains("no server `aa`") && faults[1].ends_with("did you mean `b`?"),
            "{faults:?}"
        );
    }

    #[test]
    fn names_from_rows_are_checked_too() {
        let rows = json!([{"tools": ["sql", "find_ordr"]}, {"tools": "sql;find_order"}, {"tools": ""}, {"tools": "sql"}]);
        let scenario = json!({"dataset": rows, "eval": {"tool_constraints": {"forbidden_tools": "{{tools}}"}}});
        let faults = findings(scenario, &["a"]).faults;
        assert_eq!(faults.len(), 2, "{faults:?}");
        assert!(
            faults[0].contains("`find_ordr` on line 1 of e.yaml")
                && faults[0].ends_with("`find_order`?")
        );
        assert!(
            faults[1].ends_with(r#"as a list, ["sql","find_order"]"#),
            "{faults:?}"
        );
    }

    #[test]
    fn a_server_that_was_not_reached_may_have_any_tool() {
        let found = findings(requiring(&["anything"]), &["a", "down"]);
        assert_eq!(
            found,
            Findings {
                unreached: vec!["no answer".into()],
                ..Findings::default()
            }
        );
    }
}
