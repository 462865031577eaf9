//! Requests that a user can start from the host's menu. Their names and arguments are mcp-prompt-lab's.

use evalfarm_model::template::variables;
use rmcp::model::{JsonObject, Prompt, PromptArgument};
use serde_json::{Value, json};

use crate::error::{needed, unknown};
use crate::{Error, Result};

const QUICK_EVAL: &str = "quick-eval";
const GENERATE_TESTS: &str = "generate-tests";

pub fn all() -> Vec<Prompt> {
    let argument = |name, about, required| {
        PromptArgument::new(name)
            .with_description(about)
            .with_required(required)
    };
    let quick = vec![
        argument(
            "prompt",
            "The prompt. Its {{variables}} all get the input",
            true,
        ),
        argument("test_input", "The input to try", true),
        argument("provider", "The model, as provider:model", false),
    ];
    let generate = vec![
        argument("prompt_description", "What the prompt does", true),
        argument(
            "variable_names",
            "Its variables, separated by commas",
            false,
        ),
        argument("count", "How many cases. The default is 5", false),
    ];
    vec![
        Prompt::new(QUICK_EVAL, Some("Try a prompt on one input"), Some(quick)),
        Prompt::new(
            GENERATE_TESTS,
            Some("Have a model write test cases for a prompt"),
            Some(generate),
        ),
    ]
}

pub fn fill(name: &str, arguments: &JsonObject) -> Result<String> {
    let given = |name: &str| {
        arguments
            .get(name)
            .and_then(Value::as_str)
            .filter(|text| !text.trim().is_empty())
    };
    if let Some(known) = all()
        .into_iter()
        .find(|template| template.name == name)
        .and_then(|found| found.arguments)
        && let Some(other) = arguments
            .keys()
            .find(|given| known.iter().all(|argument| argument.name != **given))
    {
        return Err(unknown(
            "argument",
            other,
            known.iter().map(|argument| &*argument.name),
        ));
    }
    match name {
        QUICK_EVAL => {
            let (mut prompt, input) = (
                needed(given("prompt"), "prompt")?.to_owned(),
                needed(given("test_input"), "test_input")?,
            );
            if variables(&prompt).is_empty() {
                prompt += "\n\n{{input}}";
            }
            let vars: Value = variables(&prompt)
                .into_iter()
                .map(|name| (name, input))
                .collect();
            let providers = Vec::from_iter(given("provider"));
            let first = if providers.is_empty() {
                "Ask me which model to put in `providers`. Then call"
            } else {
                "Call"
            };
            let call =
                json!({ "prompt": prompt, "cases": [{ "vars": vars }], "providers": providers });
            Ok(format!(
                "{first} eval_run with:\n\n{call}\n\nRead the output with eval_analyze `get_run`. \
                 Tell me whether it does what the prompt asks, and what you would change."
            ))
        }
        GENERATE_TESTS => {
            let count = given("count").map_or(Ok(5), |count| count.trim().parse::<u32>());
            let names = given("variable_names")
                .unwrap_or_default()
                .split(',')
                .map(str::trim);
            let call = json!({
                "action": "generate_dataset",
                "prompt_description": needed(given("prompt_description"), "prompt_description")?,
                "variables": names.filter(|name| !name.is_empty()).collect::<Vec<_>>(),
                "count": count.map_err(|_| Error::Input("`count` must be a whole number".to_owned()))?,
            });
            Ok(format!(
                "Ask me which model should write the cases, and call eval_suite with that as `provider` and with:\n\n\
                 {call}\n\nThen read them with `get_dataset`, and tell me whether ordinary, edge and adversarial \
                 inputs are all there."
            ))
        }
        _ => Err(unknown(
            "prompt template",
            name,
            [QUICK_EVAL, GENERATE_TESTS],
        )),
    }
}
