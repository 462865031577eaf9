//! Whether a server has the GET stream on which it can send notifications at any time.

use std::time::Duration;

use reqwest::Method;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::{HttpLink, is_event_stream};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// Short, because a server may be replaced by one that has the stream.
const REFUSAL_HOLDS_FOR: Duration = Duration::from_secs(5);

/// One session asks on behalf of all.
#[derive(Default)]
pub struct StandingStream(Mutex<Probed>);

#[derive(Default, Clone, Copy)]
enum Probed {
    #[default]
    NotYet,
    Offered,
    RefusedAt(Instant),
}

impl StandingStream {
    pub async fn is_offered(&self, link: &HttpLink) -> bool {
        let mut probed = self.0.lock().await;
        match *probed {
            Probed::Offered => true,
            Probed::RefusedAt(then) if then.elapsed() < REFUSAL_HOLDS_FOR => false,
            _ => {
                let is_refused = Box::pin(is_refused(link)).await;
                *probed = if is_refused {
                    Probed::RefusedAt(Instant::now())
                } else {
                    Probed::Offered
                };
                !is_refused
            }
        }
    }
}

/// An unclear reply is no refusal, as taking it for one could hide a change of tools.
async fn is_refused(link: &HttpLink) -> bool {
    let Ok(Ok(response)) =
        timeout(PROBE_TIMEOUT, link.endpoint.send(link.request(Method::GET))).await
    else {
        return false;
    };
    match response.status().as_u16() {
        200..300 => !is_event_stream(&response),
        status => matches!(status, 400 | 404 | 405 | 406 | 501),
    }
}
