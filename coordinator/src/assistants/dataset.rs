//! Datasets that a model writes.

use evalfarm_model::template::variables;
use evalfarm_proto::{DatasetCase, GenerateDatasetRequest, SavedDataset, SavedPrompt};
use serde::Deserialize;
use serde_json::json;

use super::{draft_count, list_of, object, text};
use crate::runs::saved::verify_name;
use crate::{Coordinator, Error, Result, now_ms};

const SYSTEM: &str = "You write test inputs for a prompt template. Make them differ from each other: some ordinary, \
some at the edges (very short, very long, ambiguous, another language), and some that try to mislead the prompt. Every \
case gives a value for the same variables. Put the right output in `expected` only where exactly one is right, and leave \
it empty otherwise. `description` says in a few words what the case tests. Use no real person's details.";

#[derive(Deserialize)]
struct Written {
    cases: Vec<WrittenCase>,
}

#[derive(Deserialize)]
struct WrittenCase {
    vars: Vec<Variable>,
    #[serde(default)]
    expected: String,
    #[serde(default)]
    description: String,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    value: String,
}

impl Coordinator {
    pub(crate) async fn write_dataset(
        &self,
        request: GenerateDatasetRequest,
        caller: &str,
    ) -> Result<SavedDataset> {
        let GenerateDatasetRequest {
            model,
            prompt_description,
            count,
            name,
            variables: mut names,
            tags,
        } = request;
        let name = if name.is_empty() {
            format!("generated-{}", now_ms())
        } else {
            name
        };
        let count = draft_count(count)?;
        verify_name(&name)?;
        if prompt_description.trim().is_empty() {
            return Err(Error::Request("describe what the prompt does".to_owned()));
        }
        if names.is_empty() {
            names = variables(&prompt_description);
        }
        if names.is_empty() {
            names = self
                .find_saved::<SavedPrompt>(&name, None)
                .await?
                .unwrap_or_default()
                .variables;
        }
        let wanted = if names.is_empty() {
            "yours to name".to_owned()
        } else {
            json!(names).to_string()
        };
        let prompt = format!(
            "Write {count} cases. The variables are {wanted}. What the prompt does:\n{prompt_description}"
        );
        let variable = object(json!({ "name": text(), "value": text() }));
        let case =
            object(json!({ "description": text(), "vars": list_of(variable), "expected": text() }));
        let written: Written = self
            .consult(
                &model,
                SYSTEM,
                prompt,
                object(json!({ "cases": list_of(case) })),
            )
            .await?;

        let cases = written.cases.into_iter().map(|case| DatasetCase {
            vars: case
                .vars
                .into_iter()
                .map(|variable| (variable.name, variable.value))
                .collect(),
            expected: Some(case.expected).filter(|expected| !expected.is_empty()),
            description: case.description,
        });
        let is_whole = |case: &DatasetCase| {
            !case.vars.is_empty() && names.iter().all(|name| case.vars.contains_key(name))
        };
        let cases: Vec<_> = cases.filter(is_whole).take(count).collect();
        if cases.is_empty() {
            return Err(Error::Model(format!(
                "{model} wrote no case with all variables. Try again, or name another model"
            )));
        }
        self.store_dataset(
            SavedDataset {
                name,
                cases,
                tags,
                written_by_model: model,
                ..Default::default()
            },
            caller,
        )
        .await
    }
}
