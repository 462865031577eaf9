use evalfarm_evalfile::load::json_schema;
use proptest::prelude::*;
use serde_json::json;

use crate::{Project, seeded};

const FAULTY: &str = "\
agents:
  - {id: fast, provider: antropic, model: m, temperature: 3}
servers:
  shop: {url: 'http://127.0.0.1:1/mcp'}
scenarios:
  - id: total
    servers: [shpo]
    promt: What is the total?
    eval:
      response_asertions:
        - {type: regex, pattern: '(a'}
        - {type: contains, value: a, value: b}
";

#[test]
fn every_fault_is_reported_at_once_with_its_place_and_a_suggestion() {
    let problems = Project::new(FAULTY).try_load().err().unwrap().0;
    let found: Vec<_> = problems
        .iter()
        .map(|p| {
            (
                p.line.unwrap(),
                p.column.unwrap(),
                p.help.as_deref().unwrap(),
            )
        })
        .collect();
    assert_eq!(
        found,
        [
            (2, 26, "did you mean `anthropic`?"),
            (2, 59, "write it like 0.5"),
            (7, 15, "did you mean `shop`?"),
            (8, 5, "did you mean `prompt`?"),
            (10, 7, "did you mean `response_assertions`?"),
            (
                11,
                34,
                "the syntax is JavaScript's; put \\ before ( [ * + or ? to mean the character itself"
            ),
            (12, 38, "keep one of the two"),
        ]
    );
    assert_eq!(
        problems[3].to_string(),
        "/p/evals/shop/orders.yaml:8:5: unknown key `promt`\n  help: did you mean `prompt`?"
    );
}

#[test]
fn a_long_list_is_capped() {
    let scenarios: String = (0..80).map(|n| format!("- id: s{n}\n")).collect();
    let problems = Project::new(&format!("agents: [local:m]\nscenarios:\n{scenarios}"))
        .try_load()
        .err()
        .unwrap()
        .0;
    assert_eq!(
        (problems.len(), &*problems[50].message),
        (51, "and 30 more")
    );
}

#[test]
fn checks_that_would_decide_nothing_are_refused() {
    for (check, expected) in [
        ("contains", "needs `value`"),
        ("contains, value: ''", "is empty"),
        ("contains, value: a, tool: find", "`tool` does not apply"),
        ("jsonpath, path: a, value: 1", "`value` does not apply"),
        ("jsonpath, path: '$.a['", "not a valid JSONPath"),
        (
            "contains, value: a, case_sensitive: yes",
            "expected true or false",
        ),
        (
            "json_schema, schema: {type: objekt}",
            "not a valid JSON Schema",
        ),
        (
            "json_schema, schema: {$ref: 'file:///p/schema.json'}",
            "not a valid JSON Schema",
        ),
        ("contains, value: {{name}}", "starts with {{ in quotes"),
    ] {
        Project::scenario(&format!(
            "prompt: p, eval: {{response_assertions: [{{type: {check}}}]}}"
        ))
        .fails_with(expected);
    }
}

#[test]
fn files_that_cannot_run_say_why() {
    for (text, expected) in [
        ("", "expected an eval file, found nothing"),
        (
            "agents: [local:m]\nscenarios: []",
            "there is no scenario to run",
        ),
        (
            "scenarios: [{id: s, prompt: p}]",
            "there is no agent to run",
        ),
        ("servers: [{}]", "a server needs `id`"),
        ("id: s\nprompt: p", "this is one test case"),
        (
            "name: a\n---\nname: b",
            "orders.yaml:3:1: a second YAML document",
        ),
        ("name: a\nagents: [", "this is not valid YAML"),
        (
            "scenarios:\n- {id: s, prompt: p}\n- {id: s, prompt: q}",
            "3:3: the scenario id `s` is already used on line 2",
        ),
        (
            "agents: [{provider: local, model: m}]\nscenarios: []",
            "an agent needs `id`",
        ),
    ] {
        Project::new(text).fails_with(expected);
    }
}

#[test]
fn anchors_merges_and_windows_files_load() {
    let text = "\u{FEFF}x-base: &base {provider: local, model: m, max_turns: 5, timeout: 1.5}\r\nagents:\r\n  a: *base\r\n  \
                b: {max_turns: 9, <<: *base, timeout: 5m, params: {top_p: .5, stop: [no, '1']}}\r\n\
                scenarios:\r\n  - id: 007\r\n    prompt: |\r\n      one\r\n      two\r\n";
    let spec = Project::new(text).load().0.spec;
    let agents: Vec<_> = spec
        .agents
        .iter()
        .map(|agent| (&*agent.id, agent.max_turns, agent.timeout_ms))
        .collect();
    assert_eq!(agents, [("a", 5, 1500), ("b", 9, 300_000)]);
    assert_eq!(
        json!(spec.agents[1].params),
        json!({"top_p": 0.5, "stop": ["no", "1"]})
    );
    assert_eq!(
        (&*spec.scenarios[0].id, &*spec.scenarios[0].prompt),
        ("007", "one\ntwo\n")
    );
}

#[test]
fn json_with_tabs_and_escapes_is_an_eval_file() {
    let text = "{\n\t\"agents\":[\"local:m\"],\n\t\"scenarios\":[{\"id\":\"s\",\"prompt\":\"\\ud83d\\ude00\\/\"}]\n}";
    assert_eq!(Project::new(text).tasks()[0].prompt, "😀/");
}

#[test]
fn yaml_beyond_the_limits_is_refused() {
    let levels = |count, copies| -> String {
        (1..count)
            .map(|n| {
                format!(
                    "x-{n}: &a{n} [{}]\n",
                    format!("*a{},", n - 1).repeat(copies)
                )
            })
            .collect()
    };
    Project::new(&format!("x-0: &a0 a\n{}", levels(12, 9)))
        .fails_with("aliases add more than the limit");
    Project::new(&format!("x-0: &a0 a\n{}", levels(70, 1)))
        .fails_with("deeper than the limit of 64");
    Project::new(&format!("{}a", "- ".repeat(100))).fails_with("deeper than the limit of 64");
    Project::new("a: &a [*a]").fails_with("this alias is inside the value that it names");
    Project::new(&" ".repeat((64 << 20) + 1)).fails_with("over the limit of 64 MiB");
}

#[test]
fn the_schema_and_the_loader_agree() {
    let validator = jsonschema::validator_for(&json_schema()).unwrap();
    let valid = json!({
        "$schema": "evalfarm.schema.json",
        "agents": ["local:m", {"ref": "fast", "temperature": 0}, {"name": "n", "provider": "xai", "model": "m"}],
        "servers": {"shop": {"url": "http://127.0.0.1:1", "auth": {"type": "bearer", "env": "TOKEN"}}},
        "scenarios": [{
            "id": "s", "prompt": "{{q}}", "servers": ["shop"], "dataset": [{"q": 1}],
            "eval": {"tool_sequence": {"allow": [["a"]]}, "response_assertions": [{"type": "length-max", "value": 9}]},
        }],
    })
    .to_string();
    let verdicts = |text: &str| {
        let project = Project::new(text).file("agents.yaml", "fast: {provider: local, model: m}");
        (
            validator.is_valid(&serde_json::from_str(text).unwrap()),
            project.try_load().is_ok(),
        )
    };
    assert_eq!(verdicts(&valid), (true, true));
    for (right, wrong) in [
        ("response_assertions", "response_assertion"),
        ("temperature", "temprature"),
        ("length-max", "max-length"),
        (r#""provider":"xai","#, ""),
        ("TOKEN", "not a name"),
    ] {
        assert_eq!(
            verdicts(&valid.replace(right, wrong)),
            (false, false),
            "{wrong}"
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_file_always_gets_a_placed_message(
        start in 0..FAULTY.len() - 8,
        length in 0..8_usize,
        patch in "(<<: |&a |\\*a|ref: |null|[\\[\\]{},:\n\t '!?|é-]){0,4}",
    ) {
        let mut text = FAULTY.to_owned();
        text.replace_range(start..start + length, &patch);
        let problems = Project::new(&text).try_load().err().unwrap().0;
        prop_assert!(!problems.is_empty() && problems.iter().all(|problem| problem.line.is_some()), "{problems:?}");
    }
}
