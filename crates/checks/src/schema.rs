//! The `json_schema` check.

use std::sync::{Arc, LazyLock};

use jsonschema::Validator;
use jsonschema::error::ValidationErrorKind;
use quick_cache::sync::Cache;
use serde_json::{Map, Value, json};

use super::pattern::PatternError;
use super::{CheckError, Finding, shown};

/// Keywords whose value is a schema, or a list of them.
const HOLD_SCHEMAS: [&str; 16] = [
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "contentSchema",
];
/// Keywords whose value has a schema under each name.
const HOLD_NAMED_SCHEMAS: [&str; 5] = [
    "properties",
    "patternProperties",
    "dependentSchemas",
    "$defs",
    "definitions",
];
const OTHER_ASSERTIONS: &str = "type enum const required dependentRequired dependencies format pattern minLength \
    maxLength minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minItems maxItems uniqueItems minContains \
    maxContains minProperties maxProperties $ref $dynamicRef $recursiveRef";
const ANNOTATIONS: &str = "title description default example examples deprecated readOnly writeOnly nullable \
    contentEncoding contentMediaType";

#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("this is not a valid JSON Schema: {0}")]
    Invalid(String),
    #[error("`{written}` is not a keyword of JSON Schema, and would check nothing")]
    Misspelt {
        written: String,
        meant: &'static str,
    },
    #[error("`{0}` is not a keyword of JSON Schema, and nothing beside it checks anything")]
    ChecksNothing(String),
}

impl SchemaError {
    pub fn help(&self) -> String {
        match self {
            Self::Invalid(_) => "write the schema in place; a $ref can only point inside it".to_owned(),
            Self::Misspelt { meant, .. } => format!("did you mean `{meant}`?"),
            Self::ChecksNothing(_) => {
                "write the schema itself, without a wrapper, and put an object's fields under `properties`".to_owned()
            }
        }
    }
}

fn assertions() -> impl Iterator<Item = &'static str> {
    HOLD_SCHEMAS
        .into_iter()
        .chain(HOLD_NAMED_SCHEMAS)
        .chain(OTHER_ASSERTIONS.split(' '))
}

/// Visits `schema` and each schema inside it.
fn each_schema(schema: &mut Value, visit: &mut impl FnMut(&mut Map<String, Value>)) {
    match schema {
        Value::Array(schemas) => schemas
            .iter_mut()
            .for_each(|schema| each_schema(schema, visit)),
        Value::Object(keywords) => {
            visit(keywords);
            for (keyword, value) in keywords {
                if HOLD_SCHEMAS.contains(&keyword.as_str()) {
                    each_schema(value, visit);
                } else if let Some(named) = value
                    .as_object_mut()
                    .filter(|_| HOLD_NAMED_SCHEMAS.contains(&&**keyword))
                {
                    named
                        .values_mut()
                        .for_each(|schema| each_schema(schema, visit));
                }
            }
        }
        _ => {}
    }
}

/// JSON Schema ignores a keyword that it does not know, so a slip would let every answer pass.
fn stray_keyword(keywords: &Map<String, Value>) -> Option<SchemaError> {
    let is_known = |key: &str| {
        key.starts_with('$')
            || key.starts_with("x-")
            || assertions().chain(ANNOTATIONS.split(' ')).any(|k| k == key)
    };
    let checks_something = assertions().any(|keyword| keywords.contains_key(keyword));
    keywords
        .keys()
        .filter(|key| !is_known(key))
        .find_map(|key| {
            let squeezed = key.replace(['_', '-'], "").to_lowercase();
            let is_meant = |keyword: &&str| {
                keyword.len() > 3
                    && strsim::damerau_levenshtein(&squeezed, &keyword.to_lowercase()) <= 1
            };
            match assertions().find(is_meant) {
                Some(meant) => Some(SchemaError::Misspelt {
                    written: key.clone(),
                    meant,
                }),
                None => (!checks_something).then(|| SchemaError::ChecksNothing(key.clone())),
            }
        })
}

pub fn verify(schema: &Value) -> Result<(), SchemaError> {
    validator(schema).map_err(SchemaError::Invalid)?;
    let mut stray = None;
    each_schema(&mut schema.clone(), &mut |keywords| {
        stray = stray.take().or_else(|| stray_keyword(keywords))
    });
    stray.map_or(Ok(()), Err)
}

/// A `$ref` never leaves the schema: nothing is fetched or read from disk.
fn validator(schema: &Value) -> Result<Arc<Validator>, String> {
    static CACHE: LazyLock<Cache<String, Arc<Validator>>> = LazyLock::new(|| Cache::new(64));
    CACHE.get_or_insert_with(&schema.to_string(), || {
        let mut schema = schema.clone();
        each_schema(&mut schema, &mut allow_null_if_nullable);
        let options = jsonschema::options()
            .offline()
            .should_validate_formats(true);
        options
            .build(&schema)
            .map(Arc::new)
            .map_err(|error| error.to_string())
    })
}

/// OpenAPI and Gemini write `nullable: true` for a second type.
fn allow_null_if_nullable(keywords: &mut Map<String, Value>) {
    if keywords.get("nullable") == Some(&Value::Bool(true))
        && let Some(kind) = keywords
            .get_mut("type")
            .filter(|kind| kind.is_string() && *kind != "null")
    {
        *kind = json!([kind.take(), "null"]);
    }
}

pub(super) fn conform(text: &str, document: &Value, schema: &Value) -> Result<Finding, CheckError> {
    let validator = validator(schema).map_err(CheckError::Schema)?;
    let mut faults = Vec::new();
    for fault in validator.iter_errors(document).take(3) {
        if is_over_budget(fault.kind()) {
            return Err(PatternError::OverBudget.into());
        }
        faults.push(format!("${}: {fault}", fault.instance_path()));
    }
    Ok(if faults.is_empty() {
        Finding::new(true, shown(text))
    } else {
        Finding::new(false, faults.join("; "))
    })
}

/// Whether a `pattern` of the schema gave up.
fn is_over_budget(fault: &ValidationErrorKind) -> bool {
    match fault {
        ValidationErrorKind::BacktrackLimitExceeded { .. } => true,
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            context
                .iter()
                .flatten()
                .any(|fault| is_over_budget(fault.kind()))
        }
        _ => false,
    }
}
