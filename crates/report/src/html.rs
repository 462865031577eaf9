//! The components of the dashboard and of `report.html`. All text is escaped, and none of them needs a script or an
//! inline style.

pub mod bars;
pub mod comparison;
pub mod conversation;
pub mod forms;
pub mod heat_map;
pub mod parts;
pub mod plots;
pub mod prose;
pub mod run;
mod scale;
pub mod side_by_side;
pub mod waterfall;

use maud::{DOCTYPE, Markup, Render, html};

pub const STYLE: &str = concat!(
    include_str!("../assets/base.css"),
    include_str!("../assets/components.css"),
    include_str!("../assets/charts.css"),
);

pub fn document(title: &str, head: Markup, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                (head)
            }
            (body)
        }
    };
    page.into_string()
}

/// A file that travels by itself has nothing to link to.
#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    On,
    Off,
}

impl Links {
    pub fn to(self, address: String, content: impl Render) -> Markup {
        html! { @if self == Self::On { a href=(address) { (content) } } @else { span { (content) } } }
    }
}
