//! Reads JSON into a tree. serde_json does the parsing; raw values keep numbers as typed and give
//! positions.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Field, Node, PlanError, Result, Value, refuse_duplicates, too_deep};
use crate::formats::limits;

/// Reads a JSON document.
pub fn parse(text: &str) -> Result<Node> {
    let root: &RawValue =
        serde_json::from_str(text).map_err(|error| invalid(error.line() as u32, &error))?;
    let newlines = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
    Reader { text, newlines }.node(root, 0)
}

fn invalid(line: u32, error: &serde_json::Error) -> PlanError {
    let remedy = "mend the JSON, which allows no comments and no comma before `]` or `}`";
    PlanError::new(line, format!("this is not valid JSON: {error}"), remedy)
}

struct Reader<'a> {
    text: &'a str,
    newlines: Vec<usize>,
}

impl<'a> Reader<'a> {
    fn line(&self, raw: &RawValue) -> u32 {
        let offset = raw.get().as_ptr().addr() - self.text.as_ptr().addr();
        1 + self.newlines.partition_point(|&newline| newline < offset) as u32
    }

    fn node(&self, raw: &'a RawValue, depth: usize) -> Result<Node> {
        let line = self.line(raw);
        let text = raw.get();
        if depth > limits::PLAN_DEPTH {
            return Err(too_deep(line));
        }
        let invalid = |error| invalid(line, &error);
        let value = match text.as_bytes().first() {
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
                Value::List(
                    items
                        .into_iter()
                        .map(|item| self.node(item, depth + 1))
                        .collect::<Result<_>>()?,
                )
            }
            Some(b'{') => {
                let pairs = serde_json::Deserializer::from_str(text)
                    .deserialize_map(Pairs)
                    .map_err(invalid)?;
                let field = |(key, raw)| {
                    Ok(Field {
                        key,
                        line: self.line(raw),
                        node: self.node(raw, depth + 1)?,
                    })
                };
                let fields: Vec<Field> = pairs.into_iter().map(field).collect::<Result<_>>()?;
                refuse_duplicates(&fields)?;
                Value::Map(fields)
            }
            Some(b'"') => Value::Text {
                text: serde_json::from_str(text).map_err(invalid)?,
                quoted: true,
            },
            _ => Value::Text {
                text: text.to_owned(),
                quoted: false,
            },
        };
        Ok(Node { line, value })
    }
}

/// Reads an object as a list, because a map would hide a key that is given twice.
struct Pairs;

impl<'de> Visitor<'de> for Pairs {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
