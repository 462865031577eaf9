//! The `number` check, from a value or a column to its verdict.

use evalfarm_model::trace::Transcript;

use crate::{Project, call, passes};

fn written(keys: &str) -> Project {
    Project::scenario(&format!(
        "prompt: p, eval: {{response_assertions: [{{type: number, {keys}}}]}}"
    ))
}

fn of_table(table: &str) -> Project {
    let eval = "{response_assertions: [{type: number, value: '{{total}}'}]}";
    Project::scenario(&format!("prompt: p, dataset: d.csv, eval: {eval}")).file("d.csv", table)
}

#[test]
fn some_number_in_the_answer_must_be_the_value() {
    for (keys, passing, failing) in [
        (
            "value: 42",
            "The total is **$42.00**.",
            "142, -42, 42.5, 4.2, 0.42, 42,000, ORD-42 or 42 million",
        ),
        ("value: -42", "It is −42 °C", "from 40-42"),
        ("value: '1,250'", "EUR 1250", "1.25, 1 or 250"),
        ("value: 250", "[1,250]", "1,250"),
        (
            "value: 1250",
            r"\[ \boxed{1,250} \] [see above]",
            r"\boxed{1,250,000}",
        ),
        ("value: '$1,250.50'", "1.250,50 €", "1,250"),
        ("value: 15%", "15 percent", "0.15"),
        ("value: 0.30000000000000004", "0.3", "0.3000001"),
        (
            "value: 9007199254740993",
            "9,007,199,254,740,993",
            "9007199254740992",
        ),
        ("value: 1, tolerance: 0.01", "1.01", "1.011"),
        ("value: -200, tolerance: 1%", "-198", "-197.9 or 200"),
    ] {
        let checks = written(keys).tasks().remove(0).checks;
        assert!(passes(&checks, passing), "{keys} on {passing}");
        assert!(!passes(&checks, failing), "{keys} on {failing}");
    }
}

#[test]
fn it_goes_wherever_text_checks_go() {
    for key in [
        "tool_input_assertions",
        "tool_output_assertions",
        "state_assertions",
    ] {
        let project = Project::scenario(&format!(
            "prompt: p, eval: {{{key}: [{{tool: t, type: number, value: 42}}]}}"
        ));
        let checks = project.tasks().remove(0).checks;
        for (json, expected) in [
            (r#"{"ids":[7,42]}"#, true),
            (r#"{"ids":[7.42,142]}"#, false),
        ] {
            let mut made = call("s", "t", json, json);
            made.id = "t {}".into();
            let transcript = Transcript {
                tool_calls: vec![&made],
                state: vec![&made],
                ..Transcript::default()
            };
            assert_eq!(
                checks.grade(&transcript, None).unwrap().passed(),
                expected,
                "{key} on {json}"
            );
        }
    }
}

#[test]
fn cells_are_read_as_spreadsheets_write_them() {
    for (table, answer) in [
        ("id,total\na,\"$1,250.00\"", "1250"),
        ("id,total\na,\"1,250\"", "1250"),
        ("id,total\na,-$ 3.50", "-3.5"),
        ("id,total\na,1.5E-05", "0.000015"),
        ("id,total\na,3.142", "3.142"),
        ("id,total\na,1.250\nb,0.125", "1.25"),
        ("id;total\na;1.250,50 €", "1250.5"),
        ("id;total\na;1 250,5", "1250.5"),
        ("id;total\na;3.142\nb;0.5", "3.142"),
    ] {
        assert!(
            passes(&of_table(table).tasks()[0].checks, answer),
            "{table}"
        );
    }
}

#[test]
fn a_value_that_is_not_clearly_one_number_is_refused_with_its_row() {
    for (table, expected) in [
        ("id,total\na,1\nb,n/a", "is not a number"),
        ("id,total\na,1\nb,", "is not a number"),
        ("id,total\na,1\nb,10-20", "is not a number"),
        ("id,total\na,1\nb,2024-03-15", "is not a number"),
        ("id,total\na,1\nb,(42.00)", "is in brackets"),
        ("id,total\na,1\nb,1.23457E+11", "looks like a long number"),
        ("id,total\na,1\nb,1.250", "could be 1250 or 1.25"),
        ("id;total\na;1\nb;1,234", "could be 1234 or 1.234"),
        (
            "id\ttotal\na\t1\nb\t1.234\nc\t0,5",
            "could be 1234 or 1.234",
        ),
    ] {
        of_table(table).fails_with(&format!(
            "d.csv:3: with this row, the check's value on line 4 of orders.yaml {expected}"
        ));
    }
    written("value: many").fails_with("the check's value is not a number");
    written("value: 12.500").fails_with("could be 12500 or 12.5");
    written("value: 1, tolerance: -1").fails_with("is not a tolerance");
}
