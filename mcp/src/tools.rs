//! The eight tools. The first four are mcp-prompt-lab's, with its inputs and reply fields.

mod analyze;
mod artifacts;
mod assert;
mod assist;
pub mod figures;
mod launch;
mod library;
mod results;
mod run;
mod suite;

use rmcp::model::{Tool, ToolAnnotations};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::call::Call;
use crate::error::unknown;
use crate::reply::Reply;
use crate::{Error, Result};

/// A tool's input. Its doc comment is the tool's description.
trait Input: DeserializeOwned + JsonSchema {
    const TOOL: &str;
    const IS_READ_ONLY: bool = false;

    async fn answer(self, call: &Call) -> Result<Reply>;
}

macro_rules! tools {
    ($($module:ident),*) => {
        pub fn all() -> Vec<Tool> {
            vec![$(describe::<$module::Arguments>()),*]
        }

        pub async fn call(name: &str, arguments: Value, call: &Call) -> Result<Reply> {
            $(if name == $module::Arguments::TOOL {
                return Box::pin(read::<$module::Arguments>(arguments)?.answer(call)).await;
            })*
            Err(unknown("tool", name, [$($module::Arguments::TOOL),*]))
        }
    };
}

tools!(assert, suite, run, analyze, library, launch, results, assist);

fn read<T: Input>(arguments: Value) -> Result<T> {
    serde_path_to_error::deserialize(arguments).map_err(|error| Error::Input(error.to_string()))
}

fn describe<T: Input>() -> Tool {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let generator = settings.with_transform(RecursiveTransform(plain)).into_generator();
    let mut schema = generator.into_root_schema_for::<T>().as_object().cloned().unwrap_or_default();
    let description = schema.get("description").and_then(Value::as_str).unwrap_or_default().to_owned();
    schema.retain(|key, _| !["$schema", "title", "description"].contains(&key.as_str()));
    Tool::new(T::TOOL, description, schema).with_annotations(ToolAnnotations::new().read_only(T::IS_READ_ONLY))
}

/// Some hosts' models refuse a list of types, and none needs to be told of null or of Rust's integers.
fn plain(schema: &mut schemars::Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|key, _| !["format", "default", "minimum"].contains(&key.as_str()));
    if let Some(first) = schema.get("type").and_then(|types| types.get(0)).cloned() {
        schema.insert("type".to_owned(), first);
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
}

/// A string as it is, and any other value as JSON.
fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
