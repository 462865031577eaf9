//! Fields and buttons.

use maud::{Markup, Render, html};

use super::parts::name;
use crate::figures::in_words;

pub fn field(label: &str, control: impl Render) -> Markup {
    html! { label.field { span { (label) } (control) } }
}

pub fn input(label: &str, key: &str, value: &str, example: &str) -> Markup {
    field(
        label,
        html! { input type="text" name=(key) value=(value) placeholder=(example) spellcheck="false"; },
    )
}

/// Each option is its value and its words.
pub fn select<'a>(
    label: &str,
    key: &str,
    chosen: &str,
    options: impl IntoIterator<Item = (&'a str, String)>,
) -> Markup {
    let options = html! { @for (value, words) in options { option value=(value) selected[value == chosen] { (words) } } };
    field(label, html! { select name=(key) { (options) } })
}

/// It is left out while there is nothing to choose from. A value from the URL is always among the options.
pub fn filter(label: &str, key: &str, chosen: &str, values: &[impl AsRef<str>]) -> Markup {
    let known = || values.iter().map(AsRef::as_ref);
    let stray =
        Some(chosen).filter(|chosen| !chosen.is_empty() && known().all(|value| value != *chosen));
    let words = |value: &str| {
        if key == "status" {
            in_words(value)
        } else {
            name(value)
        }
    };
    let options = [("", "All".to_owned())]
        .into_iter()
        .chain(known().chain(stray).map(|value| (value, words(value))));
    html! { @if !values.is_empty() || stray.is_some() { (select(label, key, chosen, options)) } }
}

/// Its values go into the URL.
pub fn filters(action: &str, fields: Markup) -> Markup {
    html! { form.filters action=(action) { (fields) button { "Apply" } } }
}

/// `busy` is what it says while the request is under way.
pub fn action(address: String, words: &str, busy: &str) -> Markup {
    html! { form method="post" action=(address) { button data-busy=(busy) { (words) } } }
}

pub fn tabs(label: &str, current: &str, tabs: &[(&str, String)]) -> Markup {
    html! {
        nav.tabs aria-label=(label) {
            @for (words, address) in tabs {
                a href=(address) aria-current=[(*words == current).then_some("page")] { (words) }
            }
        }
    }
}

/// Links to the first page and to the next, where they lead somewhere.
pub fn pager(first: Option<String>, next: Option<String>) -> Markup {
    html! {
        @if first.is_some() || next.is_some() {
            p.foot.pager {
                @if let Some(first) = first { a.button href=(first) { "First page" } }
                @if let Some(next) = next { a.button href=(next) rel="next" { "Next page" } }
            }
        }
    }
}
