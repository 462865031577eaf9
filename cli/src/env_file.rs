//! `.env` in the current folder.

mod parse;

use std::collections::BTreeMap;
use std::path::Path;

use crate::show::remark;
use crate::{Error, Result};

const FILE: &str = ".env";
const MAX_LINES_NAMED: usize = 10;

/// Setting a variable is unsafe code, so dotenvy does it. It gets them in a form that it cannot misread.
fn set_missing(variables: &BTreeMap<String, String>) -> dotenvy::Result<()> {
    let line = |(name, value): (&String, &String)| {
        let escaped = value
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('$', r"\$")
            .replace('\n', r"\n");
        format!("{name}=\"{escaped}\"\n")
    };
    dotenvy::from_read(variables.iter().map(line).collect::<String>().as_bytes())
}

/// Variables that are already set win. No message quotes the file, since it holds secrets.
pub fn load() -> Result<()> {
    // A folder of this name is a Python environment.
    if !Path::new(FILE).is_file() {
        return Ok(());
    }
    let bytes = std::fs::read(FILE)
        .map_err(|error| Error::Usage(format!("cannot read {FILE}: {error}")))?;
    let parsed = parse::parse(&String::from_utf8_lossy(&bytes), |name| {
        std::env::var(name).ok()
    });
    for line in parsed.bad_lines.iter().take(MAX_LINES_NAMED) {
        remark(format!(
            "{FILE}:{line}: this line is left out. Write NAME=value, and close any quote around the value"
        ));
    }
    set_missing(&parsed.variables)
        .map_err(|_| Error::Usage(format!("cannot set the variables of {FILE}")))
}
