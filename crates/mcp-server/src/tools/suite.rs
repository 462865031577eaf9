//! `eval_suite`.

use evalfarm_proto::{
    DatasetCase, GenerateDatasetRequest, ListSavedRequest, SavedDataset, SavedPrompt, SavedRequest,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Input, as_text, figures};
use crate::Result;
use crate::call::Call;
use crate::reply::{Paging, Reply};

/// Keep prompts and datasets for eval_run. Both have versions.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Arguments {
    /// To update one, give its checksum.
    SavePrompt {
        /// Of the prompt or dataset.
        name: String,
        /// The prompt, with {{variables}}.
        content: String,
        /// The prompt's variables. save_prompt finds them by itself; give them to generate_dataset.
        #[serde(default)]
        variables: Vec<String>,
        /// To save it with, or that all in a list must have.
        #[serde(default)]
        tags: Vec<String>,
        /// Of the version that you are changing.
        #[serde(default)]
        checksum: String,
    },
    GetPrompt {
        name: String,
        /// An earlier version to get.
        version: Option<u32>,
    },
    ListPrompts(Listing),
    /// Deletes all its versions.
    DeletePrompt {
        name: String,
    },
    SaveDataset {
        name: String,
        cases: Vec<Case>,
        #[serde(default)]
        tags: Vec<String>,
    },
    GetDataset {
        name: String,
        version: Option<u32>,
        limit: Option<u32>,
        offset: Option<u32>,
    },
    ListDatasets(Listing),
    /// Deletes all its versions.
    DeleteDataset {
        name: String,
    },
    /// A model writes the cases.
    GenerateDataset {
        /// What the prompt does.
        prompt_description: String,
        /// The model that writes the cases, as provider:model.
        provider: String,
        /// How many cases to generate. Default 5.
        count: Option<u32>,
        #[serde(default)]
        name: String,
        #[serde(default)]
        variables: Vec<String>,
        #[serde(default)]
        tags: Vec<String>,
    },
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    #[serde(default)]
    tags: Vec<String>,
    limit: Option<u32>,
    offset: Option<u32>,
}

impl Listing {
    fn paging(&self) -> Paging {
        Paging::new(self.limit, self.offset)
    }

    fn request(&self) -> ListSavedRequest {
        let Paging { limit, offset } = self.paging();
        ListSavedRequest {
            limit: limit as u32 + 1,
            offset: offset as u32,
            tags: self.tags.clone(),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// A value for each of the prompt's variables.
    vars: Map<String, Value>,
    /// The reference for factuality and similarity.
    expected: Option<String>,
    description: Option<String>,
}

impl From<Case> for DatasetCase {
    fn from(
        Case {
            vars,
            expected,
            description,
        }: Case,
    ) -> Self {
        let vars = vars
            .into_iter()
            .map(|(name, value)| (name, as_text(&value)))
            .collect();
        Self {
            vars,
            expected,
            description: description.unwrap_or_default(),
        }
    }
}

fn case_json(case: &DatasetCase) -> Value {
    let mut shown = json!({ "vars": case.vars });
    case.expected
        .iter()
        .for_each(|expected| shown["expected"] = json!(expected));
    if !case.description.is_empty() {
        shown["description"] = json!(case.description);
    }
    shown
}

fn with_action(mut data: Value, version: u32) -> Value {
    data["action"] = json!(if version == 1 { "created" } else { "updated" });
    data
}

fn in_detail(prompt: &SavedPrompt) -> Value {
    let SavedPrompt {
        name,
        variables,
        tags,
        checksum,
        ..
    } = prompt;
    json!({ "name": name, "variables": variables, "version": prompt.version(), "checksum": checksum, "tags": tags })
}

impl Input for Arguments {
    const TOOL: &str = "eval_suite";

    async fn answer(self, call: &Call) -> Result<Reply> {
        let mut farm = call.farm();
        let deleted = |name| {
            Reply::new(
                json!({ "action": "deleted", "name": name }),
                "Runs that used it are kept.",
            )
        };
        Ok(match self {
            Self::SavePrompt {
                name,
                content,
                variables,
                tags,
                checksum,
            } => {
                let prompt = SavedPrompt {
                    name,
                    content,
                    variables,
                    tags,
                    checksum,
                    stamp: None,
                };
                let saved = farm.save_prompt(prompt).await?.into_inner();
                let next = format!("Run it with eval_run, as prompt_name {:?}.", saved.name);
                Reply::new(with_action(in_detail(&saved), saved.version()), next).hints([format!(
                    "Each case must give these variables: {}.",
                    json!(saved.variables)
                )])
            }
            Self::GetPrompt { name, version } => {
                let prompt = farm
                    .get_prompt(SavedRequest { name, version })
                    .await?
                    .into_inner();
                let mut data = in_detail(&prompt);
                data["content"] = prompt.content.into();
                Reply::new(
                    data,
                    "To change it, call save_prompt with the newest version's checksum.",
                )
                .uncut()
            }
            Self::ListPrompts(listing) => {
                let listed = farm.list_prompts(listing.request()).await?.into_inner();
                Reply::new(
                    json!({ "total": listed.total }),
                    "Read one with get_prompt, or add one with save_prompt.",
                )
                .paged(
                    "prompts",
                    listing
                        .paging()
                        .of_rest(listed.prompts.iter().map(figures::prompt)),
                )
            }
            Self::DeletePrompt { name } => {
                farm.delete_prompt(SavedRequest {
                    name: name.clone(),
                    version: None,
                })
                .await?;
                deleted(name)
            }
            Self::SaveDataset { name, cases, tags } => {
                let cases = cases.into_iter().map(Into::into).collect();
                let dataset = SavedDataset {
                    name,
                    cases,
                    tags,
                    ..SavedDataset::default()
                };
                let saved = farm.save_dataset(dataset).await?.into_inner();
                let next = format!("Use it in eval_run, as dataset_name {:?}.", saved.name);
                Reply::new(with_action(figures::dataset(&saved), saved.version()), next)
            }
            Self::GetDataset {
                name,
                version,
                limit,
                offset,
            } => {
                let dataset = farm
                    .get_dataset(SavedRequest { name, version })
                    .await?
                    .into_inner();
                let paging = Paging::new(limit, offset);
                let paging = Paging {
                    limit: limit.map_or(usize::MAX, |_| paging.limit),
                    ..paging
                };
                Reply::new(
                    figures::dataset(&dataset),
                    "save_dataset replaces all cases, so send it every one to keep.",
                )
                .paged("cases", paging.of_all(dataset.cases.iter().map(case_json)))
                .uncut()
            }
            Self::ListDatasets(listing) => {
                let listed = farm.list_datasets(listing.request()).await?.into_inner();
                Reply::new(
                    json!({ "total": listed.total }),
                    "Read one with get_dataset, or add one with save_dataset.",
                )
                .paged(
                    "datasets",
                    listing
                        .paging()
                        .of_rest(listed.datasets.iter().map(figures::dataset)),
                )
            }
            Self::DeleteDataset { name } => {
                farm.delete_dataset(SavedRequest {
                    name: name.clone(),
                    version: None,
                })
                .await?;
                deleted(name)
            }
            Self::GenerateDataset {
                prompt_description,
                provider,
                count,
                name,
                variables,
                tags,
            } => {
                let count = count.unwrap_or(0);
                let request = GenerateDatasetRequest {
                    model: provider,
                    prompt_description,
                    count,
                    name,
                    variables,
                    tags,
                };
                let saved = farm.generate_dataset(request).await?.into_inner();
                let next = format!(
                    "A model wrote these. Read them with get_dataset {:?} before you run them.",
                    saved.name
                );
                Reply::new(with_action(figures::dataset(&saved), saved.version()), next)
            }
        })
    }
}
