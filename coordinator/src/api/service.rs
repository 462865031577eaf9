//! `evalfarm.v1.Farm`. Every front calls this, over the network or in its own process.

use std::time::Duration;

use evalfarm_proto::farm_server::{Farm, FarmServer};
use evalfarm_proto::upload_run_request::Part;
use evalfarm_proto::*;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Status, Streaming};

use crate::runs::upload::Upload;
use crate::{Coordinator, Error};

const UPLOAD_SILENCE: Duration = Duration::from_secs(60);

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

fn reply<T>(result: crate::Result<T>) -> Reply<T> {
    Ok(Response::new(result?))
}

fn replies<T>(stream: impl Stream<Item = crate::Result<T>> + Send + 'static) -> Reply<Replies<T>> {
    Ok(Response::new(stream.map_err(Status::from).boxed()))
}

fn caller<T>(request: &Request<T>) -> String {
    request
        .extensions()
        .get::<Caller>()
        .map(|caller| caller.name.clone())
        .unwrap_or_default()
}

/// A version's number would be given out again, and an eval file that names it would then run other content.
fn name_to_delete(request: &SavedRequest) -> crate::Result<&str> {
    match request.version {
        Some(_) => Err(Error::Request(
            "one `version` cannot be deleted. Leave it out to delete all".to_owned(),
        )),
        None => Ok(&request.name),
    }
}

impl Coordinator {
    pub fn service(&self) -> FarmServer<Self> {
        FarmServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    async fn submit_upload(
        &self,
        upload: Upload,
        request: SubmitRunRequest,
        caller: String,
    ) -> crate::Result<Run> {
        self.submit(spawn_blocking(|| upload.finish(request, caller)).await??)
            .await
    }
}

#[tonic::async_trait]
impl Farm for Coordinator {
    type WatchRunStream = Replies<Run>;
    type GetTraceStream = Replies<TraceText>;
    type ExportTracesStream = Replies<TraceText>;

    async fn submit_run(&self, request: Request<SubmitRunRequest>) -> Reply<Run> {
        let caller = caller(&request);
        reply(
            self.submit_upload(Upload::new()?, request.into_inner(), caller)
                .await,
        )
    }

    async fn upload_run(&self, request: Request<Streaming<UploadRunRequest>>) -> Reply<Run> {
        let (caller, mut parts, mut upload) =
            (caller(&request), request.into_inner(), Upload::new()?);
        loop {
            let next = tokio::time::timeout(UPLOAD_SILENCE, parts.message()).await;
            match next
                .map_err(|_| Status::deadline_exceeded("the upload has stalled"))??
                .and_then(|next| next.part)
            {
                Some(Part::Chunk(chunk)) => {
                    let appending = spawn_blocking(move || {
                        upload.append(&chunk.path, &chunk.data).map(|()| upload)
                    });
                    upload = appending.await.map_err(Error::from)??;
                }
                Some(Part::Submit(request)) => {
                    return reply(self.submit_upload(upload, request, caller).await);
                }
                None => return Err(Status::invalid_argument("an upload must end with `submit`")),
            }
        }
    }

    async fn get_run(&self, request: Request<RunRequest>) -> Reply<Run> {
        reply(self.view(request.get_ref().run_id).await)
    }

    async fn watch_run(&self, request: Request<RunRequest>) -> Reply<Replies<Run>> {
        replies(self.clone().watch(request.get_ref().run_id))
    }

    async fn wait_run(&self, request: Request<RunRequest>) -> Reply<Run> {
        reply(
            self.clone()
                .watch(request.get_ref().run_id)
                .try_fold(Run::default(), async |_, run| Ok(run))
                .await,
        )
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Reply<ListRunsResponse> {
        reply(
            self.runs(request.into_inner())
                .await
                .map(|runs| ListRunsResponse { runs }),
        )
    }

    async fn list_labels(&self, _: Request<ListLabelsRequest>) -> Reply<Labels> {
        reply(self.store.labels().await)
    }

    async fn cancel_run(&self, request: Request<RunRequest>) -> Reply<Run> {
        self.cancel(request.get_ref().run_id).await?;
        self.get_run(request).await
    }

    async fn resume_run(&self, request: Request<ResumeRunRequest>) -> Reply<Run> {
        self.resume(*request.get_ref()).await?;
        reply(self.view(request.get_ref().run_id).await)
    }

    async fn delete_run(&self, request: Request<RunRequest>) -> Reply<DeletedRuns> {
        let id = request.get_ref().run_id;
        reply(
            self.delete(id)
                .await
                .map(|()| DeletedRuns { run_ids: vec![id] }),
        )
    }

    async fn prune_runs(&self, request: Request<PruneRunsRequest>) -> Reply<DeletedRuns> {
        reply(
            self.prune(request.into_inner())
                .await
                .map(|run_ids| DeletedRuns { run_ids }),
        )
    }

    async fn list_results(
        &self,
        request: Request<ListResultsRequest>,
    ) -> Reply<ListResultsResponse> {
        reply(self.results(request.into_inner()).await)
    }

    async fn list_cases(&self, request: Request<ListCasesRequest>) -> Reply<CaseGrid> {
        reply(self.grid(request.into_inner()).await)
    }

    async fn get_run_tools(&self, request: Request<RunRequest>) -> Reply<RunTools> {
        reply(
            self.tools_of_run(request.get_ref().run_id)
                .await
                .map(|servers| RunTools { servers }),
        )
    }

    async fn get_trace(&self, request: Request<GetTraceRequest>) -> Reply<Replies<TraceText>> {
        replies(
            self.clone()
                .trace(request.get_ref().run_id, request.get_ref().job),
        )
    }

    async fn export_traces(&self, request: Request<RunRequest>) -> Reply<Replies<TraceText>> {
        replies(self.clone().traces(request.get_ref().run_id))
    }

    async fn get_run_summary(&self, request: Request<RunRequest>) -> Reply<RunSummary> {
        reply(self.run_summary(request.get_ref().run_id).await)
    }

    async fn compare_runs(&self, request: Request<CompareRequest>) -> Reply<CompareResponse> {
        reply(self.compare(request.into_inner()).await)
    }

    async fn accept_baseline(&self, request: Request<AcceptBaselineRequest>) -> Reply<Baselines> {
        let caller = caller(&request);
        reply(self.accept(request.into_inner(), caller).await)
    }

    async fn clear_baseline(&self, request: Request<ClearBaselineRequest>) -> Reply<Baselines> {
        reply(self.clear_accepted(request.into_inner()).await)
    }

    async fn list_baselines(&self, _: Request<ListBaselinesRequest>) -> Reply<Baselines> {
        reply(self.baselines().await)
    }

    async fn get_trends(&self, request: Request<TrendsRequest>) -> Reply<Trends> {
        reply(self.trends(request.into_inner()).await)
    }

    async fn search_results(&self, request: Request<SearchRequest>) -> Reply<SearchResponse> {
        reply(self.search(request.into_inner()).await)
    }

    async fn index_results(&self, request: Request<IndexRequest>) -> Reply<IndexResponse> {
        reply(self.index(request.into_inner()).await)
    }

    async fn get_context(&self, request: Request<ContextRequest>) -> Reply<JobContext> {
        reply(self.context(request.into_inner()).await)
    }

    async fn check_text(&self, request: Request<CheckTextRequest>) -> Reply<CheckTextResponse> {
        reply(
            spawn_blocking(move || crate::analysis::check::check_text(request.get_ref()))
                .await
                .map_err(Error::from)?,
        )
    }

    async fn list_tools(&self, request: Request<ListToolsRequest>) -> Reply<ServerTools> {
        let (caller, ListToolsRequest { server, eval }) = (caller(&request), request.into_inner());
        let mut eval = eval.unwrap_or_default();
        // A URL or a library's server needs no eval file.
        if eval.config_yaml.is_empty() && !eval.files.contains_key(&eval.config_path) {
            eval.config_yaml = "scenarios: []".to_owned();
        }
        let submission = spawn_blocking(|| Upload::new()?.finish(eval, caller))
            .await
            .map_err(Error::from)??;
        reply(self.tools(submission, server).await)
    }

    async fn set_login(&self, request: Request<SetLoginRequest>) -> Reply<SetLoginResponse> {
        reply(Coordinator::set_login(self, request.into_inner()).await)
    }

    async fn save_prompt(&self, request: Request<SavedPrompt>) -> Reply<SavedPrompt> {
        let caller = caller(&request);
        reply(self.store_prompt(request.into_inner(), &caller).await)
    }

    async fn get_prompt(&self, request: Request<SavedRequest>) -> Reply<SavedPrompt> {
        reply(self.saved(request.into_inner()).await)
    }

    async fn list_prompts(&self, request: Request<ListSavedRequest>) -> Reply<SavedPrompts> {
        reply(
            self.list_saved(request.into_inner())
                .await
                .map(|(prompts, total)| SavedPrompts { prompts, total }),
        )
    }

    async fn delete_prompt(&self, request: Request<SavedRequest>) -> Reply<DeletedVersions> {
        reply(
            self.delete_saved::<SavedPrompt>(name_to_delete(request.get_ref())?)
                .await,
        )
    }

    async fn save_dataset(&self, request: Request<SavedDataset>) -> Reply<SavedDataset> {
        let caller = caller(&request);
        reply(self.store_dataset(request.into_inner(), &caller).await)
    }

    async fn get_dataset(&self, request: Request<SavedRequest>) -> Reply<SavedDataset> {
        reply(self.saved(request.into_inner()).await)
    }

    async fn list_datasets(&self, request: Request<ListSavedRequest>) -> Reply<SavedDatasets> {
        reply(
            self.list_saved(request.into_inner())
                .await
                .map(|(datasets, total)| SavedDatasets { datasets, total }),
        )
    }

    async fn delete_dataset(&self, request: Request<SavedRequest>) -> Reply<DeletedVersions> {
        reply(
            self.delete_saved::<SavedDataset>(name_to_delete(request.get_ref())?)
                .await,
        )
    }

    async fn generate_dataset(
        &self,
        request: Request<GenerateDatasetRequest>,
    ) -> Reply<SavedDataset> {
        let caller = caller(&request);
        reply(self.write_dataset(request.into_inner(), &caller).await)
    }

    async fn judge_text(&self, request: Request<JudgeTextRequest>) -> Reply<CheckTextResponse> {
        reply(self.grade_text(request.into_inner()).await)
    }

    async fn suggest_checks(
        &self,
        request: Request<SuggestChecksRequest>,
    ) -> Reply<SuggestedChecks> {
        reply(self.checks_from_trace(request.into_inner()).await)
    }

    async fn draft_test_cases(
        &self,
        request: Request<CatalogueRequest>,
    ) -> Reply<DraftedTestCases> {
        reply(self.draft_cases(request.into_inner()).await)
    }

    async fn ask(&self, request: Request<AskRequest>) -> Reply<Answer> {
        reply(self.answer(request.into_inner()).await)
    }

    async fn review_tools(&self, request: Request<CatalogueRequest>) -> Reply<ToolReview> {
        let caller = caller(&request);
        reply(self.review(request.into_inner(), &caller).await)
    }

    async fn search_tool_reviews(
        &self,
        request: Request<SearchToolReviewsRequest>,
    ) -> Reply<ToolReviews> {
        reply(self.reviews(request.into_inner()).await)
    }

    async fn get_status(&self, _: Request<GetStatusRequest>) -> Reply<FarmStatus> {
        reply(self.status().await)
    }

    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Reply<Token> {
        reply(
            self.tokens()
                .create(&request.get_ref().name, &request.get_ref().role)
                .await,
        )
    }

    async fn list_tokens(&self, _: Request<ListTokensRequest>) -> Reply<ListTokensResponse> {
        reply(
            self.tokens()
                .list()
                .await
                .map(|tokens| ListTokensResponse { tokens }),
        )
    }

    async fn revoke_token(&self, request: Request<RevokeTokenRequest>) -> Reply<Token> {
        reply(self.tokens().revoke(&request.get_ref().name).await)
    }
}
