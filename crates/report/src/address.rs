//! The dashboard's URLs.

use evalfarm_proto::Run;

/// Empty values are left out.
pub fn with(path: &str, query: &[(&str, &str)]) -> String {
    let given: Vec<_> = query
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .collect();
    match serde_html_form::to_string(given)
        .unwrap_or_default()
        .as_str()
    {
        "" => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

pub fn run(run: u64) -> String {
    format!("/runs/{run}")
}

pub fn job(run: u64, job: u64) -> String {
    format!("/runs/{run}/jobs/{job}")
}

/// Each is a run and a job.
pub fn side_by_side(own: (u64, u64), other: (u64, u64)) -> String {
    format!("{}/against/{}/{}", job(own.0, own.1), other.0, other.1)
}

pub fn compare(baseline: u64, run: u64) -> String {
    format!("/compare?run={baseline}&run={run}")
}

pub fn trend_of(run: &Run, case_id: &str) -> String {
    with(
        "/trends",
        &[
            ("suite", &run.suite),
            ("config", &run.name),
            ("branch", &run.git_branch),
            ("case", case_id),
        ],
    )
}

/// Browsers read `//host`, `/\host` and the same with a tab inside as another site.
pub fn is_own(path: &str) -> bool {
    path.starts_with('/')
        && !path.starts_with("//")
        && path
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && byte != b'\\')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_values() {
        assert_eq!(
            with("/runs", &[("tag", "a&b=c #d"), ("agent", "")]),
            "/runs?tag=a%26b%3Dc+%23d"
        );
        assert_eq!(with("/runs", &[("tag", "")]), "/runs");
    }

    #[test]
    fn only_paths_of_this_site_are_its_own() {
        assert!(is_own("/") && is_own("/runs/1?tag=a%20b"));
        for other in [
            "",
            "//site.example",
            "/\\site.example",
            "/\t/site.example",
            "https://site.example",
            "runs",
        ] {
            assert!(!is_own(other), "{other}");
        }
    }
}
