//! `eval_suite`.

use evalfarm_proto::{DatasetCase, GenerateDatasetRequest, ListSavedRequest, SavedDataset, SavedPrompt, SavedRequest};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Input, as_text, figures};
use crate::Result;
use crate::call::Call;
use crate::error::needed;
use crate::reply::{Paging, Reply};

/// Keep prompts and datasets for eval_run. Both have versions.
/// save_prompt: name, content; to update one, also its checksum.
/// save_dataset: name, cases.
/// generate_dataset: a model writes cases, from prompt_description and provider.
/// get_ and delete_ actions: name.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    action: Action,
    /// Of the prompt or dataset.
    name: Option<String>,
    /// The prompt, with {{variables}}.
    content: Option<String>,
    /// The prompt's variables. save_prompt finds them by itself; give them to generate_dataset.
    variables: Option<Vec<String>>,
    tags: Option<Vec<String>>,
    /// Of the version that you are changing.
    checksum: Option<String>,
    cases: Option<Vec<Case>>,
    /// What the prompt does.
    prompt_description: Option<String>,
    /// How many cases to generate. Default 5.
    count: Option<u32>,
    /// The model that writes them, as provider:model.
    provider: Option<String>,
    /// An earlier version to get.
    version: Option<u32>,
    limit: Option<u32>,
    offset: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    SavePrompt,
    GetPrompt,
    ListPrompts,
    DeletePrompt,
    SaveDataset,
    GetDataset,
    ListDatasets,
    DeleteDataset,
    GenerateDataset,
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
    fn from(Case { vars, expected, description }: Case) -> Self {
        let vars = vars.into_iter().map(|(name, value)| (name, as_text(&value))).collect();
        Self { vars, expected, description: description.unwrap_or_default() }
    }
}

fn case_json(case: &DatasetCase) -> Value {
    let mut shown = json!({ "vars": case.vars });
    case.expected.iter().for_each(|expected| shown["expected"] = json!(expected));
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
    let SavedPrompt { name, variables, tags, checksum, .. } = prompt;
    json!({ "name": name, "variables": variables, "version": prompt.version(), "checksum": checksum, "tags": tags })
}

impl Input for Arguments {
    const TOOL: &str = "eval_suite";

    async fn answer(self, call: &Call) -> Result<Reply> {
        let (mut farm, paging) = (call.farm(), Paging::new(self.limit, self.offset));
        let (tags, variables) = (self.tags.unwrap_or_default(), self.variables.unwrap_or_default());
        let name = || needed(self.name.clone(), "name");
        let named = || name().map(|name| SavedRequest { name, version: self.version });
        let listing = ListSavedRequest { limit: paging.limit as u32 + 1, offset: paging.offset as u32 };
        let deleted = |name| Reply::new(json!({ "action": "deleted", "name": name }), "Runs that used it are kept.");
        Ok(match self.action {
            Action::SavePrompt => {
                let (content, checksum) = (needed(self.content, "content")?, self.checksum.unwrap_or_default());
                let prompt = SavedPrompt { name: name()?, content, variables, tags, checksum, stamp: None };
                let saved = farm.save_prompt(prompt).await?.into_inner();
                let next = format!("Run it with eval_run, as prompt_name {:?}.", saved.name);
                Reply::new(with_action(in_detail(&saved), saved.version()), next)
                    .hints([format!("Each case must give these variables: {}.", json!(saved.variables))])
            }
            Action::GetPrompt => {
                let prompt = farm.get_prompt(named()?).await?.into_inner();
                let mut data = in_detail(&prompt);
                data["content"] = prompt.content.into();
                Reply::new(data, "To change it, call save_prompt with the newest version's checksum.").uncut()
            }
            Action::ListPrompts => {
                let listed = farm.list_prompts(listing).await?.into_inner();
                Reply::new(json!({ "total": listed.total }), "Read one with get_prompt, or add one with save_prompt.")
                    .paged("prompts", paging.of_rest(listed.prompts.iter().map(figures::prompt)))
            }
            Action::DeletePrompt => farm.delete_prompt(named()?).await.map(|_| deleted(&self.name))?,
            Action::SaveDataset => {
                let cases = needed(self.cases, "cases")?.into_iter().map(Into::into).collect();
                let dataset = SavedDataset { name: name()?, cases, tags, ..SavedDataset::default() };
                let saved = farm.save_dataset(dataset).await?.into_inner();
                let next = format!("Use it in eval_run, as dataset_name {:?}.", saved.name);
                Reply::new(with_action(figures::dataset(&saved), saved.version()), next)
            }
            Action::GetDataset => {
                let dataset = farm.get_dataset(named()?).await?.into_inner();
                let paging = Paging { limit: self.limit.map_or(usize::MAX, |_| paging.limit), ..paging };
                Reply::new(figures::dataset(&dataset), "save_dataset replaces all cases, so send it every one to keep.")
                    .paged("cases", paging.of_all(dataset.cases.iter().map(case_json)))
                    .uncut()
            }
            Action::ListDatasets => {
                let listed = farm.list_datasets(listing).await?.into_inner();
                Reply::new(json!({ "total": listed.total }), "Read one with get_dataset, or add one with save_dataset.")
                    .paged("datasets", paging.of_rest(listed.datasets.iter().map(figures::dataset)))
            }
            Action::DeleteDataset => farm.delete_dataset(named()?).await.map(|_| deleted(&self.name))?,
            Action::GenerateDataset => {
                let request = GenerateDatasetRequest {
                    model: needed(self.provider, "provider")?,
                    prompt_description: needed(self.prompt_description, "prompt_description")?,
                    count: self.count.unwrap_or(0),
                    name: self.name.unwrap_or_default(),
                    variables,
                    tags,
                };
                let saved = farm.generate_dataset(request).await?.into_inner();
                let next =
                    format!("A model wrote these. Read them with get_dataset {:?} before you run them.", saved.name);
                Reply::new(with_action(figures::dataset(&saved), saved.version()), next)
            }
        })
    }
}
