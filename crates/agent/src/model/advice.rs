//! The error for a request that is given up: its kind, and what to do next.

use evalfarm_model::result::ErrorKind;
use evalfarm_model::spec::Provider;

use super::api::Api;
use super::control::Scope;
use super::exchange::Failure;
use super::failure::Cause;
use super::{Failed, Model, provider_error};

const AZURE_ADVICE: &str =
    " On Azure, `model` must be the deployment's name: AZURE_OPENAI_DEPLOYMENT is not read.";

impl Model {
    pub(super) fn give_up(&self, failure: &Failure, scope: Scope) -> Failed {
        let check_url = |also: &str| format!("Check {}{also}.", self.endpoint.url_setting);
        let (kind, advice) = match failure.cause {
            _ if matches!(scope, Scope::ThisJob) => (
                ErrorKind::Rejected,
                "The model answers other requests, so look at this job's prompt, attachments and tools.".into(),
            ),
            Cause::Rejected if matches!(scope, Scope::EveryJob) => {
                (ErrorKind::Setup, "It now refuses every request. Check the account.".into())
            }
            Cause::AlwaysThrottled => {
                (ErrorKind::Unreachable, "It has refused every request for minutes. Check the account's limits.".into())
            }
            Cause::Throttled => (ErrorKind::Transient, "Lower the concurrency, or try again later.".into()),
            Cause::Outage | Cause::Silent | Cause::MalformedCall => (ErrorKind::Transient, "Try again later.".into()),
            Cause::Unreadable => (ErrorKind::Transient, check_url(", as that is not a reply of this provider's API")),
            Cause::Unreachable => (ErrorKind::Unreachable, check_url(" and that the server is running")),
            Cause::Credentials => (ErrorKind::Credentials, self.endpoint.key_advice.clone()),
            Cause::Credit => (ErrorKind::Credit, "Add credit or raise the account's spending limit.".into()),
            Cause::DailyQuota => (ErrorKind::Credit, "The day's quota is spent. Raise it, or resume tomorrow.".into()),
            Cause::NotFound | Cause::NeedsChat if self.api.has_switched() => {
                let also = format!(" and the model's name, as the {} API was tried too", self.api.current().name());
                (ErrorKind::Setup, check_url(&also))
            }
            Cause::NeedsResponses if !self.api.all().any(|api| api == Api::Responses) => {
                (ErrorKind::Setup, "The model needs the Responses API. Use `provider: openai`.".into())
            }
            Cause::TooManyTools => (ErrorKind::Setup, "Offer fewer tools.".into()),
            Cause::BadSampling(name) => {
                (ErrorKind::Setup, format!("`{}` refuses this `{name}`. Remove it from the agent.", self.agent.model))
            }
            Cause::NotFound => {
                let check = check_url(&format!(" and the model's name, `{}`", self.agent.model));
                let on_azure = self.agent.provider == Provider::AzureOpenai;
                (ErrorKind::Setup, check + if on_azure { AZURE_ADVICE } else { "" })
            }
            Cause::Redirected => (ErrorKind::Setup, check_url(", as redirects to another origin are not followed")),
            Cause::BadSetting | Cause::OutputLimit(_) | Cause::NeedsResponses | Cause::NeedsChat => {
                (ErrorKind::Setup, "Change that setting of the agent, or leave it out.".into())
            }
            Cause::OverTokenLimit => (
                ErrorKind::Rejected,
                "The request exceeds a minute's token limit. Shorten it or lower `max_tokens`.".into(),
            ),
            Cause::ReplyTooLarge => (ErrorKind::Rejected, "Set a lower `max_tokens`.".into()),
            Cause::Rejected | Cause::Ended(_) => {
                (ErrorKind::Rejected, "Check the prompt and the agent's settings.".into())
            }
        };
        let origin = self.endpoint.base_url.origin().ascii_serialization();
        let (id, origin) = (&self.agent.id, self.access.redact(&origin));
        Failed {
            error: provider_error(
                kind,
                format!(
                    "The provider of `{id}` at {origin} {}. {advice}",
                    failure.what
                ),
            ),
            bad_request: failure.cause.is_bad_request(),
        }
    }
}
