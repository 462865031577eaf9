//! Checks a result against its tool's `outputSchema`, as the official clients do.

use std::sync::{Arc, LazyLock};

use jsonschema::Validator;
use jsonschema::error::ValidationErrorKind;
use quick_cache::sync::Cache;
use rmcp::model::{JsonObject, Tool};
use serde_json::Value;

use super::ToolOutput;

const MAX_COMPILED: usize = 4096;

/// `None` for a schema that is invalid, or refers to another document: nothing is fetched or read from disk.
fn validator(schema: &Arc<JsonObject>) -> Option<Arc<Validator>> {
    static COMPILED: LazyLock<Cache<Arc<JsonObject>, Option<Arc<Validator>>>> =
        LazyLock::new(|| Cache::new(MAX_COMPILED));
    let compile = || {
        // Not every official client checks `format`.
        let options = jsonschema::options()
            .offline()
            .should_validate_formats(false);
        options
            .build(&Value::Object((**schema).clone()))
            .ok()
            .map(Arc::new)
    };
    COMPILED
        .get_or_insert_with(schema, || Ok::<_, ()>(compile()))
        .ok()?
}

pub fn is_usable(schema: &Arc<JsonObject>) -> bool {
    validator(schema).is_some()
}

/// How the result breaks the schema, if it does. It is not redacted.
pub fn mismatch(tool: &Tool, output: &ToolOutput) -> Option<String> {
    let validator = validator(tool.output_schema.as_ref().filter(|_| !output.is_error)?)?;
    let Some(structured) = &output.structured else {
        return Some("it has no `structuredContent`".into());
    };
    let error = validator.validate(structured).err()?;
    // A pattern that is too costly to try says nothing about the result.
    if matches!(
        error.kind(),
        ValidationErrorKind::BacktrackLimitExceeded { .. }
    ) {
        return None;
    }
    Some(format!("{} at #{}", error.masked(), error.instance_path()))
}
