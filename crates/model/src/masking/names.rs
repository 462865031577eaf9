//! Names that say that their value is a secret.

/// The lower-case words of `X-Api-Key`, `API_KEY` or `apiKey`.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lowercase = false;
    for c in name.chars() {
        if after_lowercase && c.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            ' '
        });
        after_lowercase = c.is_ascii_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

pub fn is_secret_name(name: &str) -> bool {
    const ENDINGS: [&str; 7] = [
        "token",
        "secret",
        "password",
        "passwd",
        "passphrase",
        "apikey",
        "accesskey",
    ];
    const WORDS: [&str; 12] = [
        "key",
        "auth",
        "authorization",
        "bearer",
        "cookie",
        "credential",
        "credentials",
        "jwt",
        "pass",
        "pat",
        "sig",
        "signature",
    ];
    /// As a last word, these make it a fact about a secret: `TOKEN_FILE`.
    const ABOUT: [&str; 16] = [
        "file", "path", "dir", "url", "uri", "endpoint", "host", "type", "mode", "method", "name",
        "id", "env", "limit", "ttl", "header",
    ];
    const HARMLESS: [&str; 8] = [
        "no",
        "skip",
        "disable",
        "public",
        "sort",
        "primary",
        "partition",
        "idempotency",
    ];
    let words = words(name);
    let is_secret = |word: &String| {
        WORDS.contains(&&**word) || ENDINGS.iter().any(|ending| word.ends_with(ending))
    };
    // Alone, it is the shell's working directory.
    let ends_in_pwd = matches!(&words[..], [_, .., last] if last == "pwd");
    (words.iter().any(is_secret) || ends_in_pwd)
        && !words.last().is_some_and(|last| {
            ABOUT.contains(&&**last) && !(last == "header" && words[0] == "auth")
        })
        && !words
            .windows(2)
            .any(|pair| HARMLESS.contains(&&*pair[0]) && matches!(&*pair[1], "key" | "auth"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_hold_secrets_are_told_from_those_that_do_not() {
        for name in [
            "X-API-Key",
            "GITHUB_TOKEN",
            "apiKey",
            "--password",
            "Cookie",
            "PGPASSWORD",
            "MYSQL_PWD",
            "AUTH_HEADER",
        ] {
            assert!(is_secret_name(name), "{name}");
        }
        for name in [
            "MAX_TOKENS",
            "--token-file",
            "--no-auth",
            "Idempotency-Key",
            "KEYBOARD",
            "AUTHOR",
            "AUTH_URL",
        ] {
            assert!(!is_secret_name(name), "{name}");
        }
    }
}
