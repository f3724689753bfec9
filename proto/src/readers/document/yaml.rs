//! Reads YAML into a tree, from the parser's events: anchors, aliases and merge keys included.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError};

use super::{Field, Node, PlanError, Result, Value, refuse_duplicates, too_deep};
use crate::formats::limits;

/// Reads a YAML document, and refuses a key that is repeated.
pub fn parse(text: &str) -> Result<Node> {
    build(
        text,
        &mut Builder {
            budget: limits::ALIAS_BYTES,
            ..Builder::default()
        },
    )
}

/// Reads a YAML document in which a key may be repeated. It also gives the fields that a later one
/// has replaced.
pub fn parse_with_repeats(text: &str) -> Result<(Node, Vec<Field>)> {
    let mut builder = Builder {
        budget: limits::ALIAS_BYTES,
        replaced: Some(Vec::new()),
        ..Builder::default()
    };
    let root = build(text, &mut builder)?;
    Ok((root, builder.replaced.unwrap_or_default()))
}

fn build(text: &str, builder: &mut Builder) -> Result<Node> {
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| invalid(text, &error))?;
        builder.take(event, span.start.line() as u32)?;
    }
    builder.root.take().ok_or_else(|| {
        PlanError::new(
            0,
            "the file is empty",
            "write its fields into it, such as a plan's `units` or a campaign's `metric`",
        )
    })
}

fn invalid(text: &str, error: &ScanError) -> PlanError {
    let mut line = error.marker().line();
    // The parser blames the value that a tab on a later line seemed to continue.
    if error.info().contains("tab") {
        let mut later = text.lines().skip(line.saturating_sub(1));
        line += later
            .position(|source| source.trim_start_matches(' ').starts_with('\t'))
            .unwrap_or(0);
    }
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let remedy = if source[..source.len() - source.trim_start().len()]
        .contains(|blank| blank != ' ')
    {
        "indent with plain spaces, not tabs or no-break spaces"
    } else if text.lines().any(|source| source.starts_with("```")) {
        "remove the ``` lines of the Markdown around it"
    } else if text.contains(":\u{a0}") || text.contains("-\u{a0}") {
        "replace the no-break spaces after `:` or `-`, as text copied from a web page has, with plain ones"
    } else if source.contains("{{") {
        "put quotes around a value that begins with `{{`, or that holds `{{name}}` inside `[ ]`"
    } else {
        "check the indentation, and put quotes around text that holds `: ` or ` #`"
    };
    match error.info() {
        // The scanner reads ahead, and has a limit of its own.
        "recursion limit exceeded" => super::too_deep(line as u32),
        cause => PlanError::new(
            line as u32,
            format!("this is not valid YAML: {cause}"),
            remedy,
        ),
    }
}

/// A list or a mapping whose end has not come yet.
struct Open {
    line: u32,
    anchor: usize,
    is_map: bool,
    items: Vec<Node>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    /// The bytes that anchors and aliases may still copy.
    budget: usize,
    root: Option<Node>,
    /// The fields whose key came again. Without this list, such a key is refused.
    replaced: Option<Vec<Field>>,
}

impl Builder {
    fn take(&mut self, event: Event<'_>, line: u32) -> Result<()> {
        let is_map = matches!(event, Event::MappingStart(..));
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let quoted =
                    style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix == "str");
                self.add(
                    Node {
                        line,
                        value: Value::Text {
                            // The parser's own string has room for over 128 bytes, however short it is.
                            text: text.as_ref().to_owned(),
                            quoted,
                        },
                    },
                    anchor,
                )
            }
            Event::Alias(anchor) => {
                let circular =
                    || PlanError::new(line, "this alias is inside its own anchor", "remove it");
                let node = self.anchors.get(&anchor).ok_or_else(circular)?;
                let node = copy(node, &mut self.budget, self.open.len(), line)?;
                self.add(node, 0)
            }
            Event::SequenceStart(..) | Event::MappingStart(..)
                if self.open.len() >= limits::PLAN_DEPTH =>
            {
                Err(too_deep(line))
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                self.open.push(Open {
                    line,
                    anchor,
                    is_map,
                    items: Vec::new(),
                });
                Ok(())
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open {
                    line,
                    anchor,
                    is_map,
                    mut items,
                }) = self.open.pop()
                else {
                    return Ok(());
                };
                items.shrink_to_fit();
                let value = if is_map {
                    Value::Map(pair_up(items, self.replaced.as_mut())?)
                } else {
                    Value::List(items)
                };
                self.add(Node { line, value }, anchor)
            }
            _ => Ok(()),
        }
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<()> {
        if anchor != 0 {
            self.anchors
                .insert(anchor, copy(&node, &mut self.budget, 0, node.line)?);
        }
        match self.open.last_mut() {
            Some(open) => open.items.push(node),
            None if node.is_null() => {}
            None if self.root.is_none() => self.root = Some(node),
            None => {
                let remedy = "remove the `---`, or give each plan its own file";
                return Err(PlanError::new(
                    node.line,
                    "a second YAML document begins here",
                    remedy,
                ));
            }
        }
        Ok(())
    }
}

/// A copy of `node` that will stand at `depth`, paid for from `budget`.
fn copy(node: &Node, budget: &mut usize, depth: usize, line: u32) -> Result<Node> {
    let mut stack = vec![(node, depth)];
    while let Some((node, depth)) = stack.pop() {
        let text = match &node.value {
            _ if depth > limits::PLAN_DEPTH => return Err(too_deep(line)),
            Value::Text { text, .. } => text.len(),
            Value::List(items) => {
                stack.extend(items.iter().map(|item| (item, depth + 1)));
                0
            }
            Value::Map(fields) => {
                stack.extend(fields.iter().map(|field| (&field.node, depth + 1)));
                fields.iter().map(|field| field.key.len()).sum()
            }
        };
        *budget = budget
            .checked_sub(text + size_of::<Field>())
            .ok_or_else(|| {
                let message = format!(
                    "aliases expand to more than {} MiB",
                    limits::ALIAS_BYTES >> 20
                );
                PlanError::new(line, message, "use `defaults` or a `matrix` instead")
            })?;
    }
    Ok(node.clone())
}

/// Keys and values in turn become fields. Fields of a `<<` count only where the mapping lacks them.
fn pair_up(items: Vec<Node>, replaced: Option<&mut Vec<Field>>) -> Result<Vec<Field>> {
    let mut fields = Vec::with_capacity(items.len() / 2);
    let mut items = items.into_iter();
    while let (Some(key), Some(mut node)) = (items.next(), items.next()) {
        let Value::Text { text, .. } = key.value else {
            let message = "YAML reads this as a mapping whose key is a mapping or a list";
            return Err(PlanError::new(
                key.line,
                message,
                "put quotes around it, as in \"{{name}}\"",
            ));
        };
        if node.is_null() {
            node.line = key.line;
        }
        fields.push(Field {
            key: text,
            line: key.line,
            node,
        });
    }
    rejoin_calls(&mut fields);
    match replaced {
        Some(replaced) => fields = keep_last(fields, replaced),
        None => refuse_duplicates(&fields)?,
    }
    if let Some(at) = fields.iter().position(|field| field.key == "<<") {
        let merge = fields.remove(at).node;
        let mut seen: HashSet<String> = fields.iter().map(|field| field.key.clone()).collect();
        let mut merged = Vec::new();
        for source in merge.items() {
            merged.extend(
                source
                    .fields()?
                    .iter()
                    .filter(|field| seen.insert(field.key.clone()))
                    .cloned(),
            );
        }
        fields.splice(at..at, merged);
    }
    Ok(fields)
}

/// As in a Python dictionary, a repeated key keeps its first place and takes its last value.
fn keep_last(fields: Vec<Field>, replaced: &mut Vec<Field>) -> Vec<Field> {
    let mut kept = indexmap::IndexMap::new();
    for field in fields {
        if let Some(earlier) = kept.insert(field.key.clone(), field) {
            replaced.push(earlier);
        }
    }
    kept.into_values().collect()
}

/// Inside braces YAML splits `seed: range(1,5)` at the comma, into the value `range(1` and the key `5)`
/// with no value. Nobody means that, so the pieces are put together again.
fn rejoin_calls(fields: &mut Vec<Field>) {
    fields.dedup_by(|piece, call| {
        let Value::Text {
            text,
            quoted: false,
        } = &mut call.node.value
        else {
            return false;
        };
        let is_open = text
            .split_once('(')
            .is_some_and(|(name, rest)| crate::formats::ids::is_name(name) && !rest.contains(')'));
        let continues = is_open && piece.line == call.node.line && piece.node.is_null();
        if continues {
            *text = format!("{text},{}", piece.key);
        }
        continues
    });
}
