//! What a provider would make of a set of tools, told before any request is paid for.

use evalfarm_model::spec::Provider;
use serde_json::Value;

use super::Model;
use crate::tools::adapt;

const GEMINI_MAX_TOOLS: usize = 512;
const ANTHROPIC_MAX_PARAMETER_NAME: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ToolFinding {
    /// `None` when it is about the tools together.
    pub tool: Option<String>,
    pub message: String,
    /// The provider would refuse every request. Otherwise the message tells of a repair that will be made.
    pub is_fatal: bool,
}

impl Model {
    /// Takes the name and the input schema of every tool that one job would be offered.
    pub fn review_tools(&self, tools: &[(String, Value)]) -> Vec<ToolFinding> {
        // OpenAI's limit of 128 holds only in Chat, and its refusal moves the model to Responses.
        let most = (self.agent.provider == Provider::Google).then_some(GEMINI_MAX_TOOLS);
        review(self.agent.provider, most, tools)
    }
}

fn review(
    provider: Provider,
    most_tools: Option<usize>,
    tools: &[(String, Value)],
) -> Vec<ToolFinding> {
    let mut findings =
        Vec::from_iter(
            most_tools
                .filter(|most| tools.len() > *most)
                .map(|most| ToolFinding {
                    tool: None,
                    message: format!(
                        "{} takes at most {most} tools, not {}. Offer fewer",
                        provider.name(),
                        tools.len()
                    ),
                    is_fatal: true,
                }),
        );
    for (name, schema) in tools {
        let finding = |message, is_fatal| ToolFinding {
            tool: Some(name.clone()),
            message,
            is_fatal,
        };
        let (schema, repairs) = adapt(name, schema);
        findings.extend(repairs.into_iter().map(|repair| finding(repair, false)));
        let parameters = schema["properties"]
            .as_object()
            .into_iter()
            .flat_map(|properties| properties.keys());
        for parameter in
            parameters.filter(|name| provider == Provider::Anthropic && !suits_anthropic(name))
        {
            let rule =
                "a name must be 1 to 64 of A-Z, a-z, 0-9, _, . and -. Rename it on the server";
            findings.push(finding(
                format!("anthropic refuses the parameter `{parameter}`: {rule}"),
                true,
            ));
        }
    }
    findings
}

fn suits_anthropic(parameter: &str) -> bool {
    (1..=ANTHROPIC_MAX_PARAMETER_NAME).contains(&parameter.len())
        && parameter
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn repairs_are_told_apart_from_refusals() {
        let tools = [
            ("files.read".to_owned(), json!({"type": "object"})),
            (
                "query".to_owned(),
                json!({"type": "object", "properties": {"$top": {}, "a.b-c": {}}}),
            ),
        ];
        let found = |provider, most| {
            let findings = review(provider, most, &tools).into_iter();
            findings
                .map(|finding| (finding.tool.unwrap_or_default(), finding.is_fatal))
                .collect::<Vec<_>>()
        };
        let repair = || ("files.read".to_owned(), false);
        assert_eq!(found(Provider::Openai, Some(2)), [repair(), repair()]);
        assert_eq!(
            found(Provider::Openai, Some(1)),
            [(String::new(), true), repair(), repair()]
        );
        assert_eq!(
            found(Provider::Anthropic, None),
            [repair(), repair(), ("query".to_owned(), true)]
        );
    }
}
