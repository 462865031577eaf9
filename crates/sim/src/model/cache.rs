//! A prompt cache that bills as Anthropic's does, and never expires.

use std::collections::HashSet;

const SHORTEST_PREFIX_TOKENS: u64 = 1024;
const MAX_ENTRIES: usize = 4096;

/// The start of a request, up to its cache mark.
#[derive(Debug, Clone, Copy)]
pub struct Prefix {
    pub hash: u64,
    pub tokens: u64,
}

/// A request's input tokens. `total` includes the other two.
#[derive(Debug, Clone, Copy, Default)]
pub struct Input {
    pub total: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

#[derive(Default)]
pub struct Cache(HashSet<u64>);

impl Cache {
    pub fn bill(&mut self, total: u64, prefix: Option<Prefix>) -> Input {
        let plain = Input {
            total,
            ..Input::default()
        };
        let Some(prefix) = prefix.filter(|prefix| prefix.tokens >= SHORTEST_PREFIX_TOKENS) else {
            return plain;
        };
        if self.0.len() == MAX_ENTRIES {
            self.0.clear();
        }
        match self.0.insert(prefix.hash) {
            true => Input {
                cache_write: prefix.tokens,
                ..plain
            },
            false => Input {
                cache_read: prefix.tokens,
                ..plain
            },
        }
    }
}
