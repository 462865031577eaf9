//! The eight tools. The first four are mcp-prompt-lab's, with its inputs and reply fields.

mod aggregate;
mod analyze;
mod artifacts;
mod assert;
mod assist;
mod case_ids;
mod compare;
pub mod figures;
mod input;
mod launch;
mod library;
mod results;
mod run;
mod suite;

use rmcp::model::{JsonObject, Tool};
use serde_json::Value;

use self::input::{Input, describe, read};
use crate::Result;
use crate::call::Call;
use crate::error::unknown;
use crate::reply::Reply;

macro_rules! tools {
    ($($module:ident),*) => {
        pub fn all() -> Vec<Tool> {
            vec![$(describe::<$module::Arguments>()),*]
        }

        pub async fn call(name: &str, arguments: JsonObject, call: &Call) -> Result<Reply> {
            $(if name == $module::Arguments::TOOL {
                return Box::pin(read::<$module::Arguments>(arguments)?.answer(call)).await;
            })*
            Err(unknown("tool", name, [$($module::Arguments::TOOL),*]))
        }
    };
}

tools!(
    assert, suite, run, analyze, library, launch, results, assist
);

/// A string as it is, and any other value as JSON.
fn as_text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}
