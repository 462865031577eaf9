//! What a placeholder can be, what it takes from a row, and where nothing would fill it.

use evalfarm_checks::Task;
use evalfarm_model::trace::Transcript;
use serde_json::{Value, json};

use crate::{Project, call, passes};

fn passes_with_calls(task: &Task, tools: &[&str]) -> bool {
    let calls: Vec<_> = tools.iter().map(|tool| call("s", tool, "{}", "")).collect();
    let transcript = Transcript {
        tool_calls: calls.iter().collect(),
        ..Transcript::default()
    };
    task.checks.grade(&transcript, None).unwrap().passed()
}

fn with_cell(cell: &str, eval: &str) -> Project {
    let table = format!("id,tools\na,\"{}\"\n", cell.replace('"', "\"\""));
    Project::scenario(&format!("prompt: p, dataset: d.csv, eval: {{{eval}}}")).file("d.csv", table)
}

#[test]
fn a_list_in_a_cell_is_a_list_of_tools() {
    let list = r#"["look", "drop"]"#;
    let table: &[(&str, &str, &[&str], &[&str])] = &[
        (
            list,
            "tool_constraints: {forbidden_tools: ['{{tools}}']}",
            &["find"],
            &["drop"],
        ),
        (
            list,
            "tool_constraints: {forbidden_tools: '{{tools}}'}",
            &["find"],
            &["look"],
        ),
        (
            "drop",
            "tool_constraints: {forbidden_tools: '{{tools}}'}",
            &["look"],
            &["drop"],
        ),
        (
            "[]",
            "tool_constraints: {forbidden_tools: ['{{tools}}', find]}",
            &["drop"],
            &["find"],
        ),
        (
            list,
            "tool_constraints: {required_tools: '{{tools}}'}",
            &["drop", "look"],
            &["look"],
        ),
        (
            list,
            "tool_sequence: '{{tools}}'",
            &["look", "find", "drop"],
            &["drop", "look"],
        ),
        (
            list,
            "tool_sequence: [find, '{{tools}}']",
            &["find", "look", "drop"],
            &["look", "drop"],
        ),
        (
            list,
            "tool_sequence: {allow: ['{{tools}}']}",
            &["look", "drop"],
            &["look", "find", "drop"],
        ),
        (
            r#"[["look"], []]"#,
            "tool_sequence: {allow: '{{tools}}'}",
            &[],
            &["look", "look"],
        ),
    ];
    for (cell, eval, passing, failing) in table {
        let task = with_cell(cell, eval).tasks().remove(0);
        assert!(passes_with_calls(&task, passing), "{eval} with {cell}");
        assert!(!passes_with_calls(&task, failing), "{eval} with {cell}");
    }
}

#[test]
fn a_list_in_a_cell_is_a_list_of_texts() {
    let task = |kind| {
        let eval = format!("response_assertions: [{{type: {kind}, value: '{{{{tools}}}}'}}]");
        with_cell(r#"["red", "blue"]"#, &eval).tasks().remove(0)
    };
    assert!(
        passes(&task("contains").checks, "blue and red")
            && !passes(&task("contains").checks, "red")
    );
    assert!(
        passes(&task("not_contains").checks, "green")
            && !passes(&task("not_contains").checks, "blue")
    );
}

#[test]
fn a_list_that_cannot_be_used_is_refused_with_its_row() {
    let forbidding = "tool_constraints: {forbidden_tools: '{{tools}}'}";
    with_cell("['look', 'drop']", forbidding).fails_with("d.csv:2: with this row");
    with_cell("[1]", forbidding).fails_with("is not a list of tools' names");
    with_cell(
        r#"["a"]"#,
        "tool_input_assertions: [{tool: '{{tools}}', type: contains, value: x}]",
    )
    .fails_with("is a list, where one tool is needed");
    Project::scenario(&format!("prompt: p, eval: {{{forbidding}}}"))
        .fails_with("there is no dataset to fill it");
}

#[test]
fn the_tools_that_rows_name_are_kept_once_and_within_a_limit() {
    let project = |rows: String| {
        with_cell("", "tool_constraints: {required_tools: '{{tools}}'}")
            .file("d.csv", format!("tools\n{rows}"))
    };
    let loaded = project("look\ndrop\n".repeat(5000)).load().0;
    let kept = loaded.spec.scenarios[0]
        .row_tools
        .iter()
        .map(|tool| format!("{} on {}", tool.name, tool.row));
    assert_eq!(
        kept.collect::<Vec<_>>(),
        ["drop on line 3 of d.csv", "look on line 2 of d.csv"]
    );
    assert_eq!(
        project("drop\nlook\n".repeat(5000)).load().0.config_hash,
        loaded.config_hash
    );
    project((0..5001).map(|n| format!("tool_{n}\n")).collect())
        .fails_with("over 5000 different tools");
}

#[test]
fn a_path_leads_into_a_row() {
    let prompt = r#"prompt: '{{order.lines[0].sku}} {{cities[1]}} {{order.lines}} {{a.b}} {{["Price (€)"]}}'"#;
    let row = json!({"order": {"lines": [{"sku": "A-1"}]}, "cities": ["Bern", "Chur"], "a.b": 1, "Price (€)": 2});
    let table = r#"order;cities;a.b;Price (€)
"{""lines"": [{""sku"": ""A-1""}]}";"[""Bern"", ""Chur""]";1;2"#;
    for (name, content) in [
        ("d.jsonl", row.to_string()),
        ("d.yaml", format!("- {row}")),
        ("d.csv", table.into()),
    ] {
        let tasks = Project::scenario(&format!("dataset: {name}, {prompt}"))
            .file(name, content)
            .tasks();
        assert_eq!(tasks[0].prompt, r#"A-1 Chur [{"sku":"A-1"}] 1 2"#, "{name}");
    }
    for (path, help) in [
        ("cities[2]", "has 2 items"),
        ("order.line", "did you mean `lines`?"),
    ] {
        let project = Project::scenario(&format!("dataset: d.jsonl, prompt: '{{{{{path}}}}}'"));
        let errors = project.file("d.jsonl", row.to_string()).errors();
        assert!(
            errors.contains(&format!("d.jsonl:1: this row has no `{path}`"))
                && errors.contains(help),
            "{errors}"
        );
    }
}

#[test]
fn a_whole_value_keeps_its_type() {
    let arguments =
        "{n: '{{n}}', code: '{{code}}', price: '{{price}}', tags: '{{o.tags}}', note: 'n={{n}}'}";
    let scenario = format!(
        "prompt: p, dataset: [{{n: 7, code: '7', price: 1.50, o: {{tags: [a]}}}}],
         setup: [{{tool: t, arguments: {arguments}}}],
         eval: {{state_assertions: [{{tool: t, arguments: {arguments}, type: is_json}}]}}"
    );
    let steps = Project::scenario(&scenario).tasks().remove(0).steps;
    let schema = json!({"properties": {"price": {"type": "string"}}});
    for step in [&steps.setup[0], &steps.state[0]] {
        let sent = Value::from(step.arguments_for(schema.as_object().unwrap()));
        assert_eq!(
            sent,
            json!({"n": 7, "code": "7", "price": "1.50", "tags": ["a"], "note": "n=7"})
        );
    }
    // Stored traces know a call by this text.
    assert!(steps.state[0].to_string().starts_with(r#"t {"n":"7""#));

    for check in [
        "jsonpath, path: $, equals: {n: '{{n}}'}",
        "json_schema, schema: {const: {n: '{{n}}'}}",
    ] {
        let scenario = format!(
            "prompt: p, dataset: [{{n: 7}}], eval: {{response_assertions: [{{type: {check}}}]}}"
        );
        let checks = Project::scenario(&scenario).tasks().remove(0).checks;
        assert!(
            passes(&checks, r#"{"n": 7}"#) && !passes(&checks, r#"{"n": 8}"#),
            "{check}"
        );
    }
}

#[test]
fn filling_a_path_changes_no_id_that_a_file_had() {
    let ids = |prompt: &str| {
        let rows =
            "[{land: CH, o: {id: 1}, cities: [Bern]}, {land: CH, o: {id: 1}, cities: [Chur]}]";
        let cases = Project::scenario(&format!("dataset: {rows}, prompt: '{prompt}'"))
            .load()
            .1
            .cases;
        cases.into_iter().map(|case| case.id).collect::<Vec<_>>()
    };
    assert_eq!(ids("{{land}} {{cities[0]}}"), ids("{{land}}"));
    for prompt in ["{{cities[0]}}", "{{o.id}} {{cities[0]}}"] {
        assert!(!ids(prompt)[1].ends_with("-2"), "{prompt}");
    }
}

#[test]
fn what_nothing_would_fill_is_refused() {
    let with_rows =
        |keys: &str| Project::scenario(&format!("dataset: [{{id: 1, town: Bern}}], {keys}"));
    with_rows("prompt: '{{id}} {{ town | trim }}'")
        .fails_with("help: write {{town}}, and put the finished value");
    with_rows("prompt: '{% if town %}{{town}}{% endif %}'")
        .fails_with("the prompt has `{% if town %}`");
    with_rows("prompt: p, setup: [{tool: t, arguments: {'{{town}}': '{{id}}'}}]")
        .fails_with("only values are filled");
    Project::scenario("prompt: file://p.txt").fails_with("the prompt names a file");
    for (key, server) in [
        ("env", "command: x, env: {ID: '{{id}}'}"),
        ("args", "command: x, args: ['--id={{id}}']"),
        ("cwd", "command: x, cwd: '{{id}}'"),
        ("url", "url: 'http://localhost/{{id}}'"),
        (
            "headers",
            "url: 'http://localhost/', headers: {X-Id: '{{ id | upper }}'}",
        ),
        (
            "token",
            "url: 'http://localhost/', auth: {type: bearer, token: '{{id}}'}",
        ),
    ] {
        with_rows(&format!(
            "prompt: '{{{{town}}}}', mcp_servers: [{{id: a, {server}}}]"
        ))
        .fails_with(&format!(
            "`{key}` holds a placeholder, but nothing fills it"
        ));
    }
    with_system("You serve {{id}}").fails_with("`system` holds a placeholder");
    with_system("file://p.txt").fails_with("`system` names a file");
}

fn with_system(system: &str) -> Project {
    let agent = json!({"id": "a", "provider": "local", "model": "m", "system": system});
    Project::new(&json!({"agents": [agent], "scenarios": [{"id": "s", "prompt": "p"}]}).to_string())
}

#[test]
fn braces_can_be_meant_literally() {
    let literal = r#"{{'{{'}}name}} {"a": {"b": 1}} {{"c": 2}}"#;
    let expected = r#"{{name}} {"a": {"b": 1}} {{"c": 2}}"#;
    assert_eq!(
        with_system(literal).load().0.spec.agents[0]
            .system
            .as_deref(),
        Some(expected)
    );
    let without_rows = Project::scenario(&format!("prompt: {}", json!(literal)));
    assert_eq!(without_rows.tasks()[0].prompt, expected);
    assert_eq!(without_rows.load().0.notices, []);
    let with_rows = format!(
        "dataset: [{{n: 1}}], prompt: {}",
        json!(literal.replace('1', "{{n}}"))
    );
    assert_eq!(Project::scenario(&with_rows).tasks()[0].prompt, expected);
    assert_eq!(
        Project::scenario("prompt: file:///a.txt has what?")
            .tasks()
            .len(),
        1
    );
}

#[test]
fn what_is_left_as_written_or_out_gets_a_notice() {
    for (keys, expected) in [
        ("prompt: 'Visit {{town}}'", "no dataset to fill it"),
        (
            "prompt: p, servers: [b], mcp_servers: [{id: a, command: x}]",
            "the server `b` is left out",
        ),
        (
            "prompt: p, mcp_servers: [{id: a, url: 'http://h/', auth: {type: bearer, env: A, token: '${B}'}}]",
            "`env` is",
        ),
    ] {
        let notices = Project::scenario(keys).load().0.notices;
        assert!(
            notices
                .iter()
                .any(|notice| notice.message.contains(expected)),
            "{keys}: {notices:?}"
        );
    }
}
