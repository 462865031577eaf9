//! Splits a server's settings into text, `${VAR}` and secrets that were typed in.

use std::ops::Range;

pub use evalfarm_model::masking::is_secret_name;
use evalfarm_model::masking::{credential_in, embedded_secrets, password_after, words};
use evalfarm_model::spec::{Part, Setting};
use url::Url;

use super::format::VariableName;
use super::problem::{At, Report};

#[derive(Clone)]
pub struct Literal {
    pub place: String,
    pub value: String,
    pub at: At,
    /// What to write instead.
    pub advice: String,
}

/// Reads the settings of one server.
pub struct Settings<'a> {
    pub server: &'a str,
    pub literals: Vec<Literal>,
    pub report: &'a mut Report,
}

/// Where a secret stands in a text, and the name that it goes by there.
type Found = (Range<usize>, String);

impl Settings<'_> {
    /// A value that is secret as a whole.
    pub fn secret(&mut self, place: &str, text: &str, at: At) -> Setting {
        let name = place.rsplit('.').next().unwrap_or(place);
        self.split(place, text, vec![(0..text.len(), name.to_owned())], at)
    }

    /// A header or an environment variable, which is secret when its name says so.
    pub fn named(&mut self, group: &str, name: &str, text: &str, at: At) -> Setting {
        self.split(
            &format!("{group}.{name}"),
            text,
            in_named_value(name, text, 0),
            at,
        )
    }

    /// Text whose only secrets are those of a URL in it.
    pub fn open(&mut self, place: &str, text: &str, at: At) -> Setting {
        self.split(place, text, in_url(text), at)
    }

    /// Knows `--token=x`, `--token x`, `TOKEN=x` and `Authorization: x`.
    pub fn argument(
        &mut self,
        index: usize,
        previous: Option<&str>,
        text: &str,
        at: At,
    ) -> Setting {
        let flag = previous
            .filter(|flag| flag.starts_with('-') && is_name(flag) && !text.starts_with('-'));
        let found = match flag {
            Some(flag) if is_secret_name(flag) => in_named_value(flag, text, 0),
            Some(flag) if let Some(password) = password_after(flag, text) => {
                vec![(password, "password".to_owned())]
            }
            _ => in_assignment(text, 0),
        };
        self.split(&format!("args.{index}"), text, found, at)
    }

    fn split(&mut self, place: &str, text: &str, found: Vec<Found>, at: At) -> Setting {
        let found = if found.is_empty() {
            well_known_tokens(text)
        } else {
            found
        };
        let mut parts = Vec::new();
        let mut done = 0;
        for (count, (range, name)) in found.into_iter().enumerate() {
            let value = &text[range.clone()];
            if value.is_empty() || value.replace("$${", "").contains("${") {
                continue;
            }
            self.expand(&text[done..range.start], at, &mut parts);
            let suffix = if count == 0 {
                String::new()
            } else {
                format!(".{}", count + 1)
            };
            let place = format!("servers.{}.{place}{suffix}", self.server);
            let variable = variable_for(self.server, &name);
            let advice = format!(
                "write ${{{variable}}} in place of the secret (quoted, inside [ ] or {{ }}), and set {variable} in the \
                 workers' environment"
            );
            self.literals.push(Literal {
                place: place.clone(),
                value: value.replace("$${", "${"),
                at,
                advice,
            });
            parts.push(Part::Literal(place));
            done = range.end;
        }
        self.expand(&text[done..], at, &mut parts);
        Setting(parts)
    }

    fn expand(&mut self, mut text: &str, at: At, parts: &mut Vec<Part>) {
        let push_text = |parts: &mut Vec<Part>, text: &str| {
            parts.extend((!text.is_empty()).then(|| Part::Text(text.to_owned())));
        };
        while let Some((before, after)) = text.split_once("${") {
            if before.ends_with('$') {
                push_text(parts, &format!("{before}{{"));
                text = after;
            } else if let Some((name, rest)) = after
                .split_once('}')
                .filter(|(name, _)| VariableName::is_valid(name))
            {
                push_text(parts, before);
                parts.push(Part::Variable(name.to_owned()));
                text = rest;
            } else {
                let help = "write ${NAME}, with letters, digits and _ only, or $${ for the characters themselves";
                return self.report.error(
                    at,
                    "`${` is not followed by a variable's name and `}`",
                    help,
                );
            }
        }
        push_text(parts, text);
    }
}

fn variable_for(server: &str, name: &str) -> String {
    let (mut all, name) = (words(server), words(name));
    if name.starts_with(&all) {
        all.clear();
    }
    all.extend(name);
    let variable = all.join("_").to_uppercase();
    if VariableName::is_valid(&variable) {
        variable
    } else {
        format!("MCP_{variable}")
    }
}

/// Tokens that their issuers mark with a prefix, which are secrets under any name.
fn well_known_tokens(text: &str) -> Vec<Found> {
    const PREFIXES: [&str; 16] = [
        "sk-",
        "sk_live_",
        "sk_test_",
        "rk_live_",
        "ghp_",
        "gho_",
        "ghs_",
        "ghu_",
        "github_pat_",
        "glpat-",
        "xoxb-",
        "xoxp-",
        "AIza",
        "hf_",
        "ntn_",
        "eyJ",
    ];
    const MIN_CHARS: usize = 24;
    let mut found = Vec::new();
    let mut start = 0;
    for piece in text.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)) {
        let word =
            piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
        let has_digits = word.bytes().any(|byte| byte.is_ascii_digit());
        if word.len() >= MIN_CHARS
            && has_digits
            && PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        {
            found.push((start..start + word.len(), "token".to_owned()));
        }
        start += piece.len();
    }
    found
}

fn is_name(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// The secrets in `text[start..]`, which is the value of `name`.
fn in_named_value(name: &str, text: &str, start: usize) -> Vec<Found> {
    match credential_in(&text[start..]).filter(|_| is_secret_name(name)) {
        Some(range) => vec![(start + range.start..start + range.end, name.to_owned())],
        None => in_any_text(text),
    }
}

fn in_any_text(text: &str) -> Vec<Found> {
    let mut found = in_url(text);
    for embedded in embedded_secrets(text) {
        if found.iter().all(|(known, _)| {
            known.end <= embedded.range.start || embedded.range.end <= known.start
        }) {
            found.push((embedded.range, embedded.name.to_owned()));
        }
    }
    found.sort_by_key(|(range, _)| range.start);
    found
}

fn in_assignment(text: &str, mut start: usize) -> Vec<Found> {
    // More than one name may lead up to the value, as in `--env=TOKEN=x`.
    while let Some((name, value)) = text[start..].split_once(['=', ':']) {
        if !is_name(name) || value.starts_with("//") {
            break;
        }
        start += name.len() + 1;
        if is_secret_name(name) {
            return in_named_value(name, text, start);
        }
    }
    in_any_text(text)
}

/// Works on the text, because a parsed URL is re-encoded and cannot hold `${VAR}` everywhere.
fn in_url(text: &str) -> Vec<Found> {
    let Some((scheme, rest)) = text.split_once("://") else {
        return Vec::new();
    };
    let start = scheme.len() + 3;
    let mut found = Vec::new();
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    if let Some((user, _)) = authority.rsplit_once('@') {
        match user.split_once(':') {
            Some((name, password)) if !password.is_empty() => {
                found.push((
                    start + name.len() + 1..start + user.len(),
                    "password".to_owned(),
                ));
            }
            // Over HTTP, a user without a password is a token.
            _ if scheme.contains("http") => {
                found.push((
                    start..start + user.trim_end_matches(':').len(),
                    "token".to_owned(),
                ));
            }
            _ => {}
        }
    }
    if let Some((before, query)) = rest.split('#').next().and_then(|rest| rest.split_once('?')) {
        let mut offset = start + before.len() + 1;
        for parameter in query.split('&') {
            // Azure Functions call their key `code`.
            let is_secret = |(name, value): &(&str, &str)| {
                is_secret_name(name) || (*name == "code" && value.len() >= 20)
            };
            if let Some((name, _)) = parameter.split_once('=').filter(is_secret) {
                found.push((
                    offset + name.len() + 1..offset + parameter.len(),
                    name.to_owned(),
                ));
            }
            offset += parameter.len() + 1;
        }
    }
    found
}

pub fn verify_http_url(key: &str, text: &str, at: At, report: &mut Report) {
    let reason = match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => return,
        Ok(_) => "it does not start with http:// or https://".to_owned(),
        Err(error) => error.to_string(),
    };
    report.error(
        at,
        format!("`{key}` is not a valid URL: {reason}"),
        "write it like https://example.com/path",
    );
}

/// For a URL that is stored as it is, and so may hold neither a secret nor a variable.
pub fn verify_plain_url(key: &str, text: &str, at: At, instead: &str, report: &mut Report) {
    if text.contains("${") {
        report.error(
            at,
            format!("`{key}` cannot hold a variable"),
            "write the address itself",
        );
    } else if !in_url(text).is_empty() {
        report.error(
            at,
            format!("`{key}` holds credentials, which would be stored with the run"),
            instead,
        );
    } else {
        verify_http_url(key, text, at, report);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_token_with_a_well_known_prefix_is_a_secret_under_any_name() {
        let mut report = Report::default();
        let mut settings = Settings {
            server: "s",
            literals: Vec::new(),
            report: &mut report,
        };
        let url = settings.open(
            "url",
            "https://é.example/s/ghp_0123456789abcdefghijklmn/mcp",
            At::NOWHERE,
        );
        assert_eq!(url.shown(), "https://é.example/s/***/mcp");
        assert_eq!(
            settings
                .named("env", "PACKAGE", "sk-learn", At::NOWHERE)
                .shown(),
            "sk-learn"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_parts_of_an_argument_add_up_to_it(
            text in "(--token=|key: |Bearer |https://|[a-zé:@/?&=# ]){0,12}",
            previous in "(--key|-v)",
        ) {
            let mut report = Report::default();
            let mut settings = Settings { server: "s", literals: Vec::new(), report: &mut report };
            let setting = settings.argument(1, Some(&previous), &text, At::NOWHERE);
            let rebuilt = setting.0.iter().map(|part| match part {
                Part::Text(text) | Part::Variable(text) => text.as_str(),
                Part::Literal(place) => &settings.literals.iter().find(|l| l.place == *place).unwrap().value,
            });
            prop_assert_eq!(rebuilt.collect::<String>(), text);
        }
    }
}
