//! Files sent with a prompt.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use evalfarm_model::spec::{Attachment, AttachmentSource};
use sha2::{Digest, Sha256};

use super::format::AttachmentEntry;
use super::library::{Library, Start};
use super::problem::{At, Report};
use super::secrets::verify_plain_url;
use super::{Sink, report_unstored};
use crate::files::{decoded, read_at_most};

const MAX_MEBIBYTES: u64 = 20;
const BINARY_TYPES: [&str; 5] = [
    "image/png",
    "image/jpeg",
    "image/gif",
    "image/webp",
    "application/pdf",
];

pub struct Attachments<'a> {
    library: Library<'a>,
    sink: &'a mut dyn Sink,
    stored: HashSet<String>,
    /// The hash of each file that has been read, by path and media type.
    hashes: HashMap<(PathBuf, String), Option<String>>,
}

impl<'a> Attachments<'a> {
    pub fn new(library: Library<'a>, sink: &'a mut dyn Sink) -> Self {
        Self {
            library,
            sink,
            stored: HashSet::new(),
            hashes: HashMap::new(),
        }
    }

    pub fn add(&mut self, entry: AttachmentEntry, report: &mut Report) -> Option<Attachment> {
        if [&entry.path, &entry.data, &entry.url]
            .iter()
            .filter(|source| source.given)
            .count()
            != 1
        {
            report.error(
                entry.at,
                "an attachment needs exactly one of `path`, `data` and `url`",
                "write `path: FILE`",
            );
            return None;
        }
        let (path, url) = (entry.path.value.as_deref(), entry.url.value.as_deref());
        let data = entry
            .data
            .value
            .as_deref()
            .or(url.filter(|url| url.starts_with("data:")));
        let data_url = data.and_then(|data| data.strip_prefix("data:")?.split_once(";base64,"));
        let location = path.or(url
            .filter(|_| data.is_none())
            .and_then(|url| url.split(['?', '#']).next()));
        let file_name = location.and_then(|location| Path::new(location).file_name()?.to_str());
        let name = entry
            .name
            .value
            .as_deref()
            .or(file_name)
            .unwrap_or("attachment");
        let stated = entry
            .media_type
            .value
            .as_deref()
            .or(data_url.map(|(media_type, _)| media_type));
        let guessed = || {
            file_name
                .into_iter()
                .chain([name])
                .find_map(|name| mime_guess::from_path(name).first_raw())
        };
        let Some(media_type) = stated.or_else(guessed).and_then(supported) else {
            let help = format!(
                "set `media_type` to {} or a text/ type",
                BINARY_TYPES.join(", ")
            );
            report.error(
                entry.media_type.at,
                "this attachment is not known to be an image, a PDF or text",
                help,
            );
            return None;
        };
        let source = if let Some(path) = path {
            AttachmentSource::Stored(self.file(path, &media_type, entry.path.at, report)?)
        } else if let Some(data) = data {
            let encoded = data_url
                .map_or(data, |(_, encoded)| encoded)
                .replace(char::is_whitespace, "");
            let Ok(bytes) = STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')) else {
                report.error(
                    entry.at,
                    "this attachment's data is not base64",
                    "encode it, or use `path`",
                );
                return None;
            };
            AttachmentSource::Stored(self.store(
                Ok(bytes.as_slice()),
                &media_type,
                entry.at,
                report,
            )?)
        } else {
            verify_plain_url(
                "url",
                url?,
                entry.url.at,
                "download the file and use `path`",
                report,
            );
            AttachmentSource::Url(super::unfilled::setting("url", url?, entry.url.at, report))
        };
        Some(Attachment {
            name: name.to_owned(),
            media_type,
            source,
        })
    }

    fn file(
        &mut self,
        name: &str,
        media_type: &str,
        at: At,
        report: &mut Report,
    ) -> Option<String> {
        let key = (
            self.library.locate(name, at, Start::LibraryRoot, report)?,
            media_type.to_owned(),
        );
        if let Some(known) = self.hashes.get(&key) {
            return known.clone();
        }
        let hash = self.store(self.library.files.open(&key.0), media_type, at, report);
        self.hashes.insert(key, hash.clone());
        hash
    }

    fn store(
        &mut self,
        content: std::io::Result<impl std::io::Read>,
        media_type: &str,
        at: At,
        report: &mut Report,
    ) -> Option<String> {
        let is_text = media_type.starts_with("text/");
        let bytes = content.and_then(|reader| match is_text {
            true => read_at_most(decoded(reader), MAX_MEBIBYTES),
            false => read_at_most(reader, MAX_MEBIBYTES),
        });
        let bytes = bytes
            .map_err(|error| report.error(at, format!("cannot read this attachment: {error}"), ""))
            .ok()?;
        if is_text && str::from_utf8(&bytes).is_err() {
            report.error(
                at,
                "this text attachment is not UTF-8",
                "save it as UTF-8, or correct its `media_type`",
            );
        }
        let hash = hex::encode(Sha256::digest(&bytes));
        if report.is_clean()
            && self.stored.insert(hash.clone())
            && let Err(error) = self.sink.attachment(&hash, bytes)
        {
            report_unstored(&error, report);
        }
        Some(hash)
    }
}

/// The media type as the spec holds it: one of [`BINARY_TYPES`], or `text/…`.
fn supported(media_type: &str) -> Option<String> {
    let bare = media_type.split(';').next()?.trim().to_lowercase();
    match bare.as_str() {
        "image/jpg" => Some("image/jpeg".into()),
        "application/json" | "application/xml" | "application/yaml" | "application/x-yaml" => {
            Some("text/plain".into())
        }
        other => (BINARY_TYPES.contains(&other) || other.starts_with("text/")).then_some(bare),
    }
}
