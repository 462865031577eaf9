//! Host patterns in a trust file.

use url::{Host, Url};

/// `[http://][*.]host[:port]`. Without a port, any port matches.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostRule {
    host: Host,
    subdomains: bool,
    port: Option<u16>,
    allows_plain_http: bool,
}

impl HostRule {
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let (subdomains, rest) = rest
            .strip_prefix("*.")
            .map_or((false, rest), |rest| (true, rest));
        let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (rest, None),
        };
        let host = Host::parse(host)
            .ok()
            .filter(|_| matches!(scheme, "http" | "https") && !host.contains('*'))?;
        Some(Self {
            host,
            subdomains,
            port,
            allows_plain_http: scheme == "http",
        })
    }

    pub fn matches(&self, url: &Url) -> bool {
        let host_matches = match (&self.host, url.host()) {
            (Host::Domain(parent), Some(Host::Domain(name))) if self.subdomains => name
                .strip_suffix(parent)
                .is_some_and(|child| child.ends_with('.')),
            (own, host) => host.is_some_and(|host| host == *own),
        };
        host_matches
            && self
                .port
                .is_none_or(|port| url.port_or_known_default() == Some(port))
    }

    /// Whether a secret may go to `url`. It crosses a network in the clear only where the rule says `http://`.
    pub fn guards(&self, url: &Url) -> bool {
        self.matches(url) && (self.allows_plain_http || is_private_channel(url))
    }

    /// The narrowest rule that guards `url`.
    pub fn text_for(url: &Url) -> String {
        let scheme = if is_private_channel(url) {
            ""
        } else {
            "http://"
        };
        let port = url
            .port()
            .map(|port| format!(":{port}"))
            .unwrap_or_default();
        format!("{scheme}{}{port}", url.host_str().unwrap_or_default())
    }
}

fn is_private_channel(url: &Url) -> bool {
    url.scheme() == "https" || is_loopback(url)
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guards(rule: &str, url: &str) -> bool {
        HostRule::parse(rule).unwrap().guards(&url.parse().unwrap())
    }

    #[test]
    fn rules_match_whole_host_names() {
        assert!(guards("Tools.Example", "https://tools.example:8443/mcp"));
        assert!(guards("*.example", "https://a.b.example/"));
        assert!(guards("tools.example:443", "https://tools.example/"));
        assert!(guards("[::1]", "http://[::1]:9/"));
        assert!(guards("http://tools:8080", "http://tools:8080/mcp"));
        for url in [
            "https://tools.example.other.test/",
            "https://tools.example@other.test/",
            "https://other.test/tools.example",
            "https://mytools.example/",
            "http://tools.example/",
        ] {
            assert!(!guards("tools.example", url), "{url}");
            assert!(!guards("*.tools.example", url), "{url}");
        }
        assert!(!guards("tools.example:1", "https://tools.example:2/"));
    }

    #[test]
    fn the_advised_rule_guards_its_url() {
        for url in [
            "https://a.example/x",
            "http://a.example:81/",
            "http://127.0.0.1:5/",
            "https://[::2]:444/",
        ] {
            assert!(
                guards(&HostRule::text_for(&url.parse().unwrap()), url),
                "{url}"
            );
        }
    }

    #[test]
    fn a_malformed_rule_is_refused() {
        for rule in [
            "",
            "*",
            "a.example/mcp",
            "ftp://a.example",
            "a.example:x",
            "a*.example",
        ] {
            assert!(HostRule::parse(rule).is_none(), "{rule}");
        }
    }
}
