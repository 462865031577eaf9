//! Starting a run, from the library or from pasted text.

use axum::response::{IntoResponse, Redirect};
use evalfarm_model::keys::key;
use evalfarm_proto::{GateOptions, Role, Run, RunOptions, SubmitRunRequest};
use evalfarm_report::address;
use evalfarm_report::figures::{count, counted, dollars, duration, full_name};
use evalfarm_report::html::forms::{field, input, select};
use evalfarm_report::html::parts::{card, name, notice, sentence};
use evalfarm_workspace::{Error, Kind, Source};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::actions::{budget, number};
use super::layout::{Section, View, heading};
use super::{Failure, FormValues, PageRequest, Result, library};

const EXAMPLE: &str = "agents: [anthropic:claude-haiku-4-5]\nservers:\n  shop: {url: \"http://localhost:3000/mcp\"}\n\
    scenarios:\n  - id: order-total\n    servers: [shop]\n    prompt: What is the total of order 1042?\n    eval:\n     
        \
    tool_constraints: {required_tools: [get_order]}";
/// Tells a test case's id from an eval file's path.
pub const TEST_CASE: &str = "test-case:";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Form {
    file: String,
    yaml: String,
    agents: String,
    repeats: String,
    baseline: String,
    budget: String,
    tags: String,
    note: String,
    /// With the other values it makes the idempotency key, so that sending the form twice pays once.
    nonce: String,
    check: bool,
}

impl Form {
    fn options(&self) -> Result<RunOptions> {
        let list = |typed: &str| {
            typed
                .split(',')
                .map(str::trim)
                .filter(|item| !item.is_empty())
                .map(str::to_owned)
                .collect()
        };
        let baseline =
            Some(self.baseline.trim().to_owned()).filter(|baseline| !baseline.is_empty());
        Ok(RunOptions {
            agents: list(&self.agents),
            repeats: number("repeats", &self.repeats)?,
            budget_usd: budget(&self.budget)?,
            gate: baseline.map(|baseline| GateOptions {
                baseline,
                ..GateOptions::default()
            }),
            tags: list(&self.tags),
            note: self.note.trim().to_owned(),
            dry_run: self.check,
            ..RunOptions::default()
        })
    }

    fn source(&self) -> Result<Source> {
        match (
            self.file.strip_prefix(TEST_CASE),
            self.file.is_empty(),
            self.yaml.trim().is_empty(),
        ) {
            (_, true, true) => Err(Failure::input("choose an eval file, or paste one")),
            (_, false, false) => Err(Failure::input(
                "choose an eval file or paste one, but not both",
            )),
            (Some(_), ..) if self.agents.trim().is_empty() => Err(Failure::input(
                "a test case has no agents of its own. Name some, from the library or as provider:model",
            )),
            (Some(id), ..) => Ok(Source::TestCase {
                id: id.to_owned(),
                judge: None,
            }),
            (_, true, _) => Ok(Source::Text(self.yaml.clone())),
            _ => Ok(Source::File(self.file.clone())),
        }
    }

    async fn submit(&self, page_request: &PageRequest) -> Result<Run> {
        let (source, options, client) = (self.source()?, self.options()?, page_request.farm());
        let alone = SubmitRunRequest {
            config_yaml: self.yaml.clone(),
            options: Some(options.clone()),
            ..Default::default()
        };
        // A farm's workers decide themselves what a file may use, so there it only goes without the library.
        let may_go_alone = !page_request.site.is_local && self.file.is_empty();
        let request = match page_request
            .with_files(|workspace| workspace.submission(source, options, client))
            .await?
        {
            Err(Error::Untrusted { .. }) if may_go_alone => alone,
            request => request?,
        };
        let values = serde_html_form::to_string(self).unwrap_or_default();
        let idempotency_key = if self.nonce.is_empty() {
            String::new()
        } else {
            format!("form-{:x}", key(&[&values]))
        };
        Ok(page_request
            .farm()
            .submit_run(SubmitRunRequest {
                idempotency_key,
                ..request
            })
            .await?
            .into_inner())
    }
}

fn checked(run: &Run) -> Markup {
    let estimate = run.estimate.clone().unwrap_or_default();
    let figures = [
        estimate.cost_usd.map(dollars),
        estimate.tokens.map(|tokens| count(tokens) + " tokens"),
        estimate.seconds.map(|seconds| duration(seconds * 1000)),
    ];
    let figures = Vec::from_iter(figures.into_iter().flatten()).join(", ");
    let verdict = html! {
        strong { (name(&full_name(run))) " is valid. " }
        (counted(run.counts().planned, "job")) " for " (counted(run.agents.len() as u64, "agent")) ". "
        @if figures.is_empty() {
            "No earlier run of these models gives an estimate."
        } @else {
            "By earlier runs, about " (figures) "."
        }
    };
    html! {
        .stack role="status" {
            (notice("good", verdict)) @for remark in run.notices.iter().take(20) { (notice("plain", sentence(remark))) }
        }
    }
}

async fn page(page_request: &PageRequest, form: &Form, outcome: Markup) -> Result {
    let entries = library::entries(page_request, String::new()).await?;
    let choices: Vec<_> = entries
        .iter()
        .filter_map(|entry| match entry.kind {
            Kind::EvalFile => Some((entry.path.clone(), name(&entry.path))),
            Kind::TestCase => Some((
                format!("{TEST_CASE}{}", entry.id),
                format!("Test case {}", name(&entry.id)),
            )),
            Kind::Agents | Kind::Servers => None,
        })
        .collect();
    let options = [("", "None: paste one below".to_owned())].into_iter();
    let options = options.chain(
        choices
            .iter()
            .map(|(value, words)| (&**value, words.clone())),
    );
    let pasted = html! { textarea.yaml name="yaml" rows="11" spellcheck="false" placeholder=(EXAMPLE) { "\n" (form.yaml) } };
    let eval = html! { .body {
        @if choices.is_empty() {
            p.quiet {
                "The library has no eval file. To choose from a folder, start the dashboard with "
                code { "--evals-dir DIR" }
                "."
            }
        } @else {
            (select("From the library", "file", &form.file, options))
        }
        (field("Pasted", pasted))
    } };
    let settings = html! { .body { .fields {
        (input("Agents", "agents", &form.agents, "As in the file"))
        (input("Repeats", "repeats", &form.repeats, "As in the file"))
        (input("Baseline to gate against", "baseline", &form.baseline, "A run, tag or branch"))
        (input("Budget in dollars", "budget", &form.budget, "None"))
        (input("Tags", "tags", &form.tags, "nightly, search"))
        (input("Note", "note", &form.note, ""))
    } } };
    let body = html! {
        (heading(&[("/runs".to_owned(), "Runs".to_owned())], "New run", "", ""))
        (outcome)
        form.stack method="post" action="/runs/new" {
            input type="hidden" name="nonce" value=(fastrand::u64(..));
            (card("Eval file", "", eval))
            (card("Options", "Commas separate agents and tags", settings))
            // Enter takes the first button, which spends nothing.
            .actions {
                button name="check" value="true" data-busy="Checking…" { "Check and estimate" }
                button.primary data-busy="Starting…" { "Start the run" }
            }
        }
    };
    Ok(View::new(Section::Runs, "New run", body).shown_to(page_request))
}

pub async fn form(page_request: PageRequest, FormValues(form): FormValues<Form>) -> Result {
    page_request.demand(Role::Submit)?;
    page(
        &page_request,
        &Form {
            file: form.file,
            ..Form::default()
        },
        Markup::default(),
    )
    .await
}

pub async fn start(page_request: PageRequest, FormValues(form): FormValues<Form>) -> Result {
    page_request.demand(Role::Submit)?;
    match form.submit(&page_request).await {
        Ok(run) if form.check => page(&page_request, &form, checked(&run)).await,
        Ok(run) => Ok(Redirect::to(&address::run(run.id)).into_response()),
        Err(failure) => page(&page_request, &form, failure.notice()).await,
    }
}
