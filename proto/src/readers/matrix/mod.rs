//! Reads the `matrix` of a unit: its keys with their values, and the settings that choose its cells.

mod expand;
mod space;

use indexmap::IndexMap;
use rand::distr::weighted::WeightedIndex;
use schemars::{Schema, SchemaGenerator, json_schema};

use super::distribution::{Distribution, DistributionFields};
use super::document::{Node, Value};
use super::fields::{At, FromNode, Positive, fields, given, required};
use super::{PlanError, Result, range};
use crate::formats::limits;
use crate::formats::plan::Params;

fields! {
    /// Draws cells at random. The same seed gives the same cells.
    SampleFields ["count"] {
        /// How many cells to draw.
        count: Positive,
        /// Default: 0.
        seed: u64,
    }
}

/// The values that one key of a matrix can take.
#[derive(Clone, Debug)]
pub enum Values {
    Listed(Vec<String>),
    /// Drawn with these odds, so that a value may come up more than once.
    Weighted(Vec<String>, WeightedIndex<f64>),
    Drawn(Distribution),
}

/// How many cells of a matrix to draw, and with which seed.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub count: u32,
    pub seed: u64,
}

/// A `matrix` as it was written, before it is expanded.
#[derive(Clone, Debug, Default)]
pub struct Matrix {
    pub line: u32,
    pub keys: IndexMap<String, At<Values>>,
    /// It is absent if all cells are taken.
    pub sample: Option<Sample>,
    zip: Vec<At<Vec<String>>>,
    exclude: Vec<At<Params>>,
    include: Vec<At<Params>>,
}

impl FromNode for Matrix {
    fn from_node(node: &Node) -> Result<Self> {
        let mut matrix = Matrix::at(node.line);
        let mut listed = 0;
        for field in node.fields()? {
            let node = &field.node;
            match &field.key[..] {
                "include" => matrix.include = entries(node, params)?,
                "exclude" => matrix.exclude = entries(node, params)?,
                "zip" if node.items().iter().all(|item| item.as_text().is_some()) => {
                    matrix.zip = vec![At {
                        line: field.line,
                        value: Vec::from_node(node)?,
                    }];
                }
                "zip" => matrix.zip = entries(node, Vec::from_node)?,
                "sample" => {
                    let sample = SampleFields::from_node(node)?;
                    let count = required(sample.count, field.line, "`sample`", "count")?;
                    matrix.sample = Some(Sample {
                        count: count.0,
                        seed: given(sample.seed).unwrap_or(0),
                    });
                }
                key => {
                    let value = values(key, node)?;
                    if let Values::Listed(values) = &value {
                        listed += values.len();
                    }
                    if listed > limits::LISTED_VALUES {
                        return Err(too_many_values(field.line, limits::LISTED_VALUES));
                    }
                    matrix.keys.insert(
                        key.to_owned(),
                        At {
                            line: field.line,
                            value,
                        },
                    );
                }
            }
        }
        Ok(matrix)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        let cells = json_schema!({"type": "array", "items": {"type": "object"}});
        json_schema!({
            "type": "object",
            "properties": {
                "include": cells,
                "exclude": cells,
                "zip": {"type": "array", "items": Vec::<String>::schema(generator)},
                "sample": SampleFields::schema(generator),
            },
            "additionalProperties": {
                "anyOf": [{"type": "array", "minItems": 1}, String::schema(generator), DistributionFields::schema(generator)]
            },
        })
    }
}

/// Reads each item of a list, and keeps its line.
fn entries<T>(list: &Node, read: impl Fn(&Node) -> Result<T>) -> Result<Vec<At<T>>> {
    let mut entries = Vec::new();
    for item in list.items() {
        entries.push(At {
            line: item.line,
            value: read(item)?,
        });
    }
    Ok(entries)
}

fn params(mapping: &Node) -> Result<Params> {
    let fields = mapping.fields()?.iter();
    Ok(fields
        .map(|field| (field.key.clone(), field.node.to_param()))
        .collect())
}

fn too_many_values(line: u32, limit: usize) -> PlanError {
    PlanError::new(
        line,
        format!("this matrix is too large: it spells out more than {limit} values"),
        "use fewer",
    )
}

fn is_range(node: &Node) -> bool {
    matches!(&node.value, Value::Text { text, quoted: false } if text.starts_with("range("))
}

fn values(key: &str, node: &Node) -> Result<Values> {
    match &node.value {
        _ if node.items().is_empty() => Err(PlanError::new(
            node.line,
            format!("`{key}` has no values"),
            "list at least one, as in [1, 2]",
        )),
        Value::List(items) if items.iter().any(is_range) => Err(PlanError::new(
            node.line,
            format!("`{key}` has a range inside a list"),
            "remove the brackets around it",
        )),
        Value::List(items) => Ok(Values::Listed(items.iter().map(Node::to_param).collect())),
        Value::Map(fields) if fields.iter().any(|field| field.key == "values") => {
            Err(PlanError::new(
                node.line,
                format!("`{key}` has `values`"),
                format!("write `{key}: [a, b]`"),
            ))
        }
        Value::Map(_) => Distribution::from_mapping(node).map(Values::Drawn),
        Value::Text { text, .. } => {
            let only = || Ok(Values::Listed(vec![text.clone()]));
            match range::call(text) {
                Some(("range", bounds)) => range::expand(&bounds)
                    .map(Values::Listed)
                    .map_err(|why| PlanError::split(node.line, &why)),
                Some((name, arguments)) => Distribution::from_call(name, &arguments, node.line)
                    .map_or_else(only, |distribution| distribution.map(Values::Drawn)),
                None => only(),
            }
        }
    }
}

impl Matrix {
    /// Makes an empty matrix that stands on `line`.
    pub fn at(line: u32) -> Matrix {
        Matrix {
            line,
            ..Matrix::default()
        }
    }
}
