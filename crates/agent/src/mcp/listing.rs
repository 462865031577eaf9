//! A server's tools. Every job asks afresh, but the same bytes are not parsed again.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use rmcp::model::{ErrorCode, Tool};
use serde_json::Value;

use super::client::Client;
use super::tool_list::ToolList;
use super::{Fault, rpc};
use crate::lock;

const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 10_000;

/// What one server adds to a model's requests.
#[derive(Clone)]
pub struct Listing {
    pub server_id: Arc<str>,
    pub list: Arc<ToolList>,
    /// `None` when the server has none, or they are withheld.
    pub instructions: Option<Arc<str>>,
}

impl Listing {
    pub fn new(server_id: &str, tools: Vec<Tool>) -> Self {
        let list = Arc::new(ToolList {
            tools,
            ..ToolList::default()
        });
        Self {
            server_id: server_id.into(),
            list,
            instructions: None,
        }
    }
}

impl PartialEq for Listing {
    fn eq(&self, other: &Self) -> bool {
        self.server_id == other.server_id
            && self.instructions == other.instructions
            && (Arc::ptr_eq(&self.list, &other.list) || self.list == other.list)
    }
}

/// What a server listed last.
#[derive(Default)]
pub struct LastListed(Mutex<Arc<Listed>>);

#[derive(Default)]
struct Listed {
    pages: Vec<Arc<Page>>,
    list: Arc<ToolList>,
}

struct Page {
    json: Vec<u8>,
    entries: Vec<Value>,
    next_cursor: Option<String>,
}

impl Page {
    fn read(json: &[u8]) -> Result<Self, Fault> {
        let mut result = rpc::parse("tools/list", json)?;
        let Value::Array(entries) = result["tools"].take() else {
            return Err(Fault::NotMcp(
                "the result of tools/list has no list of `tools`".into(),
            ));
        };
        let next_cursor = serde_json::from_value(result["nextCursor"].take())
            .map_err(|_| Fault::NotMcp("the `nextCursor` of tools/list is not text".into()))?;
        Ok(Self {
            json: json.to_vec(),
            entries,
            next_cursor,
        })
    }
}

impl LastListed {
    pub async fn list(&self, client: &Client) -> Result<Arc<ToolList>, Fault> {
        let last = lock(&self.0).clone();
        let mut pages = Vec::<Arc<Page>>::new();
        let mut cursors = HashSet::new();
        let mut count = 0;
        let mut is_same = true;
        while pages.len() < MAX_PAGES && count <= MAX_TOOLS {
            let json = match client
                .list_tools(pages.last().and_then(|page| page.next_cursor.as_deref()))
                .await
            {
                Err(Fault::Rpc(error))
                    if error.code == ErrorCode::METHOD_NOT_FOUND && !client.offers_tools =>
                {
                    return Ok(usable(&pages, client));
                }
                other => other?,
            };
            let page = match last.pages.get(pages.len()).filter(|page| page.json == json) {
                Some(page) => page.clone(),
                None => {
                    is_same = false;
                    Arc::new(Page::read(&json)?)
                }
            };
            // A cursor that comes round again leads only to pages already seen.
            let is_last = page
                .next_cursor
                .as_ref()
                .is_none_or(|cursor| !cursors.insert(cursor.clone()));
            count += page.entries.len();
            pages.push(page);
            if is_last && is_same {
                return Ok(last.list.clone());
            } else if is_last {
                let list = usable(&pages, client);
                *lock(&self.0) = Arc::new(Listed {
                    pages,
                    list: list.clone(),
                });
                return Ok(list);
            }
        }
        Err(Fault::EndlessListing)
    }
}

fn usable(pages: &[Arc<Page>], client: &Client) -> Arc<ToolList> {
    Arc::new(ToolList::read(
        pages.iter().flat_map(|page| &page.entries),
        client.mirrors_arguments(),
    ))
}
