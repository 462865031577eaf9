//! Files that are valid as they stand, and would test something other than what was meant.

use crate::{Project, passes};

fn with_check(check: &str) -> Project {
    Project::scenario(&format!(
        "prompt: p, eval: {{response_assertions: [{check}]}}"
    ))
}

fn with_table(check: &str, table: &str) -> Project {
    Project::scenario(&format!(
        "prompt: '{{{{q}}}}', dataset: d.tsv, eval: {{response_assertions: [{check}]}}"
    ))
    .file("d.tsv", table)
}

#[test]
fn a_check_that_could_not_see_a_wrong_answer_is_refused() {
    for (check, expected) in [
        (
            r#"{type: regex, pattern: "^(?!.*\bsorry\b)"}"#,
            "has a backspace",
        ),
        ("{type: regex, pattern: /paris/i}", "has slashes and flags"),
        (
            "{type: not_contains, value: '${SHOP_TOKEN}'}",
            "nothing fills `${SHOP_TOKEN}`",
        ),
        (
            "{type: json_schema, schema: {type: object, require: [a]}}",
            "did you mean `required`?",
        ),
        (
            "{type: json_schema, schema: {total: {type: number}}}",
            "`total` is not a keyword",
        ),
        (
            "{type: json_schema, schema: {strict: true, schema: {type: object}}}",
            "without a wrapper",
        ),
        (
            "{type: json_schema, schema: {items: {type: string, min_length: 1}}}",
            "did you mean `minLength`?",
        ),
    ] {
        with_check(check).fails_with(expected);
    }
    for check in [
        "{type: regex, pattern: /orders/}",
        "{type: contains, value: 'cd ${HOME}'}",
        "{type: json_schema, schema: {properties: {require: {description: any}}, discriminator: a, x-note: b}}",
    ] {
        with_check(check).load();
    }
}

#[test]
fn checks_hold_for_the_answer_as_a_reader_sees_it() {
    for (check, passing, failing) in [
        (
            "{type: regex, pattern: '^(?!.*sorry)'}",
            "Hi\nHere it is",
            "Hi\nI am sorry",
        ),
        (
            "{type: not_contains, value: I cannot help}",
            "I can help",
            "I **cannot** help",
        ),
        (
            "{type: not_contains, value: get_order}",
            "get order",
            r"get\_order",
        ),
        (
            "{type: contains, value: straße istanbul}",
            "STRASSE İstanbul",
            "strase istanbul",
        ),
        (
            "{type: json_schema, schema: {type: string, format: email}}",
            r#""a@b.example""#,
            r#""nobody""#,
        ),
        (
            "{type: json_schema, schema: {items: {type: string, nullable: true}}}",
            "[null]",
            "[1]",
        ),
    ] {
        let checks = with_check(check).tasks().remove(0).checks;
        assert!(
            passes(&checks, passing) && !passes(&checks, failing),
            "{check}"
        );
    }
}

#[test]
fn a_stray_quote_swallows_no_rows() {
    let table = "id\tq\n1\t\"To be or not, who said it?\n2\tCapital of France?\n3\tLength of a 5\" nail?\n4\tlast\n";
    with_table("", table).fails_with("d.tsv:2: a cell begins with a quote here");
    let tasks = with_table(
        "",
        "id\tq\n1\t\"\"\"Dune\"\" is\nby whom?\" \n2\ta 5\" nail\n",
    )
    .tasks();
    assert_eq!(
        [&tasks[0].prompt, &tasks[1].prompt],
        ["\"Dune\" is\nby whom?", "a 5\" nail"]
    );
}

#[test]
fn a_list_that_is_not_json_does_not_turn_a_check_off() {
    let absent = "{type: not_contains, value: '{{t}}'}";
    for cell in [
        "['secret', 'sorry']",
        "[secret, sorry]",
        "['secret']",
        r#"["secret",]"#,
    ] {
        with_table(absent, &format!("q\tt\nhi\t{cell}\n"))
            .fails_with("looks like a list, but is not JSON");
    }
    with_table(absent, "q\tt\nhi\t[ERROR]\n").load();
    with_table(
        "{type: regex, pattern: '{{t}}'}",
        "q\tt\nhi\t[\"a\",\"b\"]\n",
    )
    .fails_with("write a|b for either");
}

#[test]
fn a_hash_in_unquoted_text_does_not_cut_it_short() {
    let with = |line: &str| {
        Project::new(&format!(
            "agents: [local:m]\nscenarios:\n  - id: é\n    prompt: {line}\n"
        ))
    };
    for line in ["Where is order #17?", "Post it to #general", "Order #17"] {
        with(line).fails_with("orders.yaml:4:13: YAML ends this text at `#`");
    }
    for line in [
        "Where is it? # a comment",
        "Hello #short",
        "'Order 17' #18 next",
    ] {
        with(line).load();
    }
}
