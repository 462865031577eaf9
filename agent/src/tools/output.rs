//! Turns a tool's result into what the model and the trace are given.

use evalfarm_core::trace::ToolCall;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

use crate::model::{Image, is_image};
use crate::{Access, redact};

/// Fills in the event, and returns the images that go to the model beside its text.
pub fn record(result: CallToolResult, event: &mut ToolCall, access: &dyn Access) -> Vec<Image> {
    event.is_error = result.is_error.unwrap_or(false);
    let mut lines = Vec::new();
    if let Some(value) = &result.structured_content {
        let json = event.structured.insert(redact::json(&redact::raw(value), access));
        let texts: Vec<_> = result.content.iter().filter_map(|block| Some(block.as_text()?.text.as_str())).collect();
        lines.extend(super::structured::adds_to(value, &texts).then(|| json.get().to_owned()));
    }
    let mut images = Vec::new();
    let mut binary = |media_type: String, base64: String| {
        if !is_image(&media_type) {
            return format!("[{media_type} content, which cannot be shown]");
        }
        let note = format!("[{media_type}]");
        images.push(Image { media_type, base64: redact::text(base64, access) });
        note
    };
    for block in result.content {
        if !matches!(block, ContentBlock::Text(_)) {
            event.other_content.push(redact::json(&redact::raw(&block), access));
        }
        lines.push(match block {
            ContentBlock::Text(content) => content.text,
            ContentBlock::Image(image) => binary(image.mime_type, image.data),
            ContentBlock::Audio(audio) => binary(audio.mime_type, audio.data),
            ContentBlock::ResourceLink(link) => format!("[resource {}: {}]", link.name, link.uri),
            ContentBlock::Resource(embedded) => match embedded.resource {
                ResourceContents::TextResourceContents { text, .. } => text,
                ResourceContents::BlobResourceContents { mime_type, blob, .. } => {
                    binary(mime_type.unwrap_or_else(|| "binary".into()), blob)
                }
                _ => continue,
            },
            _ => continue,
        });
    }

    let text = lines.into_iter().reduce(|text, line| text + "\n" + &line).unwrap_or_default();
    // Anthropic refuses an error result that is empty.
    event.text = if event.is_error && text.is_empty() { "The tool failed.".into() } else { redact::text(text, access) };
    images
}
