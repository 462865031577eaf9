//! Markdown that a model wrote.

use evalfarm_model::text::printable;
use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};

/// Its own headings stay below the page's.
fn lowered(level: HeadingLevel) -> HeadingLevel {
    HeadingLevel::try_from(level as usize + 1).unwrap_or(HeadingLevel::H6)
}

/// HTML in it stays text. So do links and images, since an address can carry data away.
pub fn prose(markdown: &str) -> Markup {
    let (markdown, mut addresses) = (printable(markdown), Vec::new());
    let events =
        Parser::new_ext(&markdown, Options::ENABLE_TABLES).filter_map(|event| match event {
            Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
            Event::Start(Tag::HtmlBlock) => Some(Event::Start(Tag::Paragraph)),
            Event::End(TagEnd::HtmlBlock) => Some(Event::End(TagEnd::Paragraph)),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                addresses.push(dest_url);
                None
            }
            Event::End(TagEnd::Link | TagEnd::Image) => addresses
                .pop()
                .map(|address| Event::Text(format!(" ({address})").into())),
            Event::Start(Tag::Heading { level, .. }) => Some(Event::Start(Tag::Heading {
                level: lowered(level),
                id: None,
                classes: Vec::new(),
                attrs: Vec::new(),
            })),
            Event::End(TagEnd::Heading(level)) => Some(Event::End(TagEnd::Heading(lowered(level)))),
            // Alignment would be an inline style.
            Event::Start(Tag::Table(_)) => Some(Event::Start(Tag::Table(Vec::new()))),
            other => Some(other),
        });
    let mut written = String::new();
    pulldown_cmark::html::push_html(&mut written, events);
    html! { .prose { (PreEscaped(written)) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_links_and_images_stay_text() {
        let page = prose(
            "# Fees\n\n<script>x()</script>\n\n**b** <i>c</i> [d](javascript:e) ![f](http://g)\n\n|h|\n|-:|\n|1|",
        )
        .0;
        assert!(
            page.contains("<h2>Fees</h2>")
                && page.contains("<strong>b</strong>")
                && page.contains("d (javascript:e)")
        );
        for markup in ["<script", "<i>", "<a", "<img", "style="] {
            assert!(!page.contains(markup), "{page}");
        }
    }
}
