//! Charts that fit in a table's cell. Each stands beside its figures, so screen readers pass over it.

use evalfarm_proto::{Counts, Interval};
use maud::{Markup, html};

pub use super::scale::Scale;
use super::scale::share;

pub fn ends(intervals: impl IntoIterator<Item = Interval>) -> impl Iterator<Item = f64> {
    intervals
        .into_iter()
        .flat_map(|interval| [interval.low, interval.high])
}

/// A value with its interval. `tone` colours it.
pub fn interval(interval: Option<Interval>, scale: Scale, tone: &str) -> Markup {
    let at = |value| share(scale.place(value));
    html! {
        svg.interval.(tone) aria-hidden="true" {
            line.track x1="0" x2="100%" y1="50%" y2="50%" {}
            @if scale.low < 0.0 { line.zero x1=(at(0.0)) x2=(at(0.0)) y1="0" y2="100%" {} }
            @if let Some(Interval { value, low, high }) = interval {
                line.range x1=(at(low)) x2=(at(high)) y1="50%" y2="50%" {}
                circle cx=(at(value)) cy="50%" r="4" {}
            }
        }
    }
}

/// Parts of a whole, each with its tone.
pub fn stacked(parts: &[(&str, f64)], whole: f64) -> Markup {
    let widths = parts.iter().map(|&(tone, part)| {
        (
            tone,
            (part / whole.max(f64::MIN_POSITIVE) * 100.0).min(100.0),
        )
    });
    let placed = widths.scan(0.0, |end, (tone, width)| {
        Some((tone, std::mem::replace(end, *end + width), width))
    });
    html! {
        svg.stacked aria-hidden="true" {
            @for (tone, start, width) in placed.filter(|part| part.2 > 0.0) {
                rect.(tone) x=(share(start)) width=(share(width.max(0.3))) height="100%" {}
            }
        }
    }
}

pub fn progress(jobs: Counts) -> Markup {
    let parts = [
        ("good", jobs.passed),
        ("bad", jobs.failed),
        ("warn", jobs.errored),
    ];
    stacked(
        &parts.map(|(tone, jobs)| (tone, jobs as f64)),
        jobs.planned as f64,
    )
}
