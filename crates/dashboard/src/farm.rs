//! Workers, backlog and the quota in use.

use evalfarm_model::text::excerpt;
use evalfarm_proto::{FarmStatus, GetStatusRequest, QuotaUse, Worker};
use evalfarm_report::figures::{count, counted};
use evalfarm_report::html::bars::stacked;
use evalfarm_report::html::parts::{badge, card, empty, more, name, notice, table, tile};
use maud::{Markup, html};

use super::layout::{Section, View, titled};
use super::runs::in_progress;
use super::{PageRequest, Result};

const MAX_ROWS: usize = 300;

fn meter(used: f64, limit: Option<f64>, unit: &str) -> Markup {
    let whole = |figure: f64| count(figure.round() as u64);
    html! {
        @if let Some(limit) = limit { (stacked(&[("busy", used)], limit)) }
        small { (whole(used)) @if let Some(limit) = limit { " of " (whole(limit)) } " " (unit) }
    }
}

fn quota(limits: &[QuotaUse]) -> Markup {
    let rows = html! { @for limit in limits.iter().take(MAX_ROWS) { tr {
        th scope="row" { (name(&limit.resource)) }
        td.chart {
            @for unit in &limit.units {
                (meter(unit.used_per_minute, unit.limit_per_minute, &format!("{} a minute", unit.unit)))
            }
        }
        td.chart { (meter(limit.in_flight.into(), limit.most_in_flight.map(f64::from), "at once")) }
        td.figure { (count(limit.waiting.into())) }
    } } };
    let body = match limits {
        [] => empty(
            "No quota is in use",
            "Each model and server shows here while jobs call it, with its limit if one is set, announced or learnt.",
        ),
        _ => table(
            "Quota in use",
            &["Model or server", "Rate", "In flight", ">Waiting"],
            rows,
        ),
    };
    card("Quota in use", "", body)
}

fn workers(workers: &[Worker]) -> Markup {
    let rows = html! { @for worker in workers.iter().take(MAX_ROWS) { tr {
        th scope="row" { (name(&worker.name)) small { "version " (name(&worker.version)) } }
        td { (name(&worker.pools.join(", "))) }
        td.chart { (meter(worker.running as f64, Some(worker.slots as f64), "slots")) }
        td.text {
            @if worker.trouble.is_empty() { (badge(if worker.draining { "draining" } else { "ready" })) }
            @else { span.badge.bad { "in trouble" } small { (excerpt(&worker.trouble, 300)) } }
        }
    } } };
    let body = match workers {
        [] => empty(
            "No workers",
            html! { "Runs wait until there is one. Start it with " code { "evalfarm worker" } "." },
        ),
        _ => {
            html! {
                (table("Workers", &["Worker", "Pools", "Running", "State"], rows))
                (more(MAX_ROWS, workers.len() as u64))
            }
        }
    };
    card("Workers", "", body)
}

pub async fn page(page_request: PageRequest) -> Result {
    let FarmStatus {
        workers: all,
        pools,
        runs,
        leader,
        quota: limits,
    } = page_request
        .farm()
        .get_status(GetStatusRequest {})
        .await?
        .into_inner();
    let about = match leader.as_str() {
        _ if page_request.site.is_local => {
            "This process is the whole farm. Runs from a terminal bring their own worker, which is not listed."
                .to_owned()
        }
        "" => "No coordinator leads just now.".to_owned(),
        leader => format!("Led by {leader}."),
    };
    let sum = |part: fn(&Worker) -> u64| all.iter().map(part).sum::<u64>();
    let rows = html! { @for pool in &pools { tr {
        th scope="row" { (name(&pool.name)) }
        @for figure in [pool.workers, pool.slots, pool.backlog] { td.figure { (count(figure)) } }
    } } };
    let body = html! {
        (titled("Farm", &about, ""))
        .stack {
            @if leader.is_empty() && !page_request.site.is_local {
                (notice(
                    "warn", "No run is fed until a coordinator takes the lead. Check that they can reach Postgres."
                ))
            }
        }
        dl.tiles {
            (tile(
                "Workers", count(all.len() as u64),
                format!("in {}", counted(pools.iter().filter(|pool| pool.workers > 0).count() as u64, "pool"))
            ))
            (tile(
                "Jobs running", count(sum(|worker| worker.running)),
                format!("of {}", counted(sum(|worker| worker.slots), "slot"))
            ))
            (tile("Backlog", count(pools.iter().map(|pool| pool.backlog).sum()), "open jobs, running or not"))
        }
        .stack { (in_progress(&runs)) }
        (quota(&limits))
        (workers(&all))
        .stack {
            @if pools.len() > 1 {
                (card("Pools", "", table("Pools", &["Pool", ">Workers", ">Slots", ">Backlog"], rows)))
            }
        }
    };
    Ok(View::new(Section::Farm, "Farm", body)
        .live(true)
        .shown_to(&page_request))
}
