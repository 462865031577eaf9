//! JUnit XML: a suite for each agent of each run, and a test for each job.

use std::io::{self, Write};

use evalfarm_proto::{JobResult, ListResultsRequest, Run};
use evalfarm_report::figures::{counted, full_name};
use futures::TryStreamExt;
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesEnd, BytesStart, BytesText, Event};

use crate::farm::Farm;
use crate::{Error, Result};

pub async fn write(
    farm: &Farm,
    runs: &[Run],
    out: impl Write,
    failed: impl Fn(io::Error) -> Error,
) -> Result<()> {
    let mut xml = Writer::new_with_indent(out, b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))
        .map_err(&failed)?;
    xml.write_event(Event::Start(
        BytesStart::new("testsuites").with_attributes([("name", "evalfarm")]),
    ))
    .map_err(&failed)?;
    for (run, agent) in runs
        .iter()
        .flat_map(|run| run.agents.iter().map(move |agent| (run, agent)))
    {
        let (jobs, name) = (
            agent.jobs.unwrap_or_default(),
            format!("{} / {}", full_name(run), agent.agent),
        );
        // Jobs that never finished are one error, so that half a run does not show as green.
        let unfinished = jobs.cancelled + jobs.open;
        let counts = [
            ("tests", jobs.finished() + unfinished.min(1)),
            ("failures", jobs.failed),
            ("errors", jobs.errored + unfinished.min(1)),
        ];
        let mut suite = BytesStart::new("testsuite")
            .with_attributes([("name", &*name), ("timestamp", &*run.created_at)]);
        counts
            .into_iter()
            .for_each(|(key, count)| suite.push_attribute((key, &*count.to_string())));
        xml.write_event(Event::Start(suite)).map_err(&failed)?;

        let request = ListResultsRequest {
            run_id: run.id,
            agent: agent.agent.clone(),
            ..Default::default()
        };
        let mut results = std::pin::pin!(super::results(farm, request));
        while let Some(job) = results.try_next().await? {
            if job.outcome != "cancelled" {
                test_case(&mut xml, run, &name, &job).map_err(&failed)?;
            }
        }
        if unfinished > 0 {
            let message = format!("{} did not finish", counted(unfinished, "job"));
            let case = xml
                .create_element("testcase")
                .with_attributes([("name", "unfinished jobs"), ("classname", &*name)]);
            case.write_inner_content(|xml| {
                xml.create_element("error")
                    .with_attribute(("message", &*message))
                    .write_empty()
                    .map(drop)
            })
            .map_err(&failed)?;
        }
        xml.write_event(Event::End(BytesEnd::new("testsuite")))
            .map_err(&failed)?;
    }
    xml.write_event(Event::End(BytesEnd::new("testsuites")))
        .and_then(|()| xml.into_inner().flush())
        .map_err(failed)
}

fn test_case(
    xml: &mut Writer<impl Write>,
    run: &Run,
    suite: &str,
    job: &JobResult,
) -> io::Result<()> {
    let name = if run.repeats > 1 {
        format!("{} #{}", job.case_id, job.repeat)
    } else {
        job.case_id.clone()
    };
    let seconds = format!("{:.3}", job.latency_ms as f64 / 1000.0);
    let case = xml.create_element("testcase").with_attributes([
        ("name", &*name),
        ("classname", suite),
        ("time", &*seconds),
    ]);
    let (element, detail) = match job.outcome.as_str() {
        "passed" => return case.write_empty().map(drop),
        "failed" => (
            "failure",
            format!("expected: {}\nactual: {}", job.expected, job.actual),
        ),
        _ => ("error", job.actual.clone()),
    };
    let detail = format!("{detail}\nevalfarm trace {} {}", run.id, job.job);
    let problem = |xml: &mut Writer<_>| {
        xml.create_element(element)
            .with_attribute(("message", &*job.cause))
            .write_text_content(BytesText::new(&detail))
            .map(drop)
    };
    case.write_inner_content(problem).map(drop)
}
