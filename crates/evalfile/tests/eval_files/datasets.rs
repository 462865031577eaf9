use std::collections::BTreeSet;

use evalfarm_model::spec::Case;
use evalfarm_model::trace::Transcript;
use proptest::prelude::*;
use serde_json::json;

use crate::{Project, seeded};

fn project(name: &str, content: impl AsRef<[u8]>) -> Project {
    Project::scenario(&format!(
        "dataset: {name}, prompt: '{{{{order_no}}}}: {{{{ note }}}}'"
    ))
    .file(name, content)
}

fn cases(name: &str, content: impl AsRef<[u8]>) -> Vec<Case> {
    project(name, content).load().1.cases
}

#[test]
fn every_format_and_spelling_gives_the_same_cases() {
    let clean = "id,order_no,note,unused\na,007,\"Café, 1.50\",x\nb,1.50,\"two\nlines\",y\n";
    let expected = cases("d.csv", clean);
    assert_eq!(expected[0].id, "s/a");
    assert_eq!(
        json!(expected[0].values),
        json!({"order_no": "007", "note": "Café, 1.50"})
    );
    let tabbed = "id\torder_no\tnote\na\t007\tCafé, 1.50\nb\t1.50\t\"two\nlines\"";
    let utf16: Vec<u8> = format!("\u{FEFF}{tabbed}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(cases("d.txt", utf16), expected);
    let rows = [
        r#"{"id":"a","order_no":"007","note":"Café, 1.50"}"#,
        r#"{"note":"two\nlines","Order No":1.50,"id":"b"}"#,
    ];
    for (name, content) in [
        ("d.csv", format!("\u{FEFF}{}", clean.replace('\n', "\r\n"))),
        ("d.csv", clean.replace('\n', "\r")),
        ("d.csv", format!("Orders, spring,,\n,,,\n\n{clean},,,\n\n")),
        ("d.csv", "sep=;\nNOTE; Order No ;ID\nCafé, 1.50;007;a\nNOTE;Order No;ID\n\"two\nlines\";1.50;b;;".into()),
        ("d.TSV", tabbed.into()),
        ("d.jsonl", format!("\u{FEFF}{}\r\n\r\n", rows.join("\r\n"))),
        ("d.json", format!("[\n{}\n]", rows.join(",\n"))),
        (
            "d.yaml",
            "- {id: a, order_no: 007, note: 'Café, 1.50'}\n- {id: b, order_no: 1.50, note: \"two\\nlines\"}".into(),
        ),
    ] {
        assert_eq!(cases(name, &content), expected, "{content}");
    }
}

#[test]
fn a_single_column_keeps_its_commas() {
    let tasks = Project::scenario("dataset: d.csv, prompt: '{{q}}'")
        .file("d.csv", "q\nHello, you; ok\n\"a, b\"\n")
        .tasks();
    assert_eq!(
        tasks.iter().map(|task| &task.prompt).collect::<Vec<_>>(),
        ["Hello, you; ok", "a, b"]
    );
}

#[test]
fn a_bad_dataset_names_the_line_and_the_cause() {
    for (name, content, expected) in [
        (
            "d.csv",
            &b"id,order_no,note\r\n\r\na,1,\"x\r\ny\"\r\n\r\na,2,z"[..],
            "d.csv:6: the row id `a` is already used on line 3",
        ),
        (
            "d.csv",
            b"order_no,note\n1,ok\n2,caf\xE9\n",
            "d.csv:3: this line is not UTF-8",
        ),
        (
            "d.csv",
            b"order_no,note\n1,a, b\n",
            "d.csv:2: the header has 2 columns, but this row has 3",
        ),
        (
            "d.csv",
            b"order_no,note\n1,a\nTotal: 1\n",
            "d.csv:3: the header has 2 columns, but this row has 1",
        ),
        (
            "d.csv",
            b"order_no,note\n1,2\nTotal:,2\n\n",
            "d.csv:3: this last row looks like a spreadsheet's total",
        ),
        (
            "d.csv",
            b"order_no,note\n1,\"open\n2,b\n",
            "d.csv:2: a quote opens here and is never closed",
        ),
        (
            "d.csv",
            b"Title\norder_no;notes\n1;a\n",
            "no column `note` in the header on line 2 of d.csv\n  help: did you mean `notes`?",
        ),
        (
            "d.csv",
            b"order_no,note,note\n1,a,b\n",
            "d.csv:1: more than one column is named `note`",
        ),
        ("d.csv", b"order_no,note\n", "this dataset has no rows"),
        ("d.csv", b"", "this dataset has no rows"),
        (
            "d.jsonl",
            b"{\"order_no\":1,\"note\":2}\n{\"order_no\":1}",
            "d.jsonl:2: this row has no `note`",
        ),
        (
            "d.jsonl",
            b"\n{\"order_no\":",
            "d.jsonl:2: this row is not a JSON object",
        ),
        (
            "d.json",
            b"[\n{\"order_no\":1,\n\"note\":2},\n{\n\"note\":2}]",
            "d.json:4: this row has no `order_no`",
        ),
        (
            "d.json",
            b"[{\"order_no\":\"\xE9\"}]",
            "d.json:1: this line is not UTF-8",
        ),
        ("d.json", b"{\"rows\": []}", "not a JSON list of rows"),
        ("d.xlsx", b"PK", "save a workbook as"),
    ] {
        project(name, content).fails_with(expected);
    }
    project("d.jsonl", vec![b' '; 17 << 20]).fails_with("a row is over the limit of 16 MiB");
    Project::scenario("dataset: order.csv, prompt: '{{q}}'")
        .file("orders.csv", "")
        .fails_with("did you mean `orders.csv`?");
    Project::scenario("dataset: [{q: 1}], prompt: '{q}'")
        .fails_with("uses none of its dataset's columns");
}

#[test]
fn ids_and_the_config_hash_do_not_depend_on_row_order() {
    let summary = |rows: &str| {
        let (loaded, sink) = project("d.csv", format!("order_no,note\n{rows}")).load();
        (
            sink.cases
                .into_iter()
                .map(|case| case.id)
                .collect::<BTreeSet<_>>(),
            loaded.config_hash,
        )
    };
    let (ids, hash) = summary("1,a\n1,a\n2,b");
    assert_eq!(
        json!(ids),
        json!([
            "s/3c3330a049af16e3",
            "s/dc92144dc2a80100",
            "s/dc92144dc2a80100-2"
        ])
    );
    assert_eq!(summary("1,a\n2,b\n1,a"), (ids, hash.clone()));
    assert_ne!(summary("1,a\n2,b\n1,c").1, hash);
}

#[test]
fn values_go_into_checks_as_each_needs_them() {
    let scenario = r#"prompt: '{{text}}', dataset: [{text: "1+1 {{n}}", whole: '\+\d', n: 10, name: "O'Hara"}],
      eval: {response_assertions: [{type: regex, pattern: '"{{text}}"'}, {type: regex, pattern: '{{whole}}'},
        {type: jsonpath, path: "$[?(@.name=='{{name}}')].n", equals: '{{n}}'}, {type: length_min, value: '{{n}}'}]}"#;
    let task = Project::scenario(scenario).tasks().remove(0);
    assert_eq!(task.prompt, "1+1 {{n}}");
    let answer = r#"[{"name": "O'Hara", "n": 10, "sum": "1+1 {{n}}"}]"#;
    let grade = task
        .checks
        .grade(
            &Transcript {
                answer,
                ..Transcript::default()
            },
            None,
        )
        .unwrap();
    assert!(grade.passed(), "{grade:?}");
    assert_eq!(grade.checks[1].label, "answer matches /{{whole}}/");
    assert_eq!(grade.checks[1].expected, r"answer matches /\+\d/");
    assert_eq!(
        Project::scenario("prompt: '{{text}}'").tasks()[0].prompt,
        "{{text}}"
    );
}

#[test]
fn a_value_that_would_break_or_void_a_check_is_refused() {
    for (check, value, expected) in [
        ("contains", "''", "is empty"),
        ("regex", "'('", "is not a valid regex"),
        ("length_max", "ten", "is not a whole"),
    ] {
        let eval = format!("{{response_assertions: [{{type: {check}, value: '{{{{v}}}}'}}]}}");
        Project::scenario(&format!(
            "prompt: p, dataset: [{{v: {value}}}], eval: {eval}"
        ))
        .fails_with(&format!(
            "with this row, the check's value on line 4 of orders.yaml {expected}"
        ));
    }
}

#[test]
fn a_row_that_may_be_a_total_gets_a_notice() {
    let notices = project("d.csv", "order_no,note\n1,a\nTotal,\n,b")
        .load()
        .0
        .notices;
    assert_eq!(
        notices.iter().map(|notice| notice.line).collect::<Vec<_>>(),
        [Some(3)]
    );
}

#[test]
fn too_many_jobs_are_refused() {
    let project = project("d.csv", "order_no,note\n1,a\n2,b");
    assert_eq!(
        project
            .clone()
            .with(|o| o.repeats = Some(50_000_000))
            .load()
            .0
            .jobs_by_agent,
        [100_000_000]
    );
    project
        .with(|o| o.repeats = Some(50_000_001))
        .fails_with("over the limit of 100000000 jobs");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn written_rows_are_read_back(
        rows in prop::collection::vec(["[a-z0]([,;\t\"\n é|]{0,4}[a-z])?"; 2], 1..6),
        delimiter in prop::sample::select(&b",;\t"[..]),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["order_no", "note"]).unwrap();
        rows.iter().for_each(|row| writer.write_record(row).unwrap());
        let prompts: Vec<_> = project("d.csv", writer.into_inner().unwrap()).tasks().into_iter().map(|task| task.prompt).collect();
        prop_assert_eq!(prompts, rows.iter().map(|row| row.join(": ")).collect::<Vec<_>>());
    }

    #[test]
    fn any_content_gives_cases_or_a_message(
        name in "d\\.(csv|json|jsonl|yaml)",
        content in "(order_no|note|id|[\\[\\]{},;:\"\r\n\0 1é-]){0,24}",
    ) {
        match project(&name, content).try_load() {
            Ok((loaded, sink)) => prop_assert!(loaded.cases > 0 && loaded.cases == sink.cases.len() as u64),
            Err(problems) => prop_assert!(problems.0[0].file.is_some()),
        }
    }
}
