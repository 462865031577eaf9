//! Cases down, agents across.

use evalfarm_proto::{CaseCell, CaseGrid};
use maud::{Markup, html};

use super::Links;
use super::parts::name;
use crate::address;

fn shade(
    CaseCell {
        passed,
        failed,
        errored,
        ..
    }: CaseCell,
) -> &'static str {
    match (passed, failed, errored) {
        (0, 0, 0) => "none",
        (0, 0, _) => "errors",
        (_, 0, _) => "all",
        (0, _, _) => "no",
        _ if passed >= failed => "most",
        _ => "few",
    }
}

/// The words carry the meaning too, so that it does not rest on colour.
fn words(
    CaseCell {
        passed,
        failed,
        errored,
        ..
    }: CaseCell,
    repeats: u32,
) -> String {
    match (passed + failed, errored) {
        (0, _) => "error".to_owned(),
        _ if repeats == 1 => if passed == 1 { "pass" } else { "fail" }.to_owned(),
        (scored, 0) => format!("{passed}/{scored}"),
        (scored, _) => format!("{passed}/{scored}*"),
    }
}

pub fn heat_map(run: u64, repeats: u32, grid: &CaseGrid, links: Links) -> Markup {
    let has_errors = grid
        .cases
        .iter()
        .flat_map(|case| &case.cells)
        .any(|cell| cell.errored > 0);
    html! {
        .scroll role="group" aria-label="Cases by agent" tabindex="0" { table.heat {
            thead { tr { th scope="col" { "Case" } @for agent in &grid.agents { th scope="col" { (name(agent)) } } } }
            tbody { @for case in &grid.cases { tr {
                th scope="row" { (name(&case.case_id)) }
                @for &cell in &case.cells {
                    td.(shade(cell)) {
                        @if shade(cell) == "none" {
                            span { "–" }
                        } @else {
                            (links.to(address::job(run, cell.job), words(cell, repeats)))
                        }
                    }
                }
            } } }
        } }
        @if repeats > 1 {
            p.foot {
                "Each cell has the tries that passed, of those that were scored." @if
                has_errors { " * Others errored." }
            }
        }
    }
}
