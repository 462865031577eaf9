//! `eval_assist`.

use evalfarm_proto::*;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::Input;
use crate::call::Call;
use crate::error::needed;
use crate::reply::{Paging, Reply};
use crate::{Error, Result};

/// Get drafts and explanations. Nothing here changes a file.
/// suggest_checks: checks and captures from a passing job of run_id. It uses no model.
/// list_tools: a server's tools, with their flaws. It uses no model.
/// draft_test_cases: `model` writes test cases from a server's tools.
/// review_tools: `model` reviews a server's tool descriptions, and the review is stored.
/// search_reviews: stored reviews that hold the query.
/// ask: `model` answers a question about run_id, or about all runs, and cites them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    action: Action,
    /// As provider:model. It costs money, so use the one that the user names.
    model: Option<String>,
    run_id: Option<u64>,
    /// Default: the first job of case_id and agent that passed.
    job: Option<u64>,
    #[serde(default)]
    case_id: String,
    #[serde(default)]
    agent: String,
    /// An id in servers.yaml, or in the eval file at `path`.
    server: Option<String>,
    path: Option<String>,
    /// How many test cases. Default 5.
    count: Option<u32>,
    /// What the drafts or the review should attend to.
    #[serde(default)]
    guidance: String,
    question: Option<String>,
    #[serde(default)]
    query: String,
    limit: Option<u32>,
    offset: Option<u32>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    SuggestChecks,
    ListTools,
    DraftTestCases,
    ReviewTools,
    SearchReviews,
    Ask,
}

impl Arguments {
    async fn tools(&self, call: &Call) -> Result<ServerTools> {
        let (server, path) = (needed(self.server.clone(), "server")?, self.path.clone());
        let request = call.with_files(move |workspace, _| Ok(workspace.server(server, path.as_deref())?)).await?;
        Ok(call.farm().list_tools(request).await?.into_inner())
    }

    async fn for_model(self, call: &Call) -> Result<CatalogueRequest> {
        let (model, server) = (needed(self.model.clone(), "model")?, Some(self.tools(call).await?));
        Ok(CatalogueRequest { model, server, count: self.count.unwrap_or(0), guidance: self.guidance })
    }

    async fn assist(self, call: &Call) -> Result<Reply> {
        let (mut farm, paging) = (call.farm(), Paging::new(self.limit, self.offset));
        Ok(match self.action {
            Action::SuggestChecks => {
                let (run_id, job) = (needed(self.run_id, "run_id")?, self.job);
                let request = SuggestChecksRequest { run_id, job, case_id: self.case_id, agent: self.agent };
                let next = "Add those that the user wants with eval_library `update`, by op append.";
                Reply::of(farm.suggest_checks(request).await?.get_ref(), next)
            }
            Action::ListTools => {
                let mut server = self.tools(call).await?;
                let tools = std::mem::take(&mut server.tools).into_iter().map(|tool| without_blanks(json!(tool)));
                Reply::of(server, "Use these names, as they are, in checks.").paged("tools", paging.of_all(tools))
            }
            Action::DraftTestCases => {
                let drafts = farm.draft_test_cases(self.for_model(call).await?).await?.into_inner();
                Reply::of(drafts, "A model wrote these. Pass those that the user wants to eval_library `create`.")
            }
            Action::ReviewTools => {
                let review = farm.review_tools(self.for_model(call).await?).await?.into_inner();
                Reply::of(review, "A model wrote this. After rewording a tool, run its evals with a baseline.")
            }
            Action::SearchReviews => {
                let limit = u32::try_from(paging.reach()).unwrap_or(u32::MAX);
                let found = farm.search_tool_reviews(SearchToolReviewsRequest { query: self.query, limit }).await?;
                let reviews = found.get_ref().reviews.iter().map(|review| without_blanks(json!(review)));
                Reply::new(json!({}), "Newest first. review_tools makes another.")
                    .paged("reviews", paging.of_all(reviews))
            }
            Action::Ask => {
                let (question, model) = (needed(self.question, "question")?, needed(self.model, "model")?);
                let answer = farm.ask(AskRequest { question, model, run_id: self.run_id }).await?.into_inner();
                Reply::of(answer, "A model wrote this. Check a citation with eval_results `conversation`.")
            }
        })
    }
}

impl Input for Arguments {
    const TOOL: &str = "eval_assist";

    async fn answer(self, call: &Call) -> Result<Reply> {
        call.cancelled.run_until_cancelled(self.assist(call)).await.unwrap_or(Err(Error::Cancelled))
    }
}
