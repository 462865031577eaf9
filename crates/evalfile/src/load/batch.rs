//! The eval files of a folder.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf, absolute};

use walkdir::WalkDir;

use super::library::{
    Library, Start, TEST_CASE_FOLDERS, find_root, is_hidden, is_library_file, is_yaml,
};
use super::problem::Report;
use super::yaml;
use crate::files::{Disk, normalize};

/// Every YAML file below `folder`, sorted, without hidden files, libraries, and files that others use as data.
pub fn eval_files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let walk = WalkDir::new(folder).follow_links(true).into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path())) {
        let path = entry?.into_path();
        if is_yaml(&path) && path.is_file() && !is_library_file(&path) {
            found.push((normalize(&absolute(&path)?), path));
        }
    }
    let data: HashSet<_> = found
        .iter()
        .flat_map(|(full, _)| data_files_of(full))
        .collect();
    let is_test_case = |path: &Path| {
        let below = path.strip_prefix(folder).unwrap_or(path);
        below
            .iter()
            .any(|name| TEST_CASE_FOLDERS.iter().any(|folder| name == *folder))
    };
    found.retain(|(full, path)| !data.contains(full) && !is_test_case(path));
    found.sort();
    Ok(found.into_iter().map(|(_, path)| path).collect())
}

/// The datasets and attachments of an eval file or test case. Its faults are left for loading to report.
fn data_files_of(path: &Path) -> Vec<PathBuf> {
    let mut report = Report::default();
    let Ok(file) = yaml::read(&Disk, path, &mut report) else {
        return Vec::new();
    };
    let root = find_root(&Disk, path);
    let library = Library {
        files: &Disk,
        root: root.as_deref(),
    };
    let scenarios = file
        .get("scenarios")
        .map_or(std::slice::from_ref(&file), yaml::Node::items);
    let named = scenarios.iter().flat_map(|scenario| {
        let attachments = scenario
            .get("attachments")
            .into_iter()
            .flat_map(yaml::Node::items);
        let attached = attachments
            .filter_map(|attachment| Some((attachment.get("path")?, Start::LibraryRoot)));
        attached.chain(scenario.get("dataset").map(|name| (name, Start::OwnFolder)))
    });
    named
        .filter_map(|(name, start)| library.locate(name.text()?, name.at, start, &mut report))
        .collect()
}
