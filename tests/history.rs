//! Trends, search, the SQL views, exports of stored runs, and the JSON API.

use serde_json::{Value, json};

use crate::support::{Farm, Project, http};

on_both_sizes!(
    trends_follow_runs_and_days,
    search_finds_words_in_every_part_of_a_trace
);

fn two_runs(project: &Project) {
    project.write_fees(4, 0);
    project.write(
        "evals/desk/fees.yaml",
        project
            .read("eval.yaml")
            .replace("members.csv", "../../members.csv"),
    );
    project.run("run -c evals --tag night").exits(0);
    project
        .run("run -c evals --tag night --tag cheap --agents openai:scripted-hasty -n 2 --baseline 1 --confirm-jobs 0")
        .exits(4);
}

fn trends_follow_runs_and_days(project: &Project) {
    two_runs(project);
    project
        .run("run -c evals -s fees --agents openai:scripted-hasty")
        .exits(1);
    let trend = |options: &str| -> Value {
        let trends = project.json(&format!("trends {options}"));
        let points = |series: &Value| {
            Value::from_iter(
                series["points"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|point| json!([point["passed"], point["scored"]])),
            )
        };
        trends["series"]
            .as_array()
            .unwrap()
            .iter()
            .map(|series| (series["name"].as_str().unwrap(), points(series)))
            .collect()
    };
    assert_eq!(trend(""), json!({ "desk/fees": [[4, 4], [6, 8]] }));
    assert_eq!(trend("--by suite --tag cheap"), json!({ "desk": [[6, 8]] }));
    assert_eq!(
        trend("--by tag"),
        json!({ "cheap": [[6, 8]], "night": [[4, 4], [6, 8]] })
    );
    assert_eq!(
        trend("--by agent --agent openai:scripted-hasty"),
        json!({ "openai:scripted-hasty": [[6, 8]] })
    );
    assert_eq!(
        trend("--by tool"),
        json!({ "get_book": [[4, 4], [6, 6]], "get_loan": [[4, 4], [6, 8]] })
    );
    assert_eq!(
        trend("--case fees/4")["desk/fees, openai:scripted-hasty"],
        json!([[0, 2], [0, 1]])
    );
    assert_eq!(trend("--suite des"), json!({}));
    // The runs may straddle midnight.
    let days = project.json("trends --daily")["series"][0]["points"]
        .as_array()
        .unwrap()
        .clone();
    assert_eq!(
        days.iter()
            .map(|day| day["runs"].as_u64().unwrap())
            .sum::<u64>(),
        2
    );
    assert!(days.len() == 2 || days[0]["pass_rate"]["value"] == 0.875);
    project
        .run("trends --format markdown")
        .exits(0)
        .says("| 2 | 75.0% | 30.1% to 95.4% | 6/8 |");
    project.run("trends --by case").exits(2).says("--case");
}

fn search_finds_words_in_every_part_of_a_trace(project: &Project) {
    let checks = json!({ "response_assertions": [{ "type": "contains", "value": "walrus" }] });
    let prompt = format!(
        "CALL search_catalogue {{\"query\":\"Stevenson\"}}\nSAY Brontë {} narwhal",
        "and ".repeat(700)
    );
    project.write_eval(json!({ "id": "whale", "prompt": prompt, "eval": checks }));
    project.run("run -c eval.yaml").exits(1);
    project.write_fees(3, 0);
    project.run("run -c eval.yaml").exits(0);
    let found = |query: &str| -> Value {
        let hits = project.json(&format!("results search {query}"))["hits"]
            .as_array()
            .unwrap()
            .clone();
        hits.iter()
            .map(|hit| json!([hit["run_id"], hit["job"], hit["snippet"]["kind"]]))
            .collect()
    };
    assert_eq!(found("BRONTË --source results"), json!([[1, 0, "answer"]]));
    assert_eq!(found("walrus --status failed"), json!([[1, 0, "failure"]]));
    assert_eq!(found("treasure robert"), json!([[1, 0, "tool result"]]));
    assert_eq!(
        found("get_loan --scenario fees --limit 2"),
        json!([[2, 2, "tool call"], [2, 1, "tool call"]])
    );
    assert_eq!(
        found("owes --case fees/1 --agent anthropic:scripted-careful"),
        json!([[2, 0, "answer"]])
    );
    for nothing in [
        "walrus --status passed",
        "treasure --source results,summary",
        "narwhal",
        "treas*",
    ] {
        assert_eq!(found(nothing), json!([]), "{nothing}");
    }
    assert_eq!(
        found("narwhal --run 1 --source results"),
        json!([[1, 0, "answer"]])
    );
    project
        .run("results search \"walrus' NOT (x:y) | !z').")
        .exits(0)
        .says("No job has all")
        .says("whale");
    project
        .run("results search ***")
        .exits(2)
        .says("letters or digits");

    let line = project.json("results search treasure")["hits"][0]["snippet"]["line"].clone();
    let context = project.run(&format!(
        "results context --run 1 --scenario whale --around {line} --before 0 --after 0 --format markdown"
    ));
    assert!(
        !context
            .exits(0)
            .says("Treasure Island")
            .stdout
            .contains("walrus")
    );
    project.run("results index --rebuild").exits(0);
    assert_eq!(found("treasure").as_array().unwrap().len(), 1);
    project.run("delete 1").exits(0);
    assert_eq!(found("treasure"), json!([]));
}

#[test]
fn stored_runs_export_as_rows_and_reports() {
    let project = Project::local();
    let checks =
        json!({ "response_assertions": [{ "type": "equals", "value": "x", "label": " =1+1;@b" }] });
    project.write_eval(json!({ "id": "-odd", "prompt": "SAY a,\"b\"", "eval": checks }));
    project.run("run -c eval.yaml -n 2").exits(1);
    let table = project.run("export 1").exits(0).stdout;
    let rows: Vec<_> = csv::Reader::from_reader(table.as_bytes())
        .deserialize::<std::collections::HashMap<String, String>>()
        .collect();
    let row = rows[1].as_ref().unwrap();
    assert_eq!(
        [&row["run"], &row["repeat"], &row["case"], &row["cause"]],
        ["1", "1", "'-odd", "' =1+1;@b"]
    );
    assert_eq!(
        project
            .run("export --as jsonl")
            .stdout
            .lines()
            .map(|line| line.parse::<Value>().unwrap()["job"].clone())
            .collect::<Vec<_>>(),
        [0, 1]
    );
    project.run("export --as junit -o junit.xml").exits(0);
    assert_eq!(project.read("junit.xml").matches("<failure").count(), 2);

    project.run("report 1").exits(0);
    assert_eq!(
        project.run("export --as traces").stdout,
        project.read("runs/1/trace.jsonl")
    );
    project.write("runs/1/report.html", "");
    project.run("report --input runs/1").exits(0);
    assert!(
        project.read("runs/1/report.html").contains("Run 1, eval")
            && project.read("runs/1/report.html").contains("-odd")
    );
    let jobs = json!([{ "pass": true }, { "pass": false, "failures": ["<b>wrong"] }]);
    project.write(
        "old/results.json",
        json!({ "metadata": { "run_id": "x" }, "scenarios": [{ "scenario_id": "s", "agent": "a", "runs": jobs }] }),
    );
    project.run("report --input old").exits(0);
    assert!(
        project.read("old/report.html").contains("50.0%")
            && project.read("old/report.html").contains("&lt;b&gt;wrong")
    );
    project
        .run("report --input nowhere")
        .exits(2)
        .says("results.json");
}

#[test]
fn the_views_feed_the_grafana_dashboard_and_the_calls_are_json_too() {
    let mut farm = Farm::start();
    farm.add_worker(&[]);
    two_runs(&farm.project);
    let agent = &farm.project.json("results show 2")["agents"][0];
    let figures = farm
        .postgres
        .sql("SELECT pass_rate, latency_p95_ms, gate_verdict FROM history_agents WHERE run_id = 2");
    assert_eq!(
        figures,
        format!("0.75|{}|inconclusive", agent["latency_p95_ms"])
    );
    assert_eq!(
        farm.postgres.sql(
            "SELECT case_id FROM history_cases JOIN history_tags USING (run_id) WHERE failed > 0 AND tag = 'cheap'"
        ),
        "fees/4"
    );
    let dashboard: Value = include_str!("../deploy/grafana/history.json")
        .parse()
        .unwrap();
    assert_eq!(
        farm.postgres.sql(
            dashboard["templating"]["list"][1]["query"]
                .as_str()
                .unwrap()
        ),
        "fees"
    );
    for panel in dashboard["panels"].as_array().unwrap() {
        let sql = panel["targets"][0]["rawSql"].as_str().unwrap();
        let sql = sql
            .replace(
                "$__timeFilter(started_at)",
                "started_at > now() - interval '1 day'",
            )
            .replace("${config:sqlstring}", "'fees'");
        assert_ne!(farm.postgres.sql(&sql), "", "{sql}");
    }

    let call = |name: &str, body: &str, token: &str| {
        let url = format!("{}/api/{name}", farm.url(0));
        let (status, body) =
            http(|client| client.post(url).bearer_auth(token).body(body.to_owned())).unwrap();
        (status, body.parse::<Value>().unwrap())
    };
    let (status, compared) = call("CompareRuns", r#"{"run_ids": [1, 2]}"#, "");
    assert_eq!(
        (
            status,
            &compared["comparisons"][0]["agents"][0]["difference"]["value"]
        ),
        (200, &json!(-0.25))
    );
    assert_eq!(
        call("WatchRun", r#"{"runId": "2"}"#, "").1["jobs"],
        farm.project.json("results show 2")["jobs"]
    );
    assert_eq!(
        [
            call("GetRun", r#"{"run_id": 9}"#, "").0,
            call("GetRun", r#"{"run": 1}"#, "").0,
            call("Nothing", "", "").0
        ],
        [404, 400, 404]
    );

    let token = |role: &str| {
        farm.run(&format!("token create {role} --role {role} --format json"))
            .exits(0)
            .json()["secret"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let (reader, submitter, accept) = (
        token("read"),
        token("submit"),
        r#"{"run_id": 1, "reference": "main"}"#,
    );
    assert_eq!(
        [
            call("GetTrends", "", "").0,
            call("GetTrends", "", &reader).0,
            call("AcceptBaseline", accept, &reader).0
        ],
        [401, 200, 403]
    );
    assert_eq!(
        call("AcceptBaseline", accept, &submitter).1["baselines"][0]["accepted_by"],
        "submit"
    );
}
