//! Ctrl-C and SIGTERM.

use tokio_util::sync::CancellationToken;

use crate::error::INCOMPLETE;
use crate::{Error, Result};

/// The first `N` signals each cancel one token. The next ends the process at once.
pub fn listen<const N: usize>() -> Result<[CancellationToken; N]> {
    let tokens: [CancellationToken; N] = std::array::from_fn(|_| CancellationToken::new());
    let (mut waiting, mut signals) = (
        tokens.clone().into_iter(),
        signals().map_err(Error::Runtime)?,
    );
    tokio::spawn(async move {
        while futures::StreamExt::next(&mut signals).await.is_some() {
            waiting
                .next()
                .unwrap_or_else(|| std::process::exit(INCOMPLETE.into()))
                .cancel();
        }
    });
    Ok(tokens)
}

fn signals() -> std::io::Result<impl futures::Stream<Item = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let stream = |kind| {
        signal(kind)
            .map(|mut signal| futures::stream::poll_fn(move |context| signal.poll_recv(context)))
    };
    Ok(futures::stream::select(
        stream(SignalKind::interrupt())?,
        stream(SignalKind::terminate())?,
    ))
}
