//! Text that looks as if something would replace it, where nothing does. Sending it as written would test another thing.

use evalfarm_model::masking::is_secret_name;
use evalfarm_model::template::{self, LITERAL_BRACES};
use serde_json::Value;

use super::format::VariableName;
use super::problem::{At, Report, quoted};

const TEXT_EXTENSIONS: [&str; 8] = [".txt", ".md", ".json", ".yaml", ".yml", ".j2", ".js", ".py"];

pub fn has_template_syntax(text: &str) -> bool {
    text.contains('{')
        && (template::placeholders(text).next().is_some() || template::unsupported(text).is_some())
}

/// A setting that is the same for every row, as it is to be used. It is never quoted, since it may be a secret.
pub fn setting(key: &str, text: &str, at: At, report: &mut Report) -> String {
    if has_template_syntax(text) {
        let help = format!(
            "a row's values can go in the prompt, `setup` and the checks; for the braces themselves write {LITERAL_BRACES}"
        );
        report.error(
            at,
            format!("`{key}` holds a placeholder, but nothing fills it there"),
            help,
        );
    }
    template::unescaped(text)
}

/// Reports filters, blocks and the like in a text that rows fill.
pub fn refuse_unsupported(role: &str, text: &str, at: At, report: &mut Report) {
    let Some(found) = template::unsupported(text) else {
        return;
    };
    let inside = found.trim_matches(['{', '}']).trim();
    let advice = match inside.split_once('|') {
        Some((name, _)) if template::path(name.trim()).is_some() => {
            format!("write {{{{{}}}}}, and put the finished value in the dataset", name.trim())
        }
        _ => r#"a placeholder is {{name}}, a path such as {{order.lines[0].sku}}, or {{["Price (EUR)"]}}"#.to_owned(),
    };
    let literal = if found.starts_with("{%") {
        "{{'{%'}}"
    } else {
        LITERAL_BRACES
    };
    let message = format!(
        "{role} has {}, which is not a placeholder that can be filled",
        quoted(found)
    );
    report.error(
        at,
        message,
        format!("{advice}; for the characters themselves write {literal}"),
    );
}

/// Only the values of a map are filled.
pub fn refuse_in_keys(value: &Value, at: At, report: &mut Report) {
    match value {
        Value::Array(items) => items
            .iter()
            .for_each(|item| refuse_in_keys(item, at, report)),
        Value::Object(fields) => {
            for (key, item) in fields {
                if template::placeholders(key).next().is_some() {
                    let help = "write the key itself; only values are filled";
                    report.error(
                        at,
                        format!("the key {} holds a placeholder", quoted(key)),
                        help,
                    );
                }
                refuse_in_keys(item, at, report);
            }
        }
        _ => {}
    }
}

/// A check for `${API_TOKEN}` would look for those characters, and pass an agent that gives the token away.
/// Other variables may well be meant as text, as in a shell's command.
pub fn refuse_secret_variable(text: &str, at: At, report: &mut Report) {
    let mut names = text
        .split("${")
        .skip(1)
        .filter_map(|after| Some(after.split_once('}')?.0));
    if let Some(name) = names.find(|name| VariableName::is_valid(name) && is_secret_name(name)) {
        let help = "variables are read only in a server's settings. To catch an agent that repeats a secret, \
                    give the server a made-up one under a plain name, and check for that";
        report.error(at, format!("nothing fills `${{{name}}}` here"), help);
    }
}

/// Other tools read the file that a `file://` text names.
pub fn refuse_file_reference(role: &str, text: &str, at: At, report: &mut Report) {
    let Some(path) = text.trim().strip_prefix("file://") else {
        return;
    };
    let is_named_like_text = TEXT_EXTENSIONS
        .iter()
        .any(|extension| path.ends_with(extension));
    if !path.contains(char::is_whitespace) || (is_named_like_text && !path.contains('\n')) {
        let help = "write the file's text in its place; after `|`, YAML takes any number of lines";
        report.error(
            at,
            format!("{role} names a file, and the model would get only that name"),
            help,
        );
    }
}
