//! Turns a tool's result into what the model and the trace are given.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use evalfarm_model::trace::{Raw, ToolCall};
use serde_json::Value;

use crate::mcp::ToolOutput;
use crate::model::{Image, is_image};
use crate::{Access, redact};

/// Fills in the event, and returns the images that go to the model beside its text.
pub fn record(result: ToolOutput, event: &mut ToolCall, access: &dyn Access) -> Vec<Image> {
    event.is_error = result.is_error;
    let mut lines = Vec::new();
    if let Some(value) = &result.structured {
        let json = event.structured.insert(redacted(value, access));
        let texts: Vec<_> = result.content.iter().filter_map(plain_text).collect();
        // Some servers write null for a field that they do not use.
        let is_unused = value.is_null() && !result.content.is_empty();
        lines.extend(
            (!is_unused && super::structured::adds_to(value, &texts))
                .then(|| json.get().to_owned()),
        );
    }
    let mut images = Vec::new();
    for block in &result.content {
        if let Some(text) = plain_text(block) {
            lines.push(text.to_owned());
            continue;
        }
        event.other_content.push(redacted(block, access));
        lines.push(line_for(block, &mut images));
    }

    let text = lines
        .into_iter()
        .reduce(|text, line| text + "\n" + &line)
        .unwrap_or_default();
    // Anthropic refuses an error result that is empty.
    event.text = if event.is_error && text.is_empty() {
        "The tool failed.".into()
    } else {
        redact::text(text, access)
    };
    images
        .into_iter()
        .map(|image| Image {
            base64: redact::text(image.base64, access),
            ..image
        })
        .collect()
}

/// The model is given only an error. The trace keeps what the server sent.
pub fn record_mismatch(
    result: &ToolOutput,
    mismatch: &str,
    event: &mut ToolCall,
    access: &dyn Access,
) {
    event.is_error = true;
    event.text = format!(
        "The result does not match the tool's output schema: {}.",
        redact::excerpt(mismatch, access)
    );
    event.structured = result
        .structured
        .as_ref()
        .map(|value| redacted(value, access));
    event.other_content = result
        .content
        .iter()
        .map(|block| redacted(block, access))
        .collect();
}

fn redacted(value: &Value, access: &dyn Access) -> Raw {
    redact::json(&redact::raw(value), access)
}

fn plain_text(block: &Value) -> Option<&str> {
    block
        .as_str()
        .or_else(|| block["text"].as_str().filter(|_| block["type"] == "text"))
}

/// What stands for a block that is not plain text, whatever its form.
fn line_for(block: &Value, images: &mut Vec<Image>) -> String {
    let kind = block["type"].as_str().unwrap_or("unknown");
    let source = if kind == "resource" {
        &block["resource"]
    } else {
        block
    };
    let field = |name: &str| source[name].as_str();
    if kind == "resource_link" {
        return format!(
            "[resource {}: {}]",
            field("name").unwrap_or_default(),
            field("uri").unwrap_or_default()
        );
    }
    match &source["text"] {
        Value::Null => {}
        Value::String(text) => return text.clone(),
        other => return other.to_string(),
    }
    let media_type = field("mimeType").unwrap_or(kind);
    match field("data")
        .or(field("blob"))
        .filter(|_| is_image(media_type))
        .and_then(canonical_base64)
    {
        Some(base64) => {
            images.push(Image {
                media_type: media_type.to_owned(),
                base64,
            });
            format!("[{media_type}]")
        }
        None => format!("[{media_type} content, which cannot be shown]"),
    }
}

/// A provider would refuse the whole request over an image that is empty, wrapped in lines or not base64.
fn canonical_base64(data: &str) -> Option<String> {
    let data = data
        .split_once(";base64,")
        .map_or(data, |(_, after_data_url)| after_data_url);
    let digits: String = data.split_ascii_whitespace().collect();
    let bytes = STANDARD_NO_PAD.decode(digits.trim_end_matches('=')).ok()?;
    (!bytes.is_empty()).then(|| STANDARD.encode(bytes))
}
