//! `eval_assist`.

use evalfarm_proto::*;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::Input;
use super::results::refuse_two_ways_to_a_job;
use crate::call::Call;
use crate::reply::{Paging, Reply};
use crate::{Error, Result};

/// Get drafts and explanations. Nothing here changes a file.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Arguments {
    /// Checks and captures from a job that passed.
    SuggestChecks {
        run_id: u64,
        /// Default: the first job of case_id and agent that passed.
        job: Option<u64>,
        #[serde(default)]
        case_id: String,
        #[serde(default)]
        agent: String,
    },
    /// A server's tools, with their flaws.
    ListTools {
        /// An id in servers.yaml, or in the eval file at `path`.
        server: String,
        path: Option<String>,
        limit: Option<u32>,
        offset: Option<u32>,
    },
    /// The model writes test cases from a server's tools.
    DraftTestCases {
        /// As provider:model. It costs money, so use the one that the user names.
        model: String,
        server: String,
        path: Option<String>,
        /// How many test cases. Default 5.
        count: Option<u32>,
        /// What the drafts or the review should attend to.
        #[serde(default)]
        guidance: String,
    },
    /// The model reviews a server's tool descriptions, and the review is stored.
    ReviewTools {
        model: String,
        server: String,
        path: Option<String>,
        #[serde(default)]
        guidance: String,
    },
    /// Stored reviews that hold the query.
    SearchReviews {
        #[serde(default)]
        query: String,
        limit: Option<u32>,
        offset: Option<u32>,
    },
    /// The model answers a question about one run or all, and cites them.
    Ask {
        model: String,
        question: String,
        run_id: Option<u64>,
    },
}

async fn tools_of(call: &Call, server: String, path: Option<String>) -> Result<ServerTools> {
    let request = call
        .with_files(move |workspace, _| Ok(workspace.server(server, path.as_deref())?))
        .await?;
    Ok(call.farm().list_tools(request).await?.into_inner())
}

impl Arguments {
    async fn assist(self, call: &Call) -> Result<Reply> {
        let mut farm = call.farm();
        Ok(match self {
            Self::SuggestChecks {
                run_id,
                job,
                case_id,
                agent,
            } => {
                refuse_two_ways_to_a_job(job, &case_id, &agent)?;
                let request = SuggestChecksRequest {
                    run_id,
                    job,
                    case_id,
                    agent,
                };
                let next =
                    "Add those that the user wants with eval_library `update`, by op append.";
                Reply::of(farm.suggest_checks(request).await?.get_ref(), next)
            }
            Self::ListTools {
                server,
                path,
                limit,
                offset,
            } => {
                let mut server = tools_of(call, server, path).await?;
                let tools = std::mem::take(&mut server.tools)
                    .into_iter()
                    .map(|tool| without_blanks(json!(tool)));
                Reply::of(server, "Use these names, as they are, in checks.")
                    .paged("tools", Paging::new(limit, offset).of_all(tools))
            }
            Self::DraftTestCases {
                model,
                server,
                path,
                count,
                guidance,
            } => {
                let server = Some(tools_of(call, server, path).await?);
                let request = CatalogueRequest {
                    model,
                    server,
                    count: count.unwrap_or(0),
                    guidance,
                };
                let drafts = farm.draft_test_cases(request).await?.into_inner();
                Reply::of(
                    drafts,
                    "A model wrote these. Pass those that the user wants to eval_library `create`.",
                )
            }
            Self::ReviewTools {
                model,
                server,
                path,
                guidance,
            } => {
                let server = Some(tools_of(call, server, path).await?);
                let review = farm
                    .review_tools(CatalogueRequest {
                        model,
                        server,
                        count: 0,
                        guidance,
                    })
                    .await?;
                let next =
                    "A model wrote this. After rewording a tool, run its evals with a baseline.";
                Reply::of(review.get_ref(), next)
            }
            Self::SearchReviews {
                query,
                limit,
                offset,
            } => {
                let paging = Paging::new(limit, offset);
                let request = SearchToolReviewsRequest {
                    query,
                    limit: paging.search_limit()?,
                };
                let found = farm.search_tool_reviews(request).await?;
                let reviews = found
                    .get_ref()
                    .reviews
                    .iter()
                    .map(|review| without_blanks(json!(review)));
                Reply::new(json!({}), "Newest first. review_tools makes another.")
                    .paged("reviews", paging.of_all(reviews))
            }
            Self::Ask {
                model,
                question,
                run_id,
            } => {
                let answer = farm
                    .ask(AskRequest {
                        question,
                        model,
                        run_id,
                    })
                    .await?
                    .into_inner();
                Reply::of(
                    answer,
                    "A model wrote this. Check a citation with eval_results `conversation`.",
                )
            }
        })
    }
}

impl Input for Arguments {
    const TOOL: &str = "eval_assist";

    async fn answer(self, call: &Call) -> Result<Reply> {
        call.cancelled
            .run_until_cancelled(self.assist(call))
            .await
            .unwrap_or(Err(Error::Cancelled))
    }
}
