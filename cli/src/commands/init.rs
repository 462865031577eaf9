//! `init`.

use std::io::Write;
use std::path::Path;

use crate::args::Format;
use crate::{Error, Result};

const STARTER: &str = include_str!("../../../examples/starter/eval.yaml");

pub fn init(folder: &Path, format: Format) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(Error::at(folder))?;
    let (eval, schema) = (folder.join("eval.yaml"), folder.join("eval.schema.json"));
    let file = std::fs::File::create_new(&eval).map_err(|error| match error.kind() {
        std::io::ErrorKind::AlreadyExists => Error::Usage(format!(
            "{} exists already. Name another folder",
            eval.display()
        )),
        _ => Error::File(eval.clone(), error),
    });
    file?
        .write_all(STARTER.as_bytes())
        .map_err(Error::at(&eval))?;
    std::fs::write(
        &schema,
        format!("{:#}\n", evalfarm_evalfile::load::json_schema()),
    )
    .map_err(Error::at(&schema))?;
    let written =
        serde_json::json!({ "files": [eval.to_string_lossy(), schema.to_string_lossy()] });
    let eval = eval.strip_prefix(".").unwrap_or(&eval).display();
    format.print(&written, |_| {
        format!(
            "Wrote {eval}, and its schema for your editor.\n\n\
         1. Put your MCP server's address in {eval}.\n\
         2. Put ANTHROPIC_API_KEY=… in .env, or name another provider:model.\n\
         3. evalfarm run -c {eval}\n"
        )
    })
}
