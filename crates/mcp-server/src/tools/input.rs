//! A tool's arguments: how they are described, and how they are read.
//!
//! A tool with actions is an enum with one variant for each, and a variant has only the fields that its action uses.
//! Any other argument is refused, and a field that nothing reads is a compiler warning. So none can be ignored.

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::call::Call;
use crate::error::{needed, unknown};
use crate::reply::Reply;
use crate::{Error, Result};

const ACTION: &str = "action";

/// Its doc comment is the tool's description, and those of its variants describe the actions.
pub trait Input: DeserializeOwned + JsonSchema {
    const TOOL: &str;
    const IS_READ_ONLY: bool = false;

    async fn answer(self, call: &Call) -> Result<Reply>;
}

struct Action<'a> {
    name: &'a str,
    about: &'a str,
    /// The schema of each argument.
    arguments: &'a JsonObject,
    required: &'a [Value],
}

impl<'a> Action<'a> {
    /// None for a tool that has no actions.
    fn all_in(schema: &'a Value) -> Vec<Self> {
        let of_variant = |variant: &'a Value| {
            let (name, fields) = variant["properties"].as_object()?.iter().next()?;
            Some(Self {
                name,
                about: variant["description"].as_str().unwrap_or_default(),
                arguments: fields["properties"].as_object()?,
                required: fields["required"].as_array().map_or(&[], Vec::as_slice),
            })
        };
        schema["oneOf"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(of_variant)
            .collect()
    }

    /// Such as `get_prompt(name, version?)`.
    fn signature(&self) -> String {
        let marked = |name: &String| {
            if self.required.contains(&json!(name)) {
                name.clone()
            } else {
                format!("{name}?")
            }
        };
        format!(
            "{}({})",
            self.name,
            Vec::from_iter(self.arguments.keys().map(marked)).join(", ")
        )
    }
}

/// Some hosts' models refuse a list of types, and none needs to be told of null or of Rust's integers.
fn plain(schema: &mut schemars::Schema) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    schema.retain(|key, _| {
        !["$schema", "title", "format", "default", "minimum"].contains(&key.as_str())
    });
    if let Some(first) = schema.get("type").and_then(|types| types.get(0)).cloned() {
        schema.insert("type".to_owned(), first);
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
}

fn schema_of<T: Input>() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings
        .with_transform(RecursiveTransform(plain))
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

/// Hosts take no `oneOf` at the top, so they get one object. The first action to have an argument describes it.
fn merged(actions: &[Action]) -> Value {
    let names: Value = actions.iter().map(|action| action.name).collect();
    let mut properties = JsonObject::from_iter([(
        ACTION.to_owned(),
        json!({ "type": "string", "enum": names }),
    )]);
    for (name, schema) in actions.iter().flat_map(|action| action.arguments) {
        properties.entry(name).or_insert_with(|| schema.clone());
    }
    json!({ "type": "object", "properties": properties, "required": [ACTION], "additionalProperties": false })
}

pub fn describe<T: Input>() -> Tool {
    let schema = schema_of::<T>();
    let actions = Action::all_in(&schema);
    let mut description = schema["description"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    for action in &actions {
        description += format!("\n{} {}", action.signature(), action.about).trim_end();
    }
    let offered = if actions.is_empty() {
        schema.clone()
    } else {
        merged(&actions)
    };
    let mut offered = offered.as_object().cloned().unwrap_or_default();
    offered.retain(|key, _| !["$schema", "description"].contains(&key.as_str()));
    Tool::new(T::TOOL, description, offered)
        .with_annotations(ToolAnnotations::new().read_only(T::IS_READ_ONLY))
}

/// Some hosts' models fill in every argument, and give these to the ones that they do not mean.
fn is_blank(value: &Value) -> bool {
    value.is_null() || value == "" || value == false || value.as_array().is_some_and(Vec::is_empty)
}

/// Turns `{action: NAME, …}` into `{NAME: {…}}`, which is how serde reads a variant.
fn as_variant(actions: &[Action], mut arguments: JsonObject) -> Result<Value> {
    let name = arguments.shift_remove(ACTION);
    let name = needed(name.as_ref().and_then(Value::as_str), ACTION)?;
    let action = actions.iter().find(|action| action.name == name);
    let action =
        action.ok_or_else(|| unknown(ACTION, name, actions.iter().map(|action| action.name)))?;
    let is_used = |argument: &String| action.arguments.contains_key(argument);
    let is_known = |argument: &String| {
        actions
            .iter()
            .any(|action| action.arguments.contains_key(argument))
    };
    arguments.retain(|argument, value| {
        !is_known(argument)
            || if is_used(argument) {
                !value.is_null()
            } else {
                !is_blank(value)
            }
    });
    let unused: Vec<_> = arguments
        .keys()
        .filter(|argument| !is_used(argument))
        .map(|unused| format!("`{unused}`"))
        .collect();
    if !unused.is_empty() {
        let unused = unused.join(" or ");
        return Err(Error::Input(format!(
            "{name} does not take {unused}, so nothing was done. Call {}",
            action.signature()
        )));
    }
    Ok(json!({ name: arguments }))
}

pub fn read<T: Input>(arguments: JsonObject) -> Result<T> {
    let schema = schema_of::<T>();
    let actions = Action::all_in(&schema);
    let arguments = if actions.is_empty() {
        arguments.into()
    } else {
        as_variant(&actions, arguments)?
    };
    serde_path_to_error::deserialize(arguments).map_err(|error| Error::Input(error.to_string()))
}

/// For an argument that has a use only beside certain others.
pub fn refuse_if(is_unused: bool, argument: &str, only_for: &str) -> Result<()> {
    match is_unused {
        true => Err(Error::Input(format!(
            "`{argument}` would have no effect: it is only for {only_for}. Leave it out"
        ))),
        false => Ok(()),
    }
}
