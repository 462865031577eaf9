//! Queries through each interface on a year of runs, and the dashboard's pages on one large run.

use evalfarm_proto::{
    CompareRequest, GetTraceRequest, ListRunsRequest, RunRequest, SearchRequest, TrendsRequest,
    client,
};
use serde_json::{Value, json};
use tonic::transport::Channel;
use tower::ServiceExt;

use crate::stored::{History, first_and_median_ms};
use crate::support::{Editor, RUNTIME, http, owner_token};

const COMPARED_JOBS: u64 = 50_000;
/// With the two compared runs, 365 runs hold just over ten million results.
const NIGHTLY_JOBS: u64 = 27_274;
const PAGE_JOBS: u64 = 100_000;

/// One question, as each interface asks it.
struct Query {
    name: &'static str,
    command: String,
    call: (&'static str, Value),
    tool: (&'static str, Value),
}

fn queries(last: u64) -> Vec<Query> {
    let query = |name, command: String, call, tool| Query {
        name,
        command,
        call,
        tool,
    };
    let results = |action: &str, mut arguments: Value| {
        arguments["action"] = action.into();
        ("eval_results", arguments)
    };
    let search = |name, words: &str| {
        let request = json!({ "query": words });
        query(
            name,
            format!("results search {words}"),
            ("SearchResults", request.clone()),
            results("search", request),
        )
    };
    let (run, job, runs) = (
        json!({ "run_id": last }),
        json!({ "run_id": last, "job": 12_345 }),
        json!({ "run_ids": [1, 2] }),
    );
    vec![
        query(
            "run list",
            "results list".into(),
            ("ListRuns", json!({})),
            ("eval_analyze", json!({ "action": "list_runs" })),
        ),
        query(
            "summary",
            format!("summary {last}"),
            ("GetRunSummary", run.clone()),
            results("summary", run),
        ),
        query(
            "a year's trend",
            "trends".into(),
            ("GetTrends", json!({})),
            results("aggregate", json!({})),
        ),
        query(
            "comparison",
            "compare 1 2".into(),
            ("CompareRuns", runs.clone()),
            results("compare", runs),
        ),
        search("search, common words", "late fees"),
        search("search, a rare word", "member 24001"),
        search("search, never together", "Frankenstein Melville"),
        query(
            "one trace",
            format!("trace {last} 12345"),
            ("GetTrace", job.clone()),
            results("conversation", job),
        ),
    ]
}

fn as_owner(url: &str) -> client::Client {
    let channel = RUNTIME
        .block_on(Channel::from_shared(url.to_owned()).unwrap().connect())
        .unwrap();
    let bearer = format!("Bearer {}", owner_token(url).unwrap());
    client::over(
        channel.map_request(move |mut request: axum::http::Request<tonic::body::Body>| {
            request
                .headers_mut()
                .insert("authorization", bearer.parse().unwrap());
            request
        }),
    )
}

async fn over_grpc(mut farm: client::Client, (call, request): &(&str, Value)) {
    fn typed<T: serde::de::DeserializeOwned>(request: &Value) -> T {
        serde_json::from_value(request.clone()).unwrap()
    }
    match *call {
        "ListRuns" => drop(
            farm.list_runs(typed::<ListRunsRequest>(request))
                .await
                .unwrap(),
        ),
        "GetRunSummary" => drop(
            farm.get_run_summary(typed::<RunRequest>(request))
                .await
                .unwrap(),
        ),
        "GetTrends" => drop(
            farm.get_trends(typed::<TrendsRequest>(request))
                .await
                .unwrap(),
        ),
        "CompareRuns" => drop(
            farm.compare_runs(typed::<CompareRequest>(request))
                .await
                .unwrap(),
        ),
        "SearchResults" => drop(
            farm.search_results(typed::<SearchRequest>(request))
                .await
                .unwrap(),
        ),
        _ => {
            let pieces = farm
                .get_trace(typed::<GetTraceRequest>(request))
                .await
                .unwrap()
                .into_inner();
            client::each_line::<tonic::Status>(pieces, |_| Ok(()))
                .await
                .unwrap();
        }
    }
}

/// `HISTORY_RUNS` makes it smaller.
pub fn year() {
    let last = std::env::var("HISTORY_RUNS").map_or(365, |runs| runs.parse().unwrap());
    for (size, make) in History::SIZES {
        let history = make();
        history.run(COMPARED_JOBS, false);
        history.run(COMPARED_JOBS, true);
        history.run(NIGHTLY_JOBS, false);
        history.index();
        history.copy(3, last);
        println!(
            "  {size}, {} results in {last} runs; ms the first time, then by JSON, CLI, gRPC and MCP",
            2 * COMPARED_JOBS + (last - 2) * NIGHTLY_JOBS
        );
        let (project, url) = (history.project(), history.url());
        let farm = as_owner(&url);
        let mut editor = Editor::over_stdio(project);
        for Query {
            name,
            command,
            call,
            tool,
        } in queries(last)
        {
            let post = |client: &reqwest::Client| {
                client.post(format!("{url}/api/{}", call.0)).json(&call.1)
            };
            let is_answered = || {
                project
                    .command(&command)
                    .output()
                    .unwrap()
                    .status
                    .code()
                    .is_some_and(|code| code < 2)
            };
            let [first, json] = first_and_median_ms(|| assert_eq!(http(post).unwrap().0, 200));
            let [_, cli] = first_and_median_ms(|| assert!(is_answered()));
            let [_, grpc] =
                first_and_median_ms(|| RUNTIME.block_on(over_grpc(farm.clone(), &call)));
            let [_, mcp] = first_and_median_ms(|| drop(editor.call(tool.0, tool.1.clone())));
            println!(
                "    {name:24}{}",
                [first, json, cli, grpc, mcp]
                    .map(|ms| format!("{ms:8.0}"))
                    .concat()
            );
        }
        weigh(&url, &["/", "/runs", "/trends?days=365"]);
    }
}

fn weigh(url: &str, paths: &[&str]) {
    for path in paths {
        let mut bytes = 0;
        let [first, median] = first_and_median_ms(|| {
            let (status, page) = http(|client| client.get(format!("{url}{path}"))).unwrap();
            assert_eq!(status, 200, "{path}");
            bytes = page.len();
        });
        println!(
            "    {path:44}{median:5.0} ms (first {first:4.0}){:5} KB",
            bytes.div_ceil(1000)
        );
    }
}

pub fn pages() {
    for (size, make) in History::SIZES {
        let history = make();
        history.run(PAGE_JOBS, false);
        history.run(PAGE_JOBS, true);
        history.index();
        println!("  {size}, two runs of {PAGE_JOBS} jobs");
        let paths = [
            "/",
            "/runs",
            "/runs/2",
            "/runs/2/cases",
            "/runs/2/cases?show=not-passed&from=40000",
            "/runs/2/cases?case=fees/49999",
            "/runs/2/jobs?outcome=failed&agent=a",
            "/runs/2/jobs?outcome=errored",
            "/runs/2/behaviour",
            "/runs/2/tools",
            "/runs/2/report.html",
            "/runs/2/jobs/99998",
            "/runs/2/jobs/99998/against/1/99998",
            "/compare?run=1&run=2",
            "/leaderboard?run=2",
            "/trends",
            "/trends?case=fees/49999",
            "/search?q=member+49999",
            "/farm",
        ];
        weigh(&history.url(), &paths);
    }
}
