//! The first user message: the attachments, then the prompt.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use evalfarm_model::result::{ErrorKind, JobError};
use evalfarm_model::spec::{Attachment, AttachmentSource, Provider};
use serde::Serialize;
use serde_json::{Value, json};

use super::api::Api;
use super::codec::{Media, MediaSource, PDF, is_image};
use super::conversation::{MediaCount, UserMessage};
use super::provider_error;

#[derive(Serialize)]
#[serde(tag = "role", rename = "user")]
pub struct User<T> {
    pub content: T,
}

pub fn text_part(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn is_text(media_type: &str) -> bool {
    media_type.starts_with("text/")
        || ["json", "xml", "yaml"]
            .iter()
            .any(|format| media_type.ends_with(format))
}

pub fn user_message(
    api: Api,
    provider: Provider,
    prompt: &str,
    attachments: &[(Attachment, Option<Bytes>)],
) -> Result<UserMessage, JobError> {
    let (codec, mut media) = (api.codec(), MediaCount::default());
    if attachments.is_empty() {
        return Ok(UserMessage {
            api,
            json: codec.user_says(prompt),
            media,
            source: None,
        });
    }
    let mut content = Vec::new();
    for (
        Attachment {
            name,
            media_type,
            source,
        },
        bytes,
    ) in attachments
    {
        let is_media = is_image(media_type) || media_type == PDF;
        let as_media = |source| {
            codec.media(
                provider,
                &Media {
                    name,
                    media_type,
                    source,
                },
            )
        };
        let part = match (source, bytes) {
            (AttachmentSource::Url(url), _) if is_media => {
                media.add(0);
                as_media(MediaSource::Url(url))
            }
            (_, Some(bytes)) if is_media => {
                let encoded = BASE64_STANDARD.encode(bytes);
                media.add(encoded.len());
                codec.media(
                    provider,
                    &Media {
                        name,
                        media_type,
                        source: MediaSource::Base64(&encoded),
                    },
                )
            }
            (_, Some(bytes)) if is_text(media_type) => Some(codec.text(&format!(
                "Attached file {name}:\n{}",
                String::from_utf8_lossy(bytes)
            ))),
            _ => None,
        };
        content.push(part.ok_or_else(|| {
            let message = format!(
                "Provider `{}` cannot take the attachment `{name}` ({media_type}) in this form. \
                 Attach a PNG, JPEG, GIF, WebP, PDF or text file by its `path`.",
                provider.name()
            );
            provider_error(ErrorKind::Rejected, message)
        })?);
    }
    content.extend((!prompt.trim().is_empty()).then(|| codec.text(prompt)));
    Ok(UserMessage {
        api,
        json: codec.user_shows(content),
        media,
        source: None,
    })
}
