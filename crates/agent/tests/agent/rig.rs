//! A runtime with a simulator, a worker's environment and a quota that keeps a log.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use evalfarm_agent::{
    Access, Attempt, Launch, Limits, Model, Observation, Permit, Quota, Recorder, Resource, Runtime,
};
use evalfarm_model::result::{ErrorKind, ErrorSource, JobError};
use evalfarm_model::spec::{Agent, Attachment, Part, Provider, Server, Setting, Transport};
use evalfarm_model::step::Steps;
use evalfarm_model::trace::{Ending, Event, Session, Transcript};
use evalfarm_sim::{Options, Sim};
use url::Url;

/// The value of every variable. JSON escapes part of it.
pub const SECRET: &str = r#"planted/"value"-7391"#;
pub const BOTH_APIS: [Provider; 2] = [Provider::Openai, Provider::Anthropic];

struct Environment;

fn complete(setting: &Setting) -> String {
    setting
        .0
        .iter()
        .map(|part| {
            if let Part::Text(text) = part {
                text
            } else {
                SECRET
            }
        })
        .collect()
}

#[async_trait::async_trait]
impl Access for Environment {
    fn provider_variable(&self, _: &str) -> Option<String> {
        None
    }

    fn url(&self, url: &Setting) -> Result<Url, JobError> {
        Ok(complete(url).parse().unwrap())
    }

    fn value_for(&self, value: &Setting, _: &Url) -> Result<String, JobError> {
        Ok(complete(value))
    }

    fn command(&self, server: &Server) -> Result<Launch, JobError> {
        let Transport::Stdio {
            command, args, cwd, ..
        } = &server.transport
        else {
            panic!("not stdio")
        };
        let env = [("PATH", "/usr/bin:/bin"), ("TOKEN", SECRET)]
            .map(|(name, value)| (name.into(), value.into()));
        let (args, cwd) = (
            args.iter().map(complete).collect(),
            cwd.as_ref().map(Into::into),
        );
        Ok(Launch {
            command: command.clone(),
            args,
            env: env.to_vec(),
            cwd,
        })
    }

    async fn signed_in(&self, _: &Url, _: Option<&str>) -> Result<evalfarm_oauth::Token, JobError> {
        panic!("nobody signs in here")
    }

    fn hide_token(&self, _: &str) {}

    fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        text.replace(SECRET, "[secret]")
            .replace(&SECRET.escape_default().to_string(), "[secret]")
            .into()
    }
}

#[derive(Clone, Default)]
pub struct Ledger {
    pub delay: Duration,
    pub settled: Arc<Mutex<Vec<(Resource, Observation)>>>,
}

struct Entry(Ledger, Resource);

#[async_trait]
impl Quota for Ledger {
    async fn acquire(&self, resource: &Resource, _: u64) -> Box<dyn Permit> {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        Box::new(Entry(self.clone(), resource.clone()))
    }
}

impl Permit for Entry {
    fn settle(self: Box<Self>, seen: Observation) {
        self.0.settled.lock().unwrap().push((self.1, seen));
    }
}

pub fn quick() -> Limits {
    Limits {
        first_backoff: Duration::from_micros(100),
        exit_grace: Duration::from_millis(50),
        ..Limits::default()
    }
}

/// An agent whose provider is at `origin`.
pub fn agent_at(origin: &str, provider: Provider) -> Agent {
    Agent {
        base_url: Some(format!("{origin}/v1")),
        ..Agent::new(provider, evalfarm_sim::CAREFUL)
    }
}

pub fn server_at(origin: &str, id: &str) -> Server {
    let token = Setting(vec![
        Part::Text("Bearer ".into()),
        Part::Variable("TOKEN".into()),
    ]);
    let headers = BTreeMap::from([("Authorization".to_owned(), token)]);
    let transport = Transport::Http {
        url: Setting::text(format!("{origin}/mcp")),
        headers,
        oauth: None,
    };
    Server::new(id, transport)
}

pub struct Rig {
    pub sim: Sim,
    pub runtime: Runtime,
    pub ledger: Ledger,
    pub attachments: Vec<(Attachment, Option<Bytes>)>,
    pub steps: Steps,
    access: Arc<dyn Access>,
}

impl Rig {
    pub async fn new() -> Self {
        Self::with(Options::default(), quick(), Ledger::default()).await
    }

    pub async fn with_sim(options: Options) -> Self {
        Self::with(options, quick(), Ledger::default()).await
    }

    pub async fn with_limits(limits: Limits) -> Self {
        Self::with(Options::default(), limits, Ledger::default()).await
    }

    pub async fn with(options: Options, limits: Limits, ledger: Ledger) -> Self {
        let runtime = Runtime::with_limits(Arc::new(ledger.clone()), limits);
        let sim = evalfarm_sim::start(options).await.unwrap();
        Self {
            sim,
            runtime,
            ledger,
            attachments: Vec::new(),
            steps: Steps::default(),
            access: Arc::new(Environment),
        }
    }

    pub fn agent(&self, provider: Provider) -> Agent {
        agent_at(&self.sim.url(), provider)
    }

    pub fn library(&self) -> Server {
        server_at(&self.sim.url(), "library")
    }

    pub fn model(&self, agent: &Agent) -> Result<Model, JobError> {
        self.runtime.model(agent, self.access.clone())
    }

    pub async fn attempt(
        &self,
        agent: &Agent,
        servers: &[&Server],
        prompt: &str,
        trace: &mut Recorder,
    ) -> Result<(), JobError> {
        let model = self.model(agent)?;
        let attempt = Attempt {
            model: &model,
            servers,
            access: &self.access,
            prompt,
            steps: &self.steps,
            attachments: &self.attachments,
        };
        must_be_send(self.runtime.attempt(attempt, trace)).await
    }

    pub async fn run(&self, agent: &Agent, servers: &[&Server], prompt: &str) -> Job {
        let mut trace = Recorder::new();
        let result = self.attempt(agent, servers, prompt, &mut trace).await;
        Job {
            result,
            events: trace.events,
        }
    }

    /// Runs the scripted model against one server.
    pub async fn drive(&self, server: &Server, script: &str) -> Job {
        self.run(&self.agent(Provider::Openai), &[server], script)
            .await
    }
}

pub fn must_be_send<T: Send>(future: T) -> T {
    future
}

#[derive(Debug)]
pub struct Job {
    pub result: Result<(), JobError>,
    pub events: Vec<Event>,
}

impl Job {
    #[track_caller]
    pub fn ended(&self, ending: Ending) -> Transcript<'_> {
        assert!(
            matches!(self.events.last(), Some(Event::End(end)) if end.ending == ending),
            "{self:#?}"
        );
        assert_eq!(self.result, Ok(()));
        Transcript::of(&self.events)
    }

    #[track_caller]
    pub fn answered(&self) -> Transcript<'_> {
        self.ended(Ending::Answered)
    }

    #[track_caller]
    pub fn errored(&self, origin: ErrorSource, kind: ErrorKind, words: &str) {
        let Err(error) = &self.result else {
            panic!("no error in {self:#?}")
        };
        assert!(
            error.origin == origin && error.kind == kind && error.message.contains(words),
            "{error:?}"
        );
    }

    pub fn session(&self) -> &Session {
        let Event::Session(session) = &self.events[0] else {
            panic!("no session in {self:#?}")
        };
        session
    }

    pub fn lines(&self) -> Vec<String> {
        self.events
            .iter()
            .map(|event| serde_json::to_string(event).unwrap())
            .collect()
    }

    pub fn kinds(&self) -> Vec<String> {
        self.lines()
            .iter()
            .map(|line| line.split('"').nth(1).unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub fn assert_redacted(&self) {
        let all = format!("{:?} {:?}", self.result, self.lines());
        assert!(
            all.contains("[secret]") && !all.contains("planted"),
            "{all}"
        );
    }
}
