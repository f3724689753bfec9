//! YAML or JSON as a tree in which every value is still the text that was typed, with its line.
//!
//! A general parser would turn `1e-4`, `3.10` and `no` into numbers and booleans before anything
//! knows whether they are a setting or a parameter.

mod json;
mod yaml;

use super::{PlanError, Result};
use crate::formats::limits;

/// One value of a document, with its place in the file.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// The line on which it stands, from 1. It is 0 for a value that did not come from a file.
    pub line: u32,
    /// The text, the list or the mapping.
    pub value: Value,
}

/// What a [`Node`] holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A scalar, which may yet be read as a number, a boolean or nothing.
    Text {
        /// The text as it was typed, without its quotes.
        text: String,
        /// Whether it was quoted, and so is text whatever it looks like.
        quoted: bool,
    },
    /// A list, with its items in order.
    List(Vec<Node>),
    /// A mapping, with its fields in order.
    Map(Vec<Field>),
}

/// One key of a mapping, with its value.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// The key as it was typed.
    pub key: String,
    /// The line on which the key stands.
    pub line: u32,
    /// The key's value.
    pub node: Node,
}

/// Reads a file's bytes. Text that begins with `{` is tried as JSON first.
pub fn parse(bytes: &[u8], is_json: bool) -> Result<Node> {
    let text = checked_text(bytes)?;
    if is_json {
        return json::parse(&text);
    }
    if text.trim_start().starts_with('{')
        && let Ok(node) = json::parse(&text)
    {
        return Ok(node);
    }
    yaml::parse(&text)
}

/// Reads a file as PyYAML does, where the last of a repeated key counts. Also gives the replaced fields.
pub(super) fn parse_with_repeats(bytes: &[u8]) -> Result<(Node, Vec<Field>)> {
    yaml::parse_with_repeats(&checked_text(bytes)?)
}

/// The text of a file that is within the limits, with plain line ends.
fn checked_text(bytes: &[u8]) -> Result<String> {
    if bytes.len() as u64 > limits::PLAN_FILE_BYTES {
        let message = format!(
            "the file is larger than {}",
            crate::util::text::bytes(limits::PLAN_FILE_BYTES)
        );
        return Err(PlanError::new(
            0,
            message,
            "use a `matrix`, or split it into several jobs",
        ));
    }
    let text = decode(bytes)?;
    let text = text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    check_values(&text)?;
    Ok(text)
}

/// UTF-8, or the UTF-16 with a byte order mark that Windows PowerShell writes.
fn decode(bytes: &[u8]) -> Result<String> {
    let not_text = |line: usize| {
        PlanError::new(
            line as u32,
            "the file is not UTF-8 text",
            "save it as UTF-8",
        )
    };
    let from_pair = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            let bad = str::from_utf8(bytes)
                .err()
                .map(|error| error.valid_up_to())
                .or(memchr::memchr(0, bytes));
            return match bad {
                Some(at) => Err(not_text(
                    1 + memchr::memchr_iter(b'\n', &bytes[..at]).count(),
                )),
                None => Ok(String::from_utf8_lossy(bytes).into_owned()),
            };
        }
    };
    let (pairs, _) = bytes.as_chunks();
    String::from_utf16(&pairs.iter().copied().map(from_pair).collect::<Vec<_>>())
        .map_err(|_| not_text(0))
}

/// Counts the signs that can begin or end a value, and so at least half of the values. The YAML parser
/// reads a whole `[…]` ahead, so counting what it gives would come too late.
fn check_values(text: &str) -> Result<()> {
    let bytes = text.as_bytes();
    let is_sign = |(at, byte): &(usize, &u8)| match byte {
        b',' | b':' | b'[' | b'{' => true,
        b'-' | b'?' => bytes.get(at + 1).is_none_or(u8::is_ascii_whitespace),
        _ => false,
    };
    if bytes.len() <= limits::PLAN_SIGNS
        || bytes.iter().enumerate().filter(is_sign).count() <= limits::PLAN_SIGNS
    {
        return Ok(());
    }
    let message = format!(
        "the file has more than {} commas, colons, brackets and list items",
        limits::PLAN_SIGNS
    );
    Err(PlanError::new(
        0,
        message,
        "use a `matrix`, or split it into several jobs",
    ))
}

fn too_deep(line: u32) -> PlanError {
    PlanError::new(
        line,
        format!("the file nests deeper than {} levels", limits::PLAN_DEPTH),
        "flatten it",
    )
}

fn refuse_duplicates(fields: &[Field]) -> Result<()> {
    // Most mappings have a few keys, and comparing those costs less than hashing them.
    let is_new = |at: usize| fields[..at].iter().all(|it| it.key != fields[at].key);
    if fields.len() <= 8 && (0..fields.len()).all(is_new) {
        return Ok(());
    }
    let mut lines = std::collections::HashMap::new();
    for field in fields {
        if let Some(first) = lines.insert(&field.key, field.line) {
            let message = format!("`{}` is given twice, first on line {first}", field.key);
            return Err(PlanError::new(field.line, message, "remove one of them"));
        }
    }
    Ok(())
}

impl Node {
    /// Makes a node of unquoted text that did not come from a file.
    pub fn text(text: impl Into<String>) -> Node {
        Node {
            line: 0,
            value: Value::Text {
                text: text.into(),
                quoted: false,
            },
        }
    }

    /// Makes a node of quoted text, which is never read as a range or as nothing.
    pub fn literal(text: impl Into<String>) -> Node {
        Node {
            line: 0,
            value: Value::Text {
                text: text.into(),
                quoted: true,
            },
        }
    }

    /// Makes a list that did not come from a file.
    pub fn list(items: impl IntoIterator<Item = Node>) -> Node {
        Node {
            line: 0,
            value: Value::List(items.into_iter().collect()),
        }
    }

    /// Makes a mapping that did not come from a file.
    pub fn map<K: Into<String>>(fields: impl IntoIterator<Item = (K, Node)>) -> Node {
        let field = |(key, node): (K, Node)| Field {
            key: key.into(),
            line: node.line,
            node,
        };
        Node {
            line: 0,
            value: Value::Map(fields.into_iter().map(field).collect()),
        }
    }

    /// The node's text, unless it is a list or a mapping.
    pub fn as_text(&self) -> Option<&str> {
        match &self.value {
            Value::Text { text, .. } => Some(text),
            _ => None,
        }
    }

    /// Whether the node stands for nothing: it is unquoted, and empty, `~` or `null`.
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Text { text, quoted: false } if matches!(&text[..], "" | "~" | "null"))
    }

    /// The value of `key`, if the node is a mapping that has it.
    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.value {
            Value::Map(fields) => fields
                .iter()
                .find(|field| field.key == key)
                .map(|field| &field.node),
            _ => None,
        }
    }

    /// Whether both nodes say the same, wherever they stand. The values of a mapping's `keys_ignored` may differ.
    pub(super) fn says_the_same(&self, other: &Node, keys_ignored: &[&str]) -> bool {
        match (&self.value, &other.value) {
            (Value::List(own), Value::List(others)) => {
                let is_same = |(own, other): (&Node, &Node)| own.says_the_same(other, &[]);
                own.len() == others.len() && own.iter().zip(others).all(is_same)
            }
            (Value::Map(own), Value::Map(others)) => {
                let is_same = |(own, other): (&Field, &Field)| {
                    own.key == other.key
                        && (keys_ignored.contains(&&own.key[..])
                            || own.node.says_the_same(&other.node, &[]))
                };
                own.len() == others.len() && own.iter().zip(others).all(is_same)
            }
            (own, other) => own == other,
        }
    }

    /// The items of the list under `key`, if there is such a list.
    pub(super) fn list_mut(&mut self, key: &str) -> Option<&mut Vec<Node>> {
        let Value::Map(fields) = &mut self.value else {
            return None;
        };
        match &mut fields.iter_mut().find(|field| field.key == key)?.node.value {
            Value::List(items) => Some(items),
            _ => None,
        }
    }

    /// The value of `key`, unless it is missing or left empty.
    pub(super) fn given(&self, key: &str) -> Option<&Node> {
        self.get(key).filter(|node| !node.is_null())
    }

    /// A copy of a mapping without these keys. Any other node is refused.
    pub(super) fn without(&self, keys: &[&str]) -> Result<Node> {
        let kept = self
            .fields()?
            .iter()
            .filter(|field| !keys.contains(&&field.key[..]));
        Ok(Node {
            line: self.line,
            value: Value::Map(kept.cloned().collect()),
        })
    }

    /// The refusal of this node where `wanted` was expected.
    pub fn is_not(&self, wanted: &str) -> PlanError {
        let (found, remedy) = match &self.value {
            _ if self.is_null() => ("nothing".to_owned(), "give it a value, or remove it"),
            Value::Text { text, .. } => (format!("`{text:.60}`"), "correct it"),
            Value::List(_) => (
                "a list".to_owned(),
                "check the brackets and the indentation",
            ),
            Value::Map(_) => (
                "a mapping".to_owned(),
                "put quotes around text that holds `: ` or begins with `{`",
            ),
        };
        PlanError::new(
            self.line,
            format!("expected {wanted}, found {found}"),
            remedy,
        )
    }

    /// The fields of a mapping. Any other node is refused.
    pub fn fields(&self) -> Result<&[Field]> {
        match &self.value {
            Value::Map(fields) => Ok(fields),
            _ => Err(self.is_not("lines of `key: value`")),
        }
    }

    /// The items of a list. Any other node counts as a list of itself.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ if self.is_null() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// The node as a parameter's value: text as typed, and a list or a mapping as JSON.
    pub fn to_param(&self) -> String {
        self.as_text().map_or_else(|| self.to_json(), str::to_owned)
    }

    /// The node as compact JSON, with numbers spelt as they were typed.
    pub fn to_json(&self) -> String {
        let quote = |text: &str| serde_json::Value::from(text).to_string();
        match &self.value {
            Value::Text {
                text,
                quoted: false,
            } if is_json_scalar(text) => text.clone(),
            Value::Text { text, .. } => quote(text),
            Value::List(items) => {
                format!(
                    "[{}]",
                    items
                        .iter()
                        .map(Node::to_json)
                        .collect::<Vec<_>>()
                        .join(",")
                )
            }
            Value::Map(fields) => {
                let pairs = fields
                    .iter()
                    .map(|field| format!("{}:{}", quote(&field.key), field.node.to_json()));
                format!("{{{}}}", pairs.collect::<Vec<_>>().join(","))
            }
        }
    }
}

fn is_json_scalar(text: &str) -> bool {
    matches!(text, "true" | "false" | "null")
        || serde_json::from_str::<serde_json::Number>(text).is_ok()
}
