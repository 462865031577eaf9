//! `suggest`, `ask`, `reviews` and `tools --review`.

use evalfarm_model::text::printable;
use evalfarm_proto::{
    AskRequest, CatalogueRequest, SearchToolReviewsRequest, SuggestChecksRequest, ToolReview,
};
use evalfarm_report::Page;

use super::tools::{Which, list};
use crate::Result;
use crate::args::Format;
use crate::farm::Farm;
use crate::show::remark;

#[derive(clap::Subcommand)]
pub enum Suggest {
    /// Checks and captures from a job that passed. It needs no model
    Checks {
        run: u64,
        /// [default: the first job that passed]
        #[arg(long)]
        job: Option<u64>,
        /// A case's id, or a scenario's
        #[arg(long, visible_alias = "scenario", value_name = "ID")]
        case: Option<String>,
        #[arg(long, value_name = "ID")]
        agent: Option<String>,
    },
    /// Test cases that a model writes from a server's tools
    Cases {
        #[command(flatten)]
        which: Box<Which>,
        #[arg(long, value_name = "PROVIDER:MODEL")]
        model: String,
        #[arg(long, default_value_t = 5, value_name = "N")]
        count: u32,
        /// What the cases should attend to
        #[arg(long, value_name = "TEXT")]
        guidance: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Ask {
    question: String,
    #[arg(long, value_name = "PROVIDER:MODEL")]
    model: String,
    /// Look only at this run [default: all runs]
    #[arg(long)]
    run: Option<u64>,
}

#[derive(clap::Args)]
pub struct Review {
    /// Have a model review the tools' descriptions, and store its review
    #[arg(long, requires = "model")]
    review: bool,
    /// The model that reviews
    #[arg(long, value_name = "PROVIDER:MODEL", requires = "review")]
    pub model: Option<String>,
    /// What the review should attend to
    #[arg(long, value_name = "TEXT", requires = "review")]
    guidance: Option<String>,
}

async fn about(
    which: Which,
    model: String,
    guidance: Option<String>,
    farm: &Farm,
) -> Result<CatalogueRequest> {
    Ok(CatalogueRequest {
        model,
        server: Some(list(which, farm).await?),
        guidance: guidance.unwrap_or_default(),
        count: 0,
    })
}

pub async fn suggest(command: Suggest, farm: &Farm, format: Format) -> Result<()> {
    match command {
        Suggest::Checks {
            run: run_id,
            job,
            case,
            agent,
        } => {
            let request = SuggestChecksRequest {
                run_id,
                job,
                case_id: case.unwrap_or_default(),
                agent: agent.unwrap_or_default(),
            };
            format.print(
                farm.client().suggest_checks(request).await?.get_ref(),
                |suggested| {
                    remark(format!(
                        "From job {}, {}. {}",
                        suggested.job,
                        suggested.case_id,
                        suggested.notes.join(" ")
                    ));
                    printable(&suggested.yaml).into_owned()
                },
            )
        }
        Suggest::Cases {
            which,
            model,
            count,
            guidance,
        } => {
            let drafting = async {
                let request = CatalogueRequest {
                    count,
                    ..about(*which, model, guidance, farm).await?
                };
                Ok(farm.client().draft_test_cases(request).await?.into_inner())
            };
            format.print(&farm.with_worker(drafting).await?, |drafts| {
                drafts.notes.iter().for_each(remark);
                printable(&drafts.yaml.join("---\n")).into_owned()
            })
        }
    }
}

pub async fn ask(
    Ask {
        question,
        model,
        run: run_id,
    }: Ask,
    farm: &Farm,
    format: Format,
) -> Result<()> {
    let asking = async {
        Ok(farm
            .client()
            .ask(AskRequest {
                question,
                model,
                run_id,
            })
            .await?
            .into_inner())
    };
    format.page(&farm.with_worker(asking).await?, |answer| {
        let mut page = Page::saying(&answer.text);
        let rows = answer.citations.iter().map(|cited| {
            [
                cited.run_id.to_string(),
                cited.case_id.clone(),
                if cited.exists { "" } else { "does not exist" }.to_owned(),
            ]
        });
        page.table("Cited", ["run", "case", "warning"], rows);
        page.text(format!("Model-written by {}.", answer.written_by_model));
        page
    })
}

fn review_page(review: &ToolReview) -> Page {
    let ToolReview {
        server,
        server_version,
        written_by_model: model,
        ..
    } = review;
    let at = review
        .stamp
        .as_ref()
        .map(|stamp| crate::show::run::local_time(&stamp.saved_at))
        .unwrap_or_default();
    let mut page = Page::titled(format!(
        "{server} ({server_version}): review model-written by {model}, {at}"
    ));
    page.text(&review.summary);
    for found in &review.findings {
        page.text(format!(
            "{} ({}): {} Suggestion: {}",
            found.tool, found.severity, found.problem, found.suggestion
        ));
    }
    page
}

pub async fn review(
    which: Which,
    Review {
        model, guidance, ..
    }: Review,
    farm: &Farm,
    format: Format,
) -> Result<()> {
    let reviewing = async {
        let request = about(which, model.unwrap_or_default(), guidance, farm).await?;
        Ok(farm.client().review_tools(request).await?.into_inner())
    };
    format.page(&farm.with_worker(reviewing).await?, review_page)
}

pub async fn reviews(words: Vec<String>, limit: u32, farm: &Farm, format: Format) -> Result<()> {
    let found = farm
        .client()
        .search_tool_reviews(SearchToolReviewsRequest {
            query: words.join(" "),
            limit,
        })
        .await?;
    format.page(found.get_ref(), |found| {
        let none =
            || Page::saying("No review was found. `evalfarm tools SERVER --review` makes one.");
        found
            .reviews
            .iter()
            .map(review_page)
            .reduce(Page::and)
            .unwrap_or_else(none)
    })
}
