//! `prompts` and `datasets`.

use std::io::Read;
use std::path::{Path, PathBuf};

use evalfarm_evalfile::load::yaml_as_json;
use evalfarm_model::text::printable;
use evalfarm_proto::{
    DatasetCase, GenerateDatasetRequest, ListSavedRequest, SavedDataset, SavedPrompt, SavedRequest,
};
use evalfarm_report::figures::{count, counted};

use crate::args::Format;
use crate::farm::Farm;
use crate::show::{self, remark, table};
use crate::{Error, Result};

#[derive(clap::Subcommand)]
pub enum Prompts {
    /// List them, by name
    List(Listing),
    /// Print one
    Show(Which),
    /// Save a file as a prompt's next version
    Save {
        #[command(flatten)]
        saving: Saving,
        /// Of the newest version. An update needs it, so that nobody's change is overwritten
        #[arg(long, default_value = "", hide_default_value = true)]
        checksum: String,
    },
    /// Delete one, with all its versions
    Delete { name: String },
}

#[derive(clap::Subcommand)]
pub enum Datasets {
    /// List them, by name
    List(Listing),
    /// Print one's cases, as `save` reads them
    Show(Which),
    /// Save a JSON or YAML list of {vars, expected, description} as a dataset's next version
    Save(Saving),
    /// Have a model write a dataset
    Generate {
        name: String,
        /// What the prompt does
        description: String,
        #[arg(long, value_name = "PROVIDER:MODEL")]
        model: String,
        #[arg(long, default_value_t = 5, value_name = "N")]
        count: u32,
        /// [default: those of the description, or of the saved prompt with this name]
        #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
        variables: Vec<String>,
    },
    /// Delete one, with all its versions
    Delete { name: String },
}

#[derive(clap::Args)]
pub struct Listing {
    #[arg(long, default_value_t = 200)]
    limit: u32,
    #[arg(long, default_value_t = 0)]
    offset: u32,
    /// Only those with this tag
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
}

#[derive(clap::Args)]
pub struct Which {
    name: String,
    /// [default: the newest]
    #[arg(long)]
    version: Option<u32>,
}

#[derive(clap::Args)]
pub struct Saving {
    name: String,
    /// `-` is standard input
    file: PathBuf,
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
}

fn read(file: &Path) -> Result<String> {
    let mut text = String::new();
    let read = match file == Path::new("-") {
        true => std::io::stdin().read_to_string(&mut text).map(|_| text),
        false => std::fs::read_to_string(file),
    };
    read.map_err(|error| Error::Usage(format!("cannot read {}: {error}", file.display())))
}

fn cases(file: &Path) -> Result<Vec<DatasetCase>> {
    let mut listed = yaml_as_json(file, &read(file)?)?;
    let all_vars = listed
        .as_array_mut()
        .into_iter()
        .flatten()
        .filter_map(|case| case.get_mut("vars")?.as_object_mut());
    for value in all_vars
        .flat_map(|vars| vars.values_mut())
        .filter(|value| !value.is_string())
    {
        *value = value.to_string().into();
    }
    let cases: Option<Vec<DatasetCase>> = serde_json::from_value(listed).ok();
    cases
        .filter(|cases| cases.iter().all(|case| !case.vars.is_empty()))
        .ok_or_else(|| {
            let form = "each with `vars`, and optionally `expected` and `description` as text";
            Error::Usage(format!(
                "{} must be a list of cases, {form}",
                file.display()
            ))
        })
}

fn prompt_heading(prompt: &SavedPrompt) -> String {
    format!(
        "{}, version {}, checksum {}",
        prompt.name,
        prompt.version(),
        prompt.checksum
    )
}

fn dataset_heading(dataset: &SavedDataset) -> String {
    let author = Some(&dataset.written_by_model).filter(|model| !model.is_empty());
    let author = author
        .map(|model| format!(", model-written by {model}"))
        .unwrap_or_default();
    format!(
        "{}, version {}: {}{author}",
        dataset.name,
        dataset.version(),
        counted(dataset.case_count, "case")
    )
}

fn said(line: String) -> String {
    format!("{}\n", printable(&line))
}

pub async fn prompts(command: Prompts, farm: &Farm, format: Format) -> Result<()> {
    let mut client = farm.client();
    match command {
        Prompts::List(Listing {
            limit,
            offset,
            tags,
        }) => format.print(
            client
                .list_prompts(ListSavedRequest {
                    limit,
                    offset,
                    tags,
                })
                .await?
                .get_ref(),
            |listed| {
                let row = |prompt: &SavedPrompt| {
                    [
                        prompt.name.clone(),
                        prompt.version().to_string(),
                        prompt.variables.join(", "),
                        prompt.tags.join(", "),
                    ]
                };
                table(
                    ["name", "version", "variables", "tags"],
                    listed.prompts.iter().map(row),
                )
            },
        ),
        Prompts::Show(Which { name, version }) => format.print(
            client
                .get_prompt(SavedRequest { name, version })
                .await?
                .get_ref(),
            |prompt| {
                remark(prompt_heading(prompt));
                printable(&prompt.content).into_owned()
            },
        ),
        Prompts::Save {
            saving: Saving { name, file, tags },
            checksum,
        } => {
            let prompt = SavedPrompt {
                name,
                content: read(&file)?,
                tags,
                checksum,
                ..SavedPrompt::default()
            };
            format.print(client.save_prompt(prompt).await?.get_ref(), |saved| {
                said(prompt_heading(saved))
            })
        }
        Prompts::Delete { name } => {
            let deleted = client
                .delete_prompt(SavedRequest {
                    name,
                    version: None,
                })
                .await?
                .into_inner();
            format.print(&deleted, |deleted| {
                format!("Deleted {}\n", counted(deleted.versions, "version"))
            })
        }
    }
}

pub async fn datasets(command: Datasets, farm: &Farm, format: Format) -> Result<()> {
    let mut client = farm.client();
    let saved = match command {
        Datasets::List(Listing {
            limit,
            offset,
            tags,
        }) => {
            return format.print(
                client
                    .list_datasets(ListSavedRequest {
                        limit,
                        offset,
                        tags,
                    })
                    .await?
                    .get_ref(),
                |listed| {
                    let row = |dataset: &SavedDataset| {
                        let SavedDataset {
                            name,
                            case_count,
                            tags,
                            written_by_model,
                            ..
                        } = dataset.clone();
                        [
                            name,
                            dataset.version().to_string(),
                            count(case_count),
                            tags.join(", "),
                            written_by_model,
                        ]
                    };
                    table(
                        ["name", "version", "cases", "tags", "model-written by"],
                        listed.datasets.iter().map(row),
                    )
                },
            );
        }
        Datasets::Show(Which { name, version }) => {
            let dataset = client
                .get_dataset(SavedRequest { name, version })
                .await?
                .into_inner();
            remark(dataset_heading(&dataset));
            return if format == Format::Json {
                show::json(&dataset)
            } else {
                show::json(&dataset.cases)
            };
        }
        Datasets::Delete { name } => {
            let deleted = client
                .delete_dataset(SavedRequest {
                    name,
                    version: None,
                })
                .await?
                .into_inner();
            return format.print(&deleted, |deleted| {
                format!("Deleted {}\n", counted(deleted.versions, "version"))
            });
        }
        Datasets::Save(Saving { name, file, tags }) => {
            client
                .save_dataset(SavedDataset {
                    name,
                    cases: cases(&file)?,
                    tags,
                    ..SavedDataset::default()
                })
                .await?
        }
        Datasets::Generate {
            name,
            description: prompt_description,
            model,
            count,
            variables,
        } => {
            let request = GenerateDatasetRequest {
                name,
                prompt_description,
                model,
                count,
                variables,
                tags: Vec::new(),
            };
            farm.with_worker(async { Ok(client.generate_dataset(request).await?) })
                .await?
        }
    };
    format.print(saved.get_ref(), |saved| said(dataset_heading(saved)))
}
