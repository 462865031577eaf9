//! The commit and branch that a run is made from.

use std::path::Path;
use std::process::{Command, Stdio};

/// CI checks out a bare commit, and names its branch in one of these.
const BRANCH_VARIABLES: [&str; 3] = ["GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME"];

/// Both are empty outside a repository.
pub fn commit_and_branch(inside: &Path) -> (String, String) {
    let Some(root) = inside.ancestors().find(|folder| folder.join(".git").exists()) else { return Default::default() };
    let mut git = Command::new("git");
    git.args(["rev-parse", "HEAD", "--abbrev-ref", "HEAD"]).current_dir(root).stdin(Stdio::null());
    let output = git.output().ok().filter(|output| output.status.success());
    let output = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    let mut lines = output.lines().map(str::to_owned);
    let (commit, branch) = (lines.next(), lines.next().filter(|branch| branch != "HEAD"));
    let of_ci =
        || BRANCH_VARIABLES.iter().find_map(|name| std::env::var(name).ok().filter(|branch| !branch.is_empty()));
    (commit.unwrap_or_default(), branch.or_else(of_ci).unwrap_or_default())
}
