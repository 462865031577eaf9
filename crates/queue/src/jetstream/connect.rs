//! Connecting to NATS, with credentials and TLS.

use std::path::PathBuf;
use std::time::Duration;

use async_nats::{Client, ConnectOptions};
use percent_encoding::percent_decode_str;
use url::Url;

#[derive(Clone, Default)]
pub struct NatsSettings {
    /// `nats://` or `tls://` URLs, separated by commas. The first may hold `user:password@` or `token@`.
    pub url: String,
    /// A `.creds` file.
    pub credentials: Option<PathBuf>,
    /// A PEM file of the authorities to trust. Giving it demands TLS.
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub(super) async fn connect(settings: &NatsSettings) -> Result<Client, async_nats::Error> {
    let mut urls: Vec<Url> = settings
        .url
        .split(',')
        .map(|url| url.trim().parse())
        .collect::<Result<_, _>>()?;
    let mut options = ConnectOptions::new()
        .name("evalfarm")
        .ping_interval(Duration::from_secs(3))
        // A worker must be heard again well within a lease of NATS coming back.
        .reconnect_delay_callback(|attempts| {
            Duration::from_millis(50 * attempts.saturating_sub(1).min(6) as u64)
        })
        .event_callback(async |event| tracing::debug!("NATS: {event}"));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    match (urls[0].username(), urls[0].password()) {
        ("", _) => {}
        (token, None) => options = options.token(decode(token)),
        (user, Some(password)) => {
            options = options.user_and_password(decode(user), decode(password))
        }
    }
    // The client logs the addresses that it tries.
    for url in &mut urls {
        url.set_password(None)
            .and(url.set_username(""))
            .map_err(|()| "the URL must start with nats:// or tls://")?;
    }
    if let Some(file) = &settings.credentials {
        options = options.credentials_file(file).await?;
    }
    if let Some(ca) = &settings.ca {
        options = options.add_root_certificates(ca.clone()).require_tls(true);
    }
    if let Some((certificate, key)) = &settings.identity {
        options = options
            .add_client_certificate(certificate.clone(), key.clone())
            .require_tls(true);
    }
    Ok(options
        .connect(urls.iter().map(Url::as_str).collect::<Vec<_>>())
        .await?)
}
