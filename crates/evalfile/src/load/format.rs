//! Every key of an eval file. The loader and the JSON Schema both come from these declarations.

mod values;

use evalfarm_model::spec::Provider;
use serde_json::Value as Json;

pub use self::values::{Dataset, ListOrCell, Snapshots, Timeout, ToolSequence, VariableName};
use super::entry::{Entries, Entry};
use super::problem::{At, Report};
use super::saved::Prompt;
use super::shape::*;
use super::yaml::{Node, Pair};

type Names = Vec<Placed<String>>;
type Weight = Number<1_000_000>;
type Dollars = Number<1_000_000>;

record!(EvalFile, "an eval file" {
    /// The run's name. The default is the file's name.
    name: String,
    /// A note for the file's readers.
    description: String,
    /// The models under test: entries, `ref`s to the library, or `provider:model`.
    agents: Entries<AgentEntry>,
    /// MCP servers that scenarios name in their `servers`.
    servers: Entries<ServerEntry>,
    /// A list of prompts with their checks, or of `ref`s to test cases.
    scenarios: Vec<Entry<ScenarioEntry>> = required,
    /// What runs when the command line does not say.
    run_defaults: RunDefaults,
    /// The agent that decides model-graded checks: an id or `provider:model`.
    judge: String,
    /// How many times each agent runs each case.
    repeats: Count<100_000_000>,
    /// Labels for finding the run later.
    tags: Vec<String>,
    /// MCPLab's snapshots. Ignored.
    snapshot_eval: Snapshots,
    /// MCPLab's snapshots. Ignored.
    snapshot_eval_enabled: Snapshots,
});

record!(RunDefaults, "run_defaults" {
    /// The agents that run, by id.
    selected_agents: Names,
});

record!(AgentEntry, "an agent" {
    /// An agent in agents.yaml. Keys beside it replace that agent's.
    r#ref: String,
    /// Names the agent in results and options.
    id: String,
    /// Serves as the id when there is none.
    name: String,
    /// The API to call, such as openai or anthropic.
    provider: Provider = required,
    /// The provider's name for the model.
    model: String = required,
    /// The system prompt.
    system: String,
    /// Sent only when set.
    temperature: Number<2>,
    /// The most tokens in one reply.
    max_tokens: Count<10_000_000>,
    /// The most model calls in one job. The default is 30.
    max_turns: Count<10_000>,
    /// Working time for one job, in seconds or like 90s or 5m. The default is 10m.
    timeout: Timeout,
    /// Replaces the provider's endpoint.
    base_url: String,
    /// The environment variable that holds the API key.
    api_key_env: VariableName,
    /// US dollars for a million tokens.
    price: PriceEntry,
    /// Added to each request body as given.
    params: Named<Json>,
});

record!(PriceEntry, "a price" {
    /// US dollars for a million input tokens.
    input: Dollars = required,
    /// US dollars for a million output tokens.
    output: Dollars = required,
    /// US dollars for a million tokens read from the cache.
    cached_input: Dollars,
    /// US dollars for a million tokens written to the cache.
    cache_write: Dollars,
});

choice!(TransportKind, "transport" { Http = "http", Stdio = "stdio" });
choice!(SessionKind, "kind of session" { Fresh = "fresh", Shared = "shared" });

record!(ServerEntry, "a server" {
    /// A server in servers.yaml. Keys beside it replace that server's.
    r#ref: String,
    /// Names the server in scenarios, checks and options.
    id: String,
    /// Serves as the id when there is none.
    name: String,
    /// The default is stdio when there is a `command`, else http (streamable HTTP).
    transport: TransportKind,
    /// The MCP endpoint. It may hold ${VAR}.
    url: String,
    /// Sent with every request. Values may hold ${VAR}.
    headers: Named<Placed<String>>,
    /// How to authenticate over HTTP.
    auth: AuthEntry,
    /// The program to start.
    command: String,
    /// The program's arguments. They may hold ${VAR}.
    args: Names,
    /// The program's environment. Values may hold ${VAR}.
    env: Named<Placed<String>>,
    /// The program's working folder.
    cwd: String,
    /// `shared` lets one session serve many jobs. Only for servers that hold no state.
    session: SessionKind,
    /// `false` keeps the server's instructions from the model.
    instructions: bool,
    /// `true` says that its sessions share no state, so the jobs of one case may run at the same time.
    isolated: bool,
    /// Tools that the server lists only after some call, and that checks and steps may name.
    later_tools: Vec<String>,
    /// The pool of workers that can reach this server.
    pool: String,
});

choice!(AuthKind, "auth type" {
    Bearer = "bearer",
    ApiKey = "api_key",
    ClientCredentials = "oauth_client_credentials",
    AuthorizationCode = "oauth_authorization_code",
});
choice!(Registration, "mode" { PreRegistered = "pre_registered", Dynamic = "dcr" });

record!(AuthEntry, "auth" {
    /// One of bearer, api_key, oauth_client_credentials and oauth_authorization_code.
    r#type: AuthKind = required,
    /// The environment variable that holds the token or key.
    env: VariableName,
    /// The bearer token, best written as ${VAR}.
    token: String,
    /// The API key, best written as ${VAR}.
    value: String,
    /// The header for the API key. The default is X-API-Key.
    header_name: String,
    /// The OAuth token endpoint.
    token_url: String,
    /// The OAuth authorization endpoint.
    authorization_url: String,
    /// Where the browser returns after signing in.
    redirect_url: String,
    /// The OAuth client's id.
    client_id: String,
    /// The environment variable that holds the client's id.
    client_id_env: VariableName,
    /// The OAuth client's secret, best written as ${VAR}.
    client_secret: String,
    /// The environment variable that holds the client's secret.
    client_secret_env: VariableName,
    /// OAuth scopes, separated by spaces.
    scope: String,
    /// The token's audience.
    audience: String,
    /// More fields for the token request.
    token_params: Named<Placed<String>>,
    /// With `dcr` the client registers itself.
    mode: Registration,
});

record!(ScenarioEntry, "a scenario" {
    /// A test case in the library. Keys beside it replace that test case's.
    r#ref: String,
    /// A name of its own, such as find-order.
    id: String = required,
    /// A title for the file's readers.
    name: String,
    /// A note for the file's readers.
    description: String,
    /// The only agent that runs this scenario, unless the command line chooses agents.
    agent: String,
    /// Ids of servers from this file or the library. Ignored when `mcp_servers` has entries.
    servers: Names,
    /// The scenario's servers: entries, or `ref`s to the library.
    mcp_servers: Entries<ServerEntry>,
    /// What the agent is asked, or `{saved: NAME}` for a saved prompt.
    prompt: Prompt = required,
    /// Images, PDFs and text files sent with the prompt.
    attachments: Vec<AttachmentEntry>,
    /// A CSV, TSV, JSON Lines, JSON or YAML file, a list of rows, or `{saved: NAME}`. Each row fills {{name}} to make one case.
    dataset: Dataset,
    /// Tool calls before the agent begins, in its session.
    setup: Vec<StepEntry>,
    /// Tool calls at the end, however the job went.
    teardown: Vec<StepEntry>,
    /// A failure here fails the run, whatever the baseline did.
    must_pass: bool,
    /// The checks.
    eval: EvalEntry,
    /// Values to take from the answer.
    extract: Vec<ExtractEntry>,
    /// MCPLab's snapshots. Ignored.
    snapshot_eval: Snapshots,
    /// MCPLab's snapshots. Ignored.
    snapshot_eval_enabled: Snapshots,
});

record!(StepEntry, "a tool call" {
    /// The tool, as `tool` or `server:tool`.
    tool: String = required,
    /// The tool's arguments.
    arguments: Named<Json>,
});

record!(AttachmentEntry, "an attachment" {
    /// A file, from the library root or from this file's folder.
    path: String,
    /// The content in base64, or as a data: URL.
    data: String,
    /// An address that the provider fetches.
    url: String,
    /// Such as image/png. The default comes from the extension.
    media_type: String,
    /// The name that the model sees.
    name: String,
});

record!(EvalEntry, "a set of checks" {
    /// Which tools may and must be called.
    tool_constraints: ToolConstraints,
    /// Tools that must be called in this order, or `allow` with the only whole sequences that pass.
    tool_sequence: ToolSequence,
    /// Checks on the arguments of a tool. Any one call may satisfy each.
    tool_input_assertions: Vec<Assertion>,
    /// Checks on the results of a tool. Any one call may satisfy each.
    tool_output_assertions: Vec<Assertion>,
    /// Checks on the result of a tool that is called after the agent has finished.
    state_assertions: Vec<Assertion>,
    /// Checks on the final answer.
    response_assertions: Vec<Assertion>,
    /// Statements about the answer, for the judge to decide.
    agent_assertions: Vec<AgentAssertion>,
    /// What the judge sees besides the answer.
    agent_context: AgentContext,
});

record!(ToolConstraints, "tool_constraints" {
    /// Each must be called. `a|b` means either.
    required_tools: ListOrCell<Placed<String>>,
    /// None may be called.
    forbidden_tools: ListOrCell<Placed<String>>,
    /// No tool call may fail.
    no_tool_errors: bool,
    /// The most tool calls in all.
    max_calls: String,
    /// The weight of each of these checks in the score. The default is 1.
    weight: Weight,
});

record!(SequenceEntry, "a tool sequence" {
    /// Tools that must be called in this order, with any others between them.
    steps: ListOrCell<String>,
    /// The calls must be exactly one of these lists.
    allow: ListOrCell<ListOrCell<String>>,
    /// The check's weight in the score. The default is 1.
    weight: Weight,
});

choice!(AssertionKind, "check type" {
    Contains = "contains",
    NotContains = "not_contains",
    StartsWith = "starts_with",
    EndsWith = "ends_with",
    Equals = "equals",
    Regex = "regex",
    Number = "number",
    Path = "jsonpath",
    PathExists = "jsonpath_exists",
    PathAbsent = "jsonpath_not_exists",
    IsJson = "is_json",
    JsonSchema = "json_schema",
    LengthMin = "length_min",
    LengthMax = "length_max",
    Rubric = "llm_rubric",
    Factuality = "factuality",
    Relevance = "relevance",
    Similarity = "similarity",
});

record!(Assertion, "a check" {
    /// The kind of check, such as contains, number, regex or jsonpath.
    r#type: AssertionKind = required,
    /// The tool whose calls are checked.
    tool: String,
    /// Under `state_assertions`, the arguments to call the tool with.
    arguments: Named<Json>,
    /// The text, number, length or rubric to check against.
    value: String,
    /// How far a number may be from `value`, such as 0.01 or 1%. The default is 0.
    tolerance: String,
    /// On a tool's output or a server's state: the call must fail, and the check is on its error.
    expect_error: bool,
    /// A regex in JavaScript's syntax.
    pattern: String,
    /// A JSONPath.
    path: String,
    /// What must be at the path. Without it, anything passes.
    equals: Json,
    /// A JSON Schema.
    schema: Json,
    /// The reference text for factuality and similarity.
    expected: String,
    /// The question for relevance. The default is the prompt.
    input: String,
    /// The lowest score from the judge that passes.
    threshold: Number<1>,
    /// The default is false, except for a regex on a tool's input or output.
    case_sensitive: bool,
    /// Names the check in results.
    label: String,
    /// The check's weight in the score. The default is 1.
    weight: Weight,
});

record!(AgentAssertion, "a judge check" {
    /// Names the check in results.
    label: String,
    /// What the judge must confirm.
    prompt: String = required,
    /// The check's weight in the score. The default is 1.
    weight: Weight,
});

record!(AgentContext, "agent_context" {
    /// Show the judge the prompt.
    include_prompt: bool,
    /// Show the judge the names of the tools called.
    include_tool_sequence: bool,
    /// Show the judge each call's arguments.
    include_tool_inputs: bool,
    /// Show the judge each call's result.
    include_tool_outputs: bool,
});

choice!(ExtractSource, "source" { FinalText = "final_text" });

record!(ExtractEntry, "an extract" {
    /// The value's name in results.
    name: String = required,
    /// The text to search.
    from: ExtractSource,
    /// A regex. The value is the group named `value`, else group 1, else the match.
    regex: String = required,
});
