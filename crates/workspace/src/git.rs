//! The commit and branch that a run is made from.

use std::path::Path;
use std::process::{Command, Stdio};

/// Where one CI system says what it is building. In each list, the first variable that is set counts.
struct CiSystem {
    commit: &'static str,
    branch: &'static [&'static str],
    /// Any of these is set only for a pull request.
    pull_request: &'static [&'static str],
    /// The branch that a pull request is to be merged into.
    target: &'static str,
}

const CI_SYSTEMS: [CiSystem; 10] = [
    // GitHub Actions, and Gitea's and Forgejo's.
    CiSystem {
        commit: "GITHUB_SHA",
        branch: &["GITHUB_HEAD_REF", "GITHUB_REF_NAME"],
        pull_request: &["GITHUB_HEAD_REF", "GITHUB_BASE_REF"],
        target: "GITHUB_BASE_REF",
    },
    // GitLab.
    CiSystem {
        commit: "CI_COMMIT_SHA",
        branch: &["CI_COMMIT_REF_NAME"],
        pull_request: &["CI_MERGE_REQUEST_IID", "CI_EXTERNAL_PULL_REQUEST_IID"],
        target: "CI_MERGE_REQUEST_TARGET_BRANCH_NAME",
    },
    CiSystem {
        commit: "CIRCLE_SHA1",
        branch: &["CIRCLE_BRANCH"],
        pull_request: &["CIRCLE_PULL_REQUEST", "CIRCLE_PR_NUMBER"],
        target: "",
    },
    CiSystem {
        commit: "BUILDKITE_COMMIT",
        branch: &["BUILDKITE_BRANCH"],
        pull_request: &["BUILDKITE_PULL_REQUEST"],
        target: "BUILDKITE_PULL_REQUEST_BASE_BRANCH",
    },
    // Azure Pipelines.
    CiSystem {
        commit: "BUILD_SOURCEVERSION",
        branch: &["SYSTEM_PULLREQUEST_SOURCEBRANCH", "BUILD_SOURCEBRANCH"],
        pull_request: &["SYSTEM_PULLREQUEST_PULLREQUESTID"],
        target: "SYSTEM_PULLREQUEST_TARGETBRANCH",
    },
    CiSystem {
        commit: "BITBUCKET_COMMIT",
        branch: &["BITBUCKET_BRANCH"],
        pull_request: &["BITBUCKET_PR_ID"],
        target: "BITBUCKET_PR_DESTINATION_BRANCH",
    },
    CiSystem {
        commit: "TRAVIS_COMMIT",
        branch: &["TRAVIS_PULL_REQUEST_BRANCH", "TRAVIS_BRANCH"],
        pull_request: &["TRAVIS_PULL_REQUEST"],
        target: "TRAVIS_BRANCH",
    },
    CiSystem {
        commit: "DRONE_COMMIT_SHA",
        branch: &["DRONE_SOURCE_BRANCH", "DRONE_BRANCH"],
        pull_request: &["DRONE_PULL_REQUEST"],
        target: "DRONE_TARGET_BRANCH",
    },
    CiSystem {
        commit: "CODEBUILD_RESOLVED_SOURCE_VERSION",
        branch: &["CODEBUILD_WEBHOOK_HEAD_REF"],
        pull_request: &["CODEBUILD_WEBHOOK_BASE_REF"],
        target: "CODEBUILD_WEBHOOK_BASE_REF",
    },
    // Jenkins comes last, since other scripts use these plain names too.
    CiSystem {
        commit: "GIT_COMMIT",
        branch: &[
            "CHANGE_BRANCH",
            "ghprbSourceBranch",
            "BRANCH_NAME",
            "GIT_LOCAL_BRANCH",
            "GIT_BRANCH",
        ],
        pull_request: &["CHANGE_ID", "ghprbPullId"],
        target: "CHANGE_TARGET",
    },
];

/// What is not known is empty.
#[derive(Debug, Default, PartialEq)]
pub struct Revision {
    pub commit: String,
    pub branch: String,
    pub is_pull_request: bool,
}

impl Revision {
    /// Of the repository around this path. CI systems often check out a bare commit, or no repository at all.
    pub fn of(inside: &Path) -> Self {
        Self::from_git(inside).completed(Self::from_ci(|name| std::env::var(name).ok()))
    }

    fn from_git(inside: &Path) -> Self {
        let Some(root) = inside
            .ancestors()
            .find(|folder| folder.join(".git").exists())
        else {
            return Self::default();
        };
        let mut git = Command::new("git");
        git.args(["rev-parse", "HEAD", "--abbrev-ref", "HEAD"])
            .current_dir(root)
            .stdin(Stdio::null());
        let output = git.output().ok().filter(|output| output.status.success());
        let output = output
            .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
            .unwrap_or_default();
        let mut lines = output.lines().map(str::to_owned);
        Self {
            commit: lines.next().unwrap_or_default(),
            branch: lines
                .next()
                .filter(|branch| branch != "HEAD")
                .unwrap_or_default(),
            is_pull_request: false,
        }
    }

    fn from_ci(variable: impl Fn(&str) -> Option<String>) -> Self {
        // Some systems write `false` where there is no pull request.
        let value =
            |name: &str| variable(name).filter(|value| !value.is_empty() && value != "false");
        let branch_in = |name: &str| {
            let value = value(name)?;
            let prefixes = ["refs/heads/", "refs/remotes/origin/", "origin/"];
            Some(
                prefixes
                    .iter()
                    .find_map(|prefix| value.strip_prefix(prefix))
                    .unwrap_or(&value)
                    .to_owned(),
            )
        };
        let of_system = |system: &CiSystem| {
            let mut branch = system
                .branch
                .iter()
                .find_map(|name| branch_in(name))
                .unwrap_or_default();
            let is_pull_request = system.pull_request.iter().any(|name| value(name).is_some());
            // Only a fork's branch has its target's name. It must not join that branch's trend.
            if is_pull_request && branch_in(system.target).is_some_and(|target| target == branch) {
                branch = format!("fork:{branch}");
            }
            Self {
                commit: value(system.commit).unwrap_or_default(),
                branch,
                is_pull_request,
            }
        };
        CI_SYSTEMS
            .iter()
            .map(of_system)
            .find(|found| *found != Self::default())
            .unwrap_or_default()
    }

    /// For a pull request, the checkout may be on the branch that it is to be merged into.
    fn completed(self, by_ci: Self) -> Self {
        let prefers_ci =
            self.branch.is_empty() || (by_ci.is_pull_request && !by_ci.branch.is_empty());
        Self {
            commit: if self.commit.is_empty() {
                by_ci.commit
            } else {
                self.commit
            },
            branch: if prefers_ci {
                by_ci.branch
            } else {
                self.branch
            },
            is_pull_request: by_ci.is_pull_request,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_system_names_its_commit_its_branch_and_whether_it_is_a_pull_request() {
        for (variables, branch, is_pull_request) in [
            (
                "GITHUB_SHA=c GITHUB_REF_NAME=main GITHUB_HEAD_REF= GITHUB_BASE_REF=",
                "main",
                false,
            ),
            (
                "GITHUB_SHA=c GITHUB_REF_NAME=7/merge GITHUB_HEAD_REF=fix GITHUB_BASE_REF=main",
                "fix",
                true,
            ),
            (
                "GITHUB_SHA=c GITHUB_HEAD_REF=main GITHUB_BASE_REF=main",
                "fork:main",
                true,
            ),
            (
                "CI_COMMIT_SHA=c CI_COMMIT_REF_NAME=fix CI_MERGE_REQUEST_IID=7",
                "fix",
                true,
            ),
            ("CIRCLE_SHA1=c CIRCLE_BRANCH=main", "main", false),
            (
                "BUILDKITE_COMMIT=c BUILDKITE_BRANCH=main BUILDKITE_PULL_REQUEST=false",
                "main",
                false,
            ),
            (
                "BUILD_SOURCEVERSION=c BUILD_SOURCEBRANCH=refs/heads/team/fix",
                "team/fix",
                false,
            ),
            (
                "TRAVIS_COMMIT=c TRAVIS_BRANCH=main TRAVIS_PULL_REQUEST=7 TRAVIS_PULL_REQUEST_BRANCH=fix",
                "fix",
                true,
            ),
            ("GIT_COMMIT=c GIT_BRANCH=origin/main", "main", false),
            (
                "GIT_COMMIT=c BRANCH_NAME=PR-7 CHANGE_ID=7 CHANGE_BRANCH=fix CHANGE_TARGET=main",
                "fix",
                true,
            ),
        ] {
            let set: Vec<_> = variables
                .split(' ')
                .filter_map(|variable| variable.split_once('='))
                .collect();
            let variable = |name: &str| {
                set.iter()
                    .find(|(own, _)| *own == name)
                    .map(|(_, value)| value.to_string())
            };
            let expected = Revision {
                commit: "c".into(),
                branch: branch.into(),
                is_pull_request,
            };
            assert_eq!(Revision::from_ci(variable), expected, "{variables}");
        }
    }
}
