//! Checks on any text.

use evalfarm_checks::{Checks, Rule, Verdicts};
use evalfarm_evalfile::load::load_checks;
use evalfarm_model::reasoning;
use evalfarm_model::result::CheckResult;
use evalfarm_model::trace::Transcript;
use evalfarm_proto::{CheckOutcome, CheckTextRequest, CheckTextResponse};

use crate::{Error, Result};

pub fn text_checks(yaml: &str, has_judge: bool) -> Result<Checks> {
    let checks = load_checks(yaml).map_err(|problems| Error::Request(problems.to_string()))?;
    if checks.list.is_empty() {
        return Err(Error::Request(
            "give at least one check, under `response_assertions`".to_owned(),
        ));
    }
    if !checks.list.iter().all(|check| {
        matches!(
            (&check.rule, has_judge),
            (Rule::Response(_), _) | (Rule::Judged { .. }, true)
        )
    }) {
        return Err(Error::Request(
            "checks on tools, and checks that a judge grades, need a run. Put them in an eval file, and use `evalfarm run` or `evalfarm regrade`".to_owned(),
        ));
    }
    Ok(checks)
}

pub fn check_text(request: &CheckTextRequest) -> Result<CheckTextResponse> {
    grade(
        &text_checks(&request.checks_yaml, false)?,
        &answer_in(&request.text),
        None,
    )
}

/// What a run's checks would see of this reply.
pub fn answer_in(text: &str) -> String {
    reasoning::split(text).map_or_else(|| text.to_owned(), |split| split.answer)
}

pub fn grade(
    checks: &Checks,
    text: &str,
    verdicts: Option<&Verdicts>,
) -> Result<CheckTextResponse> {
    let grade = checks.grade(
        &Transcript {
            answer: text,
            ..Transcript::default()
        },
        verdicts,
    );
    let grade = grade.map_err(|undecided| Error::Request(undecided.to_string()))?;
    let outcome = |CheckResult {
                       kind,
                       label,
                       passed,
                       score,
                       expected,
                       actual,
                       ..
                   }| CheckOutcome {
        r#type: kind,
        label,
        passed,
        score,
        expected,
        actual,
    };
    Ok(CheckTextResponse {
        passed: grade.passed(),
        score: grade.score(),
        checks: grade.checks.into_iter().map(outcome).collect(),
    })
}
