//! A server's tools. Every job asks afresh, but the same bytes are not parsed again.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use rmcp::model::{ErrorCode, ListToolsResult, Tool};

use super::client::Client;
use super::http::can_be_mirrored;
use super::{Fault, rpc};
use crate::lock;

const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 10_000;

#[derive(Clone)]
pub struct Listing {
    pub server_id: Arc<str>,
    pub tools: Arc<[Tool]>,
}

impl Listing {
    pub fn new(server_id: &str, tools: Vec<Tool>) -> Self {
        Self { server_id: server_id.into(), tools: tools.into() }
    }

    pub fn instructions(&self) -> Option<&str> {
        None
    }
}

impl PartialEq for Listing {
    fn eq(&self, other: &Self) -> bool {
        self.server_id == other.server_id && (Arc::ptr_eq(&self.tools, &other.tools) || self.tools == other.tools)
    }
}

/// What a server listed last.
#[derive(Default)]
pub struct LastListed(Mutex<Arc<Listed>>);

#[derive(Default)]
struct Listed {
    pages: Vec<Arc<Page>>,
    tools: Arc<[Tool]>,
}

struct Page {
    json: Vec<u8>,
    read: ListToolsResult,
}

impl LastListed {
    pub async fn list(&self, client: &Client) -> Result<Arc<[Tool]>, Fault> {
        let last = lock(&self.0).clone();
        let (mut pages, mut cursors, mut count) = (Vec::<Arc<Page>>::new(), HashSet::new(), 0);
        let mut is_same = true;
        while pages.len() < MAX_PAGES && count <= MAX_TOOLS {
            let json = match client.list_tools(pages.last().and_then(|page| page.read.next_cursor.as_deref())).await {
                Err(Fault::Rpc(error)) if error.code == ErrorCode::METHOD_NOT_FOUND && !client.offers_tools => {
                    return Ok(usable(&pages, client));
                }
                other => other?,
            };
            let page = match last.pages.get(pages.len()).filter(|page| page.json == json) {
                Some(page) => page.clone(),
                None => {
                    is_same = false;
                    Arc::new(Page { read: rpc::parse("tools/list", &json)?, json: json.to_vec() })
                }
            };
            // A cursor that comes round again leads only to pages already seen.
            let is_last = page.read.next_cursor.as_ref().is_none_or(|cursor| !cursors.insert(cursor.clone()));
            count += page.read.tools.len();
            pages.push(page);
            if is_last && is_same {
                return Ok(last.tools.clone());
            } else if is_last {
                let tools = usable(&pages, client);
                *lock(&self.0) = Arc::new(Listed { pages, tools: tools.clone() });
                return Ok(tools);
            }
        }
        Err(Fault::EndlessListing)
    }
}

fn usable(pages: &[Arc<Page>], client: &Client) -> Arc<[Tool]> {
    let mut names = HashSet::new();
    let tools = pages.iter().flat_map(|page| &page.read.tools);
    let callable = tools.filter(|tool| !client.mirrors_arguments() || can_be_mirrored(tool));
    callable.filter(|tool| names.insert(&tool.name)).cloned().collect()
}
