//! How the owner token gets from `serve` to the same user's CLI and browser: in files that only they can read.

use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use evalfarm_coordinator::Listener;
use url::{Host, Url};

use crate::{Error, Result, home};

const FOLDER: &str = "owner-tokens";
const READABLE_BY_OTHERS: u32 = 0o044;

/// Each address has its own file, so a client finds a token only for the address that it calls.
fn file_name(address: SocketAddr) -> String {
    format!("{}-{}.token", address.ip(), address.port()).replace(':', "_")
}

/// A temporary file is private from the start, and renaming it shows a reader all of it or nothing.
fn write_private(file: &Path, text: &str) -> Result<()> {
    let folder = file.parent().unwrap_or(file);
    let write = || {
        home::create_private_folder(folder)?;
        let mut new = tempfile::NamedTempFile::new_in(folder)?;
        new.write_all(text.as_bytes())?;
        new.persist(file)?;
        Ok(())
    };
    write().map_err(Error::at(file))
}

/// As after `evalfarm serve 2> serve.log`.
fn others_can_read_stderr() -> bool {
    let metadata = std::io::stderr()
        .as_fd()
        .try_clone_to_owned()
        .and_then(|stderr| File::from(stderr).metadata());
    metadata.is_ok_and(|metadata| {
        metadata.is_file() && metadata.permissions().mode() & READABLE_BY_OTHERS != 0
    })
}

/// The token of this process. Its files are removed with it.
pub struct OwnerToken {
    secret: String,
    url: String,
    file: PathBuf,
}

impl OwnerToken {
    /// `None` when the coordinator has real tokens.
    pub fn store(listener: &Listener) -> Result<Option<Self>> {
        let Some(secret) = listener.owner_token() else {
            return Ok(None);
        };
        let file = home::home()?
            .join(FOLDER)
            .join(file_name(listener.address()));
        write_private(&file, secret)?;
        Ok(Some(Self {
            secret: secret.to_owned(),
            url: listener.url(),
            file,
        }))
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    fn sign_in_link(&self) -> String {
        format!("{}/sign-in?token={}", self.url, self.secret)
    }

    fn sign_in_page(&self) -> PathBuf {
        self.file.with_extension("html")
    }

    /// Gives its URL, for starting a browser with. Other users can read a command line, so the link must not be in one.
    pub fn write_sign_in_page(&self) -> Result<String> {
        let link = self.sign_in_link();
        let page = format!(
            "<!doctype html><title>evalfarm</title><meta http-equiv=\"refresh\" content=\"0; url={link}\">\
             <a href=\"{link}\">Open the dashboard</a>\n"
        );
        write_private(&self.sign_in_page(), &page)?;
        Ok(Url::from_file_path(self.sign_in_page())
            .expect("the home folder's path is absolute")
            .into())
    }

    /// The dashboard's address, and how to get in.
    pub fn instructions(&self) -> String {
        let file = self.file.display();
        if others_can_read_stderr() {
            return format!(
                "{}\nOnly you can get in. The token for browsers and other clients is in {file}",
                self.url
            );
        }
        format!(
            "{}\nOnly you can get in. Other clients need that token, which is also in {file}",
            self.sign_in_link()
        )
    }
}

impl Drop for OwnerToken {
    fn drop(&mut self) {
        // The port is free by now, and a new `serve` may have put its own token there.
        if std::fs::read_to_string(&self.file).is_ok_and(|stored| stored == self.secret) {
            std::fs::remove_file(&self.file).ok();
            std::fs::remove_file(self.sign_in_page()).ok();
        }
    }
}

/// The loopback addresses that a URL can mean. No name is looked up.
fn loopback_addresses(url: &Url) -> Vec<SocketAddr> {
    let ips: Vec<IpAddr> = match url.host() {
        Some(Host::Ipv4(ip)) => vec![ip.into()],
        Some(Host::Ipv6(ip)) => vec![ip.into()],
        Some(Host::Domain("localhost")) => {
            vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
        }
        _ => Vec::new(),
    };
    let with_port = |ip| Some(SocketAddr::new(ip, url.port_or_known_default()?));
    ips.into_iter()
        .filter(IpAddr::is_loopback)
        .filter_map(with_port)
        .collect()
}

/// Where a client finds the token for one address.
#[derive(Clone)]
pub struct TokenFile {
    /// The client must connect to exactly this. Another user may listen on the other address of `localhost`.
    pub address: SocketAddr,
    path: PathBuf,
}

impl TokenFile {
    pub fn for_url(url: &Url) -> Option<Self> {
        let folder = home::path().ok()?.join(FOLDER);
        let at = |address| Self {
            address,
            path: folder.join(file_name(address)),
        };
        match loopback_addresses(url)[..] {
            // Its `serve` may not have started yet.
            [only] => Some(at(only)),
            ref several => several
                .iter()
                .copied()
                .map(at)
                .find(|file| file.path.exists()),
        }
    }

    pub fn read(&self) -> Option<String> {
        std::fs::read_to_string(&self.path).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files_for(url: &str) -> Vec<String> {
        loopback_addresses(&url.parse().unwrap())
            .into_iter()
            .map(file_name)
            .collect()
    }

    #[test]
    fn a_token_is_looked_for_only_under_the_loopback_address_that_is_called() {
        assert_eq!(files_for("http://127.0.0.1:8787"), ["127.0.0.1-8787.token"]);
        assert_eq!(files_for("https://127.0.0.2"), ["127.0.0.2-443.token"]);
        assert_eq!(
            files_for("http://LOCALHOST:1"),
            ["127.0.0.1-1.token", "__1-1.token"]
        );
        for url in [
            "http://10.0.0.1:8787",
            "http://localhost.site.example:8787",
            "http://127.0.0.1:8787@site.example",
        ] {
            assert!(files_for(url).is_empty(), "{url}");
        }
    }
}
