//! Lines over time, and cost against quality. Places are percentages, so text keeps its size at any width.

use evalfarm_proto::Interval;
use maud::{Markup, html};

use super::bars::ends;
use super::scale::{Scale, share};

/// With more, points are too close to tell apart.
const MAX_POINTS_DRAWN: usize = 60;
/// Of the plot's height.
const LABEL_HEIGHT: f64 = 7.0;

pub struct Point {
    pub value: Option<Interval>,
    /// The words and the address of a point that can be hovered and clicked.
    pub hover: Option<(String, String)>,
    /// The classes of the marks that stand here.
    pub marks: Vec<&'static str>,
}

pub fn exact(value: f64) -> Interval {
    Interval {
        value,
        low: value,
        high: value,
    }
}

pub fn whole_percent(rate: f64) -> String {
    format!("{:.0}%", rate * 100.0)
}

pub fn milliseconds(ms: f64) -> String {
    if ms < 10.0 {
        format!("{} ms", evalfarm_proto::rounded(ms))
    } else {
        crate::figures::duration(ms as u64)
    }
}

pub fn small_dollars(usd: f64) -> String {
    format!("${}", evalfarm_proto::rounded(usd))
}

fn across(place: usize, count: usize) -> f64 {
    if count < 2 {
        50.0
    } else {
        place as f64 / (count - 1) as f64 * 100.0
    }
}

fn path(points: impl Iterator<Item = (f64, f64)>) -> String {
    points.map(|(x, y)| format!("{x:.1},{y:.1} ")).collect()
}

/// The line with its band. Points without a value are passed over.
fn line(values: &[Option<Interval>], scale: Scale) -> Markup {
    let along = |part: fn(Interval) -> f64| {
        let known = values
            .iter()
            .enumerate()
            .filter_map(move |(place, value)| Some((place, part((*value)?))));
        known.map(move |(place, value)| (across(place, values.len()), 100.0 - scale.place(value)))
    };
    html! {
        svg viewBox="0 0 100 100" preserveAspectRatio="none" {
            @if values.iter().flatten().any(|value| value.low < value.high) {
                polygon.band points=(path(along(|value| value.high).chain(along(|value| value.low).rev()))) {}
            }
            polyline.line points=(path(along(|value| value.value))) {}
        }
    }
}

fn levels(scale: Scale, words: fn(f64) -> String) -> Markup {
    html! {
        @for tick in scale.ticks() {
            @let y = share(100.0 - scale.place(tick));
            line.level x1="0" x2="100%" y1=(y) y2=(y) {}
            text.level x="-8" y=(y) { (words(tick)) }
        }
    }
}

pub fn sparkline(rates: &[Option<Interval>]) -> Markup {
    let scale = Scale::of_rates(ends(rates.iter().flatten().copied()));
    html! {
        svg.sparkline aria-hidden="true" {
            (line(rates, scale))
            @if let Some(Some(last)) = rates.last() {
                circle cx=(share(across(rates.len() - 1, rates.len()))) cy=(share(100.0 - scale.place(last.value)))
                    r="2.5" {}
            }
        }
    }
}

/// `dates` go under its two ends. The table beside it has the same figures and links, for keyboards and screen readers.
pub fn over_time(
    title: &str,
    points: &[Point],
    scale: Scale,
    words: fn(f64) -> String,
    dates: [&str; 2],
) -> Markup {
    let values: Vec<_> = points.iter().map(|point| point.value).collect();
    let is_drawn = |place, point: &Point| {
        points.len() <= MAX_POINTS_DRAWN || place + 1 == points.len() || !point.marks.is_empty()
    };
    html! {
        figure.plot {
            figcaption { (title) }
            svg aria-hidden="true" {
                (levels(scale, words))
                (line(&values, scale))
                @for (place, point) in points.iter().enumerate().rev().filter(|&(place, point)| is_drawn(place, point))
                    .take(MAX_POINTS_DRAWN) {
                    @let x = share(across(place, points.len()));
                    @for mark in &point.marks { line.mark.(mark) x1=(x) x2=(x) y1="0" y2="100%" {} }
                    @if let Some(value) = point.value {
                        @let y = |value| share(100.0 - scale.place(value));
                        @if points.len() == 1 { line.whisker x1=(x) x2=(x) y1=(y(value.low)) y2=(y(value.high)) {} }
                        @if let Some((words, address)) = &point.hover {
                            a href=(address) tabindex="-1" {
                                circle cx=(x) cy=(y(value.value)) r="3" { title { (words) } }
                            }
                        }
                    }
                }
                text.tick.first x="0" y="100%" dy="20" { (dates[0]) }
                text.tick.last x="100%" y="100%" dy="20" { (dates[1]) }
            }
        }
    }
}

pub struct Contender {
    pub name: String,
    pub expense: f64,
    pub rate: Interval,
    pub on_frontier: bool,
}

/// Best first. Each label is moved down until it is clear of those near it, and left out when there is no room.
fn label_heights(places: &[(f64, f64)]) -> Vec<Option<f64>> {
    let mut taken: Vec<(f64, f64)> = Vec::new();
    let mut place = |&(x, y): &(f64, f64)| {
        let is_clear = |y: &f64| {
            taken.iter().all(|other| {
                (other.0 > 50.0) != (x > 50.0) && (other.0 - x).abs() > 60.0
                    || (other.1 - y).abs() >= LABEL_HEIGHT
            })
        };
        let free = [0.0, 1.0, -1.0]
            .into_iter()
            .map(|rows| y + rows * LABEL_HEIGHT)
            .find(is_clear)?;
        taken.push((x, free));
        Some(free)
    };
    places.iter().map(&mut place).collect()
}

pub fn against_quality(axis: &str, contenders: &[Contender], words: fn(f64) -> String) -> Markup {
    let (wide, tall) = (
        Scale::from_zero(contenders.iter().map(|contender| contender.expense)),
        Scale::of_rates(ends(contenders.iter().map(|contender| contender.rate))),
    );
    let places: Vec<_> = contenders
        .iter()
        .map(|own| (wide.place(own.expense), 100.0 - tall.place(own.rate.value)))
        .collect();
    let frontier = contenders
        .iter()
        .zip(&places)
        .filter(|(contender, _)| contender.on_frontier)
        .map(|(_, place)| *place);
    html! {
        figure.plot.tall {
            figcaption { "Pass rate, with its 95% interval, against " (axis) }
            svg aria-hidden="true" {
                (levels(tall, whole_percent))
                @for tick in wide.ticks() { text.tick x=(share(wide.place(tick))) y="100%" dy="20" { (words(tick)) } }
                svg viewBox="0 0 100 100" preserveAspectRatio="none" { polyline.frontier points=(path(frontier)) {} }
                @for ((contender, &(x, y)), label) in contenders.iter().zip(&places).zip(label_heights(&places)) {
                    g.dominated[!contender.on_frontier] {
                        @let end = |rate| share(100.0 - tall.place(rate));
                        line.whisker x1=(share(x)) x2=(share(x)) y1=(end(contender.rate.low))
                            y2=(end(contender.rate.high)) {}
                        circle cx=(share(x)) cy=(share(y)) r="5" { title { (contender.name) } }
                        @if let Some(y) = label {
                            text.label.last[x > 50.0] x=(share(x)) y=(share(y))
                                dx=(if x > 50.0 { -10 } else { 10 }) { (contender.name) }
                        }
                    }
                }
            }
        }
    }
}
