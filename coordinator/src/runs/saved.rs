//! Saved prompts, datasets and tool reviews, each with its versions.

use std::sync::Arc;

use evalfarm_evalfile::files::Files;
use evalfarm_model::template::variables;
use evalfarm_model::text::{excerpt, printable};
use evalfarm_proto::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::runs::views::page_size;
use crate::store::SavedRow;
use crate::{Coordinator, Error, Result, now_ms, timestamp};

const MAX_NAME_CHARS: usize = 128;
const MAX_BYTES: usize = 32 << 20;
const MAX_HEAD_BYTES: usize = 64 << 10;
const NAMES_OFFERED: u32 = 20;
const HEADS_A_READ: u32 = 500;

pub trait Item: Serialize + DeserializeOwned + Send + Sync {
    const KIND: &str;
    fn name(&self) -> &str;
    fn stamp(&mut self) -> &mut Option<Stamp>;
    /// What a list shows of it.
    fn head(&self) -> Self;
    fn tags(&self) -> &[String];
}

impl Item for SavedPrompt {
    const KIND: &str = "prompt";

    fn name(&self) -> &str {
        &self.name
    }

    fn stamp(&mut self) -> &mut Option<Stamp> {
        &mut self.stamp
    }

    fn head(&self) -> Self {
        Self {
            content: String::new(),
            ..self.clone()
        }
    }

    fn tags(&self) -> &[String] {
        &self.tags
    }
}

impl Item for SavedDataset {
    const KIND: &str = "dataset";

    fn name(&self) -> &str {
        &self.name
    }

    fn stamp(&mut self) -> &mut Option<Stamp> {
        &mut self.stamp
    }

    fn head(&self) -> Self {
        Self {
            cases: Vec::new(),
            ..self.clone()
        }
    }

    fn tags(&self) -> &[String] {
        &self.tags
    }
}

impl Item for ToolReview {
    const KIND: &str = "review";

    fn name(&self) -> &str {
        &self.server
    }

    fn stamp(&mut self) -> &mut Option<Stamp> {
        &mut self.stamp
    }

    fn head(&self) -> Self {
        Self {
            findings: Vec::new(),
            ..self.clone()
        }
    }

    fn tags(&self) -> &[String] {
        &[]
    }
}

pub fn verify_name(name: &str) -> Result<()> {
    let is_plain = name.trim() == name && excerpt(name, MAX_NAME_CHARS) == name;
    if name.is_empty() || !is_plain {
        return Err(Error::Request(format!(
            "a name has 1 to {MAX_NAME_CHARS} characters, on one line"
        )));
    }
    Ok(())
}

impl Coordinator {
    pub(crate) async fn find_saved<T: Item>(
        &self,
        name: &str,
        version: Option<u32>,
    ) -> Result<Option<T>> {
        let row = self.store.saved(T::KIND, &printable(name), version).await?;
        Ok(row.map(|row| serde_json::from_str(&row.body)).transpose()?)
    }

    pub(crate) async fn saved<T: Item>(
        &self,
        SavedRequest { name, version }: SavedRequest,
    ) -> Result<T> {
        match self.find_saved(&name, version).await? {
            Some(item) => Ok(item),
            None => Err(self.not_saved::<T>(&name, version).await?),
        }
    }

    async fn not_saved<T: Item>(&self, name: &str, version: Option<u32>) -> Result<Error> {
        let (heads, _) = self.heads::<T>(NAMES_OFFERED, 0).await?;
        let names: Vec<_> = heads.iter().map(T::name).collect();
        let choices = if names.is_empty() {
            "Save one first".to_owned()
        } else {
            format!("Choose from: {}", names.join(", "))
        };
        let version = version
            .map(|version| format!(" with a version {version}"))
            .unwrap_or_default();
        Ok(Error::NotSaved {
            kind: T::KIND,
            name: format!("`{}`{version}", excerpt(name, MAX_NAME_CHARS)),
            choices,
        })
    }

    async fn heads<T: Item>(&self, limit: u32, offset: u32) -> Result<(Vec<T>, u64)> {
        let (heads, total) = self.store.saved_heads(T::KIND, limit, offset).await?;
        Ok((
            heads
                .iter()
                .map(|head| serde_json::from_str(head))
                .collect::<serde_json::Result<_>>()?,
            total,
        ))
    }

    /// One page, and how many match in all.
    pub(crate) async fn list_saved<T: Item>(
        &self,
        request: ListSavedRequest,
    ) -> Result<(Vec<T>, u64)> {
        let limit = page_size(request.limit, 20, 200);
        if request.tags.is_empty() {
            return self.heads(limit, request.offset).await;
        }
        // Tags are inside each head's JSON, so every head is read.
        let mut page = Vec::new();
        let mut total = 0;
        for offset in (0..).step_by(HEADS_A_READ as usize) {
            let (heads, _) = self.heads::<T>(HEADS_A_READ, offset).await?;
            if heads.is_empty() {
                break;
            }
            for head in heads
                .into_iter()
                .filter(|head| request.tags.iter().all(|tag| head.tags().contains(tag)))
            {
                if total >= u64::from(request.offset) && page.len() < limit as usize {
                    page.push(head);
                }
                total += 1;
            }
        }
        Ok((page, total))
    }

    pub(crate) async fn delete_saved<T: Item>(&self, name: &str) -> Result<DeletedVersions> {
        match self.store.delete_saved(T::KIND, &printable(name)).await? {
            0 => Err(self.not_saved::<T>(name, None).await?),
            versions => Ok(DeletedVersions { versions }),
        }
    }

    /// False when another writer got that version first.
    async fn add_version<T: Item>(
        &self,
        item: &mut T,
        version: u32,
        saved_by: &str,
    ) -> Result<bool> {
        verify_name(item.name())?;
        let saved_at_ms = now_ms();
        *item.stamp() = Some(Stamp {
            version,
            saved_by: saved_by.to_owned(),
            saved_at: timestamp(saved_at_ms),
        });
        let (head, body) = (
            serde_json::to_string(&item.head())?,
            serde_json::to_string(item)?,
        );
        if head.len() > MAX_HEAD_BYTES {
            return Err(Error::TooLarge {
                what: "the list of tags and variables",
                limit: "64 KiB".to_owned(),
            });
        }
        if body.len() > MAX_BYTES {
            return Err(Error::TooLarge {
                what: "what is to be saved",
                limit: format!("{} MiB", MAX_BYTES >> 20),
            });
        }
        let (kind, name) = (T::KIND.to_owned(), item.name().to_owned());
        self.store
            .insert_saved(&SavedRow {
                kind,
                name,
                version,
                head,
                body,
                saved_at_ms,
            })
            .await
    }

    /// The earlier versions stay, so replacing loses nothing.
    pub(crate) async fn save_newest<T: Item>(&self, mut item: T, caller: &str) -> Result<T> {
        loop {
            let newest = self
                .store
                .saved(T::KIND, &printable(item.name()), None)
                .await?
                .map_or(0, |row| row.version);
            if self.add_version(&mut item, newest + 1, caller).await? {
                return Ok(item);
            }
        }
    }

    pub(crate) async fn store_prompt(
        &self,
        mut prompt: SavedPrompt,
        caller: &str,
    ) -> Result<SavedPrompt> {
        if prompt.content.trim().is_empty() {
            return Err(Error::Request("a prompt needs content".to_owned()));
        }
        let seen = std::mem::replace(
            &mut prompt.checksum,
            hex::encode(Sha256::digest(&prompt.content)),
        );
        if prompt.variables.is_empty() {
            prompt.variables = variables(&prompt.content);
        }
        let mut has_lost = false;
        loop {
            let version = match self.find_saved::<SavedPrompt>(&prompt.name, None).await? {
                None if seen.is_empty() => 1,
                None => return Err(Error::PromptGone(excerpt(&prompt.name, MAX_NAME_CHARS))),
                Some(newest) if has_lost || newest.checksum != seen => {
                    let version = newest.version();
                    return Err(Error::PromptChanged {
                        name: newest.name,
                        version,
                        checksum: newest.checksum,
                    });
                }
                Some(newest) => {
                    if prompt.tags.is_empty() {
                        prompt.tags.clone_from(&newest.tags);
                    }
                    newest.version() + 1
                }
            };
            if self.add_version(&mut prompt, version, caller).await? {
                return Ok(prompt);
            }
            has_lost = true;
        }
    }

    /// Gives it back without its cases.
    pub(crate) async fn store_dataset(
        &self,
        dataset: SavedDataset,
        caller: &str,
    ) -> Result<SavedDataset> {
        if dataset.cases.is_empty() {
            return Err(Error::Request(
                "a dataset needs at least one case".to_owned(),
            ));
        }
        Ok(self
            .save_newest(
                SavedDataset {
                    case_count: dataset.cases.len() as u64,
                    ..dataset
                },
                caller,
            )
            .await?
            .head())
    }

    /// For a loader on a blocking thread.
    pub(crate) fn with_saved(&self, files: Arc<dyn Files>) -> impl Files + use<> {
        let client = client::over(self.service());
        client::with_saved(files, async move || Ok(client.clone()))
    }
}
