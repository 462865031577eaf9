//! YAML (and so JSON) as a tree that remembers where each node stands and how each scalar was spelt.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::problem::{At, Fault, Report};
use crate::files::{Files, decoded, read_at_most};

const MAX_MEBIBYTES: u64 = 64;
const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 10_000_000;
const MAX_ALIASED_NODES: usize = 2_000_000;

#[derive(Debug, Clone)]
pub struct Node {
    pub at: At,
    pub value: Value,
}

#[derive(Debug, Clone)]
pub enum Value {
    Null,
    /// Only a `plain` (unquoted) scalar can be a number or a boolean.
    Scalar {
        text: Rc<str>,
        plain: bool,
    },
    List(Rc<[Node]>),
    /// A repeated key is kept, and reported by whoever reads the map.
    Map(Rc<[Pair]>),
}

#[derive(Debug, Clone)]
pub struct Pair {
    pub key: Rc<str>,
    pub at: At,
    pub node: Node,
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    pub fn pairs(&self) -> &[Pair] {
        match &self.value {
            Value::Map(pairs) => pairs,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.pairs()
            .iter()
            .find(|pair| &*pair.key == key)
            .map(|pair| &pair.node)
            .filter(|node| !node.is_null())
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }
}

/// Leaves it to the caller to report a fault, since a library file that nothing needs may be broken.
pub fn read(files: &dyn Files, path: &Path, report: &mut Report) -> Result<Node, Fault> {
    let file = report.add_file(path);
    let bytes = files
        .open(path)
        .and_then(|reader| read_at_most(decoded(reader), MAX_MEBIBYTES));
    let bytes = bytes.map_err(|error| Fault::unreadable(file, &error))?;
    let text = str::from_utf8(&bytes).map_err(|error| {
        Fault::not_utf8(
            file.on(
                bytes[..error.valid_up_to()]
                    .split(|&byte| byte == b'\n')
                    .count(),
                0,
            ),
        )
    })?;
    let parser = Parser::new_from_str(text);
    Builder {
        source: text,
        parser,
        file,
        anchors: HashMap::new(),
        written: 0,
        aliased: Size::default(),
        keys: HashSet::new(),
    }
    .document()
}

/// What a node comes to once its aliases are written out.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

impl Size {
    fn add_child(&mut self, child: Self) {
        self.nodes += child.nodes;
        self.bytes += child.bytes;
        self.depth = self.depth.max(child.depth + 1);
    }
}

struct Builder<'t> {
    source: &'t str,
    parser: Parser<'t, StrInput<'t>>,
    file: At,
    anchors: HashMap<usize, (Node, Size)>,
    written: usize,
    aliased: Size,
    /// A large file repeats a few keys many times, so they are shared.
    keys: HashSet<Rc<str>>,
}

impl<'t> Builder<'t> {
    fn document(&mut self) -> Result<Node, Fault> {
        let mut root = Node {
            at: self.file.on(1, 1),
            value: Value::Null,
        };
        while let Some((event, at)) = self.next()? {
            let (node, _) = self.node(event, at, 0)?;
            if root.is_null() {
                root = node;
            } else if !node.is_null() {
                return Err(Fault::new(
                    at,
                    "a second YAML document starts here",
                    "put it in a file of its own",
                ));
            }
        }
        Ok(root)
    }

    /// `None` at the end of a list, a map or the file.
    fn next(&mut self) -> Result<Option<(Event<'t>, At)>, Fault> {
        while let Some(next) = self.parser.next_event() {
            let (event, span) = next.map_err(|error| {
                let at = self.file.on(error.marker().line(), error.marker().col() + 1);
                let help = "indent with spaces, close every quote and bracket, and put text that holds `: ` or a \
                            backslash in 'single quotes'";
                Fault::new(at, format!("this is not valid YAML: {}", error.info()), help)
            })?;
            if matches!(event, Event::SequenceEnd { .. } | Event::MappingEnd { .. }) {
                break;
            }
            if event.is_node() {
                let at = self.file.on(span.start.line(), span.start.col() + 1);
                let after = span
                    .end
                    .byte_offset()
                    .and_then(|end| self.source.get(end..))
                    .unwrap_or_default();
                if matches!(event.scalar(), Some((text, ScalarStyle::Plain { .. })) if is_cut_by_comment(text, after))
                {
                    let help =
                        "put the text in quotes; or, if that is a comment, put a space after #";
                    return Err(Fault::new(
                        at,
                        "YAML ends this text at `#`, and drops the rest of the line",
                        help,
                    ));
                }
                return Ok(Some((event, at)));
            }
        }
        Ok(None)
    }

    fn node(&mut self, event: Event, at: At, depth: usize) -> Result<(Node, Size), Fault> {
        if let Some(anchor) = event.alias_id() {
            return self.alias(anchor, at, depth);
        }
        self.written += 1;
        if self.written > MAX_NODES {
            let message = format!("the file is over the limit of {MAX_NODES} values");
            return Err(Fault::new(
                at,
                message,
                "move the rows to a CSV or JSON Lines dataset",
            ));
        }
        check_depth(depth, at)?;
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            return Err(Fault::new(
                at,
                "YAML tags are not supported",
                "put text that starts with ! in quotes",
            ));
        }
        let mut size = Size {
            nodes: 1,
            ..Size::default()
        };
        let value = if let Some((text, style)) = event.scalar() {
            size.bytes = text.len();
            let plain = matches!(style, ScalarStyle::Plain { .. })
                && !event
                    .tag()
                    .is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
            let is_null = plain && matches!(text, "" | "~" | "null" | "Null" | "NULL");
            if is_null {
                Value::Null
            } else {
                Value::Scalar {
                    text: text.into(),
                    plain,
                }
            }
        } else if matches!(event, Event::SequenceStart { .. }) {
            let mut items = Vec::new();
            while let Some(item) = self.child(depth, &mut size)? {
                items.push(item);
            }
            Value::List(items.into())
        } else {
            self.map(depth, &mut size)?
        };
        let node = Node { at, value };
        if let Some(anchor) = event.anchor_id() {
            self.anchors.insert(anchor, (node.clone(), size));
        }
        Ok((node, size))
    }

    fn child(&mut self, depth: usize, parent: &mut Size) -> Result<Option<Node>, Fault> {
        let Some((event, at)) = self.next()? else {
            return Ok(None);
        };
        let (node, size) = self.node(event, at, depth + 1)?;
        parent.add_child(size);
        Ok(Some(node))
    }

    fn alias(&mut self, anchor: usize, at: At, depth: usize) -> Result<(Node, Size), Fault> {
        let (node, size) = self.anchors.get(&anchor).cloned().ok_or_else(|| {
            Fault::new(
                at,
                "this alias is inside the value that it names",
                "move it out of that value",
            )
        })?;
        check_depth(depth + size.depth, at)?;
        self.aliased.add_child(size);
        if self.aliased.nodes > MAX_ALIASED_NODES || self.aliased.bytes as u64 > MAX_MEBIBYTES << 20
        {
            let message = format!(
                "aliases add more than the limit of {MAX_ALIASED_NODES} values or {MAX_MEBIBYTES} MiB"
            );
            return Err(Fault::new(
                at,
                message,
                "use a dataset for scenarios that differ only in their values",
            ));
        }
        Ok((node, size))
    }

    fn map(&mut self, depth: usize, size: &mut Size) -> Result<Value, Fault> {
        let mut pairs = Vec::new();
        let mut merged = Vec::new();
        while let Some(key) = self.child(depth, size)? {
            let Value::Scalar { text, plain } = key.value else {
                let help = "put a value that starts with {{ in quotes, as in \"{{name}}\"";
                return Err(Fault::new(key.at, "a key must be text", help));
            };
            let mut node = self.child(depth, size)?.unwrap_or(Node {
                at: key.at,
                value: Value::Null,
            });
            if node.is_null() {
                node.at = key.at;
            }
            match &node.value {
                _ if !plain || &*text != "<<" => pairs.push(Pair {
                    key: self.shared(text),
                    at: key.at,
                    node,
                }),
                Value::List(sources) => merged.extend_from_slice(sources),
                _ => merged.push(node),
            }
        }
        let mut present = HashSet::new();
        let mut counted = 0;
        for source in merged {
            let Value::Map(inherited) = source.value else {
                return Err(Fault::new(
                    source.at,
                    "`<<` can only merge maps",
                    "write `<<: *name` for an anchored map",
                ));
            };
            present.extend(pairs[counted..].iter().map(|pair| pair.key.clone()));
            counted = pairs.len();
            pairs.extend(
                inherited
                    .iter()
                    .filter(|pair| !present.contains(&pair.key))
                    .cloned(),
            );
        }
        Ok(Value::Map(pairs.into()))
    }

    fn shared(&mut self, key: Rc<str>) -> Rc<str> {
        self.keys.get(&key).cloned().unwrap_or_else(|| {
            self.keys.insert(key.clone());
            key
        })
    }
}

/// As in `Where is order #17?` and `Post it to #general`, but not `model: small #cheaper` or `3 #17 was flaky`.
fn is_cut_by_comment(text: &str, after: &str) -> bool {
    let Some(next) = after
        .strip_prefix(" #")
        .and_then(|rest| rest.chars().next())
    else {
        return false;
    };
    let ends_in_word = text.ends_with(char::is_alphabetic) && !matches!(text, "true" | "false");
    (text.contains(' ') && next.is_alphanumeric()) || (ends_in_word && next.is_ascii_digit())
}

fn check_depth(depth: usize, at: At) -> Result<(), Fault> {
    if depth > MAX_DEPTH {
        return Err(Fault::new(
            at,
            format!("values nest deeper than the limit of {MAX_DEPTH} levels"),
            "flatten them",
        ));
    }
    Ok(())
}
