//! Who may call what.

use evalfarm_evalfile::trust::is_loopback;
use evalfarm_model::text::printable;
use evalfarm_proto::{Caller, Role, Token};
use sha2::{Digest, Sha256};
use url::Url;

use crate::store::TokenRow;
use crate::{Error, Result, Store, now_ms, timestamp};

fn service_and_call(path: &str) -> (&str, &str) {
    path.trim_start_matches('/')
        .split_once('/')
        .unwrap_or((path, ""))
}

/// The role that a request's path needs. Whatever is not named here needs the highest.
pub fn role_for(path: &str) -> Option<Role> {
    match service_and_call(path) {
        ("/healthz" | "/readyz" | "grpc.health.v1.Health", _) => None,
        (
            "/metrics"
            | "grpc.reflection.v1.ServerReflection"
            | "grpc.reflection.v1alpha.ServerReflection",
            _,
        )
        | (
            "evalfarm.v1.Farm" | "api",
            "GetRun" | "WatchRun" | "WaitRun" | "ListRuns" | "ListLabels" | "ListResults"
            | "ListCases" | "GetRunTools" | "GetTrace" | "ExportTraces" | "GetStatus"
            | "GetRunSummary" | "CompareRuns" | "ListBaselines" | "GetTrends" | "SearchResults"
            | "GetContext" | "CheckText" | "GetPrompt" | "ListPrompts" | "GetDataset"
            | "ListDatasets" | "SuggestChecks" | "SearchToolReviews",
        ) => Some(Role::Read),
        (
            "evalfarm.v1.Farm" | "api",
            "AcceptBaseline" | "ClearBaseline" | "IndexResults" | "SubmitRun" | "UploadRun"
            | "CancelRun" | "ResumeRun" | "SavePrompt" | "SaveDataset" | "GenerateDataset"
            | "JudgeText" | "DraftTestCases" | "Ask" | "ReviewTools" | "ListTools",
        ) => Some(Role::Submit),
        // Each call that a tool makes is then held to its own role.
        ("/mcp", _) => Some(Role::Read),
        _ => Some(Role::Admin),
    }
}

/// Whether the call may carry an eval file that no front has checked. The JSON API decodes `%` in a call's name.
pub fn brings_own_files(path: &str) -> bool {
    matches!(
        service_and_call(path).1,
        "SubmitRun" | "UploadRun" | "ListTools"
    ) || path.contains('%')
}

/// A page on another site may send requests here, but its browser then names it in `Origin`.
pub fn is_same_origin(origin: &str, host: &str) -> bool {
    origin
        .split_once("://")
        .is_some_and(|(_, origin)| origin.eq_ignore_ascii_case(host))
}

/// A page can also point its own host name at this machine, and `Host` then gives it away.
pub fn names_loopback(host: &str) -> bool {
    !host.contains(['@', '/'])
        && Url::parse(&format!("http://{host}")).is_ok_and(|url| is_loopback(&url))
}

/// A fast hash is enough, since a token is 256 random bits.
fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

fn new_secret() -> String {
    let mut random = [0; 32];
    getrandom::fill(&mut random).expect("the system has a source of randomness");
    format!("evf_{}", hex::encode(random))
}

/// Lets in the user who started a coordinator that has no tokens yet.
///
/// It ends with the process. A browser or a client may send it to whoever takes the port next.
#[derive(Clone)]
pub struct OwnerToken(String);

impl OwnerToken {
    pub fn generate() -> Self {
        Self(new_secret())
    }

    pub fn secret(&self) -> &str {
        &self.0
    }

    /// By hash, so that the time it takes says nothing about the secret.
    pub fn matches(&self, secret: &str) -> bool {
        hash(secret) == hash(&self.0)
    }
}

impl From<TokenRow> for Token {
    fn from(row: TokenRow) -> Self {
        Self {
            name: row.name,
            role: row.role.name().to_owned(),
            created_at: timestamp(row.created_at_ms),
            revoked_at: timestamp(row.revoked_at_ms),
            secret: String::new(),
        }
    }
}

/// Works on the database alone, so that the first token can be made before any coordinator runs.
pub struct Tokens<'a>(pub &'a Store);

impl Tokens<'_> {
    pub async fn create(&self, name: &str, role: &str) -> Result<Token> {
        let role = Role::ALL.into_iter().find(|known| known.name() == role);
        let role = role
            .ok_or_else(|| Error::Request("the role must be read, submit or admin".to_owned()))?;
        if !(1..=64).contains(&name.len())
            || !name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c))
        {
            return Err(Error::Request(
                "a token's name has 1 to 64 letters, digits and - _ . @".to_owned(),
            ));
        }
        let secret = new_secret();
        let row = TokenRow {
            sha256: hash(&secret),
            name: name.to_owned(),
            role,
            created_at_ms: now_ms(),
            revoked_at_ms: None,
        };
        if !self.0.insert_token(&row).await? {
            return Err(Error::TokenExists(row.name));
        }
        Ok(Token {
            secret,
            ..row.into()
        })
    }

    pub async fn list(&self) -> Result<Vec<Token>> {
        Ok(self
            .0
            .tokens()
            .await?
            .into_iter()
            .map(Token::from)
            .collect())
    }

    pub async fn revoke(&self, name: &str) -> Result<Token> {
        let name = printable(name).into_owned();
        let sha256 = self.0.revoke_token(&name).await?.unwrap_or_default();
        self.0
            .token(&sha256)
            .await?
            .map(Token::from)
            .ok_or(Error::NoToken(name))
    }

    pub(crate) async fn authorize(&self, secret: Option<&str>, needed: Role) -> Result<Caller> {
        let token = self
            .0
            .token(&hash(secret.ok_or(Error::Unauthenticated)?))
            .await?;
        let token = token
            .filter(|token| token.revoked_at_ms.is_none())
            .ok_or(Error::Unauthenticated)?;
        if token.role < needed {
            return Err(Error::Forbidden {
                needed: needed.name(),
                held: token.role.name(),
            });
        }
        Ok(Caller {
            name: token.name,
            role: token.role,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_paths_need_an_admin() {
        assert_eq!(role_for("/healthz"), None);
        assert_eq!(role_for("/metrics"), Some(Role::Read));
        assert_eq!(role_for("/evalfarm.v1.Farm/SubmitRun"), Some(Role::Submit));
        for path in [
            "/",
            "/healthz/../metrics",
            "/evalfarm.v1.Farm/DeleteRun",
            "/evalfarm.v1.Farm/GetRun/x",
        ] {
            assert_eq!(role_for(path), Some(Role::Admin), "{path}");
        }
    }

    #[test]
    fn a_call_that_carries_an_eval_file_is_known_however_it_is_spelt() {
        assert!(
            [
                "/api/SubmitRun",
                "/api/%53ubmitRun",
                "/evalfarm.v1.Farm/UploadRun"
            ]
            .into_iter()
            .all(brings_own_files)
        );
        assert!(!brings_own_files("/api/ListRuns"));
    }

    #[test]
    fn only_loopback_names_and_the_own_origin_are_local() {
        for host in ["localhost:8787", "127.0.0.1:1", "[::1]:8787", "LOCALHOST"] {
            assert!(names_loopback(host), "{host}");
        }
        for host in [
            "",
            "site.example",
            "localhost.site.example",
            "127.0.0.1.site.example",
            "site.example@localhost",
        ] {
            assert!(!names_loopback(host), "{host}");
        }
        assert!(is_same_origin("http://localhost:8787", "localhost:8787"));
        assert!(!is_same_origin("http://localhost:3000", "localhost:8787"));
        assert!(!is_same_origin("null", "localhost:8787"));
    }
}
