//! The `parameters` of a sweep file, as a matrix.

use std::collections::HashSet;

use rand::distr::weighted::WeightedIndex;

use super::known_fields;
use super::scalars::{Scalar, respelt};
use crate::formats::plan::{Launch, template};
use crate::readers::distribution::Distribution;
use crate::readers::document::{Node, Value};
use crate::readers::fields::{At, FromNode};
use crate::readers::matrix::{Matrix, Values};
use crate::readers::{PlanError, Result};

/// Collects the matrix, and what a worker must know beside it to give each value its name and type.
pub struct Reader<'a> {
    pub is_grid: bool,
    pub matrix: Matrix,
    pub launch: Launch,
    pub notes: &'a mut Vec<String>,
}

impl Reader<'_> {
    /// A nested parameter gets its path, joined by dots, as its key.
    pub fn parameters(&mut self, node: &Node, parents: &[String]) -> Result<()> {
        for field in node.fields()? {
            let path = [parents, std::slice::from_ref(&field.key)].concat();
            let name = path.join(".");
            if !matches!(field.node.value, Value::Map(_)) {
                return Err(no_values(&name, field.line));
            }
            if let Some(nested) = field.node.get("parameters") {
                known_fields(&field.node, &["parameters"], self.notes)?;
                self.parameters(nested, &path)?;
                continue;
            }
            let key = self.free_key(&name);
            let value = self.values(&key, &field.node)?;
            if !parents.is_empty() || key != name {
                self.launch.paths.insert(key.clone(), path);
            }
            self.matrix.keys.insert(
                key,
                At {
                    line: field.line,
                    value,
                },
            );
        }
        Ok(())
    }

    /// A key for the matrix, which allows fewer characters than W&B. The script still gets the file's name.
    fn free_key(&self, name: &str) -> String {
        let allowed = |letter: char| {
            if template::is_key(&format!("_{letter}")) {
                letter
            } else {
                '_'
            }
        };
        let mut key: String = name.chars().map(allowed).collect();
        while !template::is_key(&key) || self.matrix.keys.contains_key(&key) {
            key.insert(0, '_');
        }
        key
    }

    fn values(&mut self, key: &str, node: &Node) -> Result<Values> {
        let (given_as, listed) = match (node.get("value"), node.get("values")) {
            (Some(only), _) => ("value", std::slice::from_ref(only)),
            (_, Some(values)) if values.items().is_empty() => {
                return Err(values.is_not("a list of values"));
            }
            (_, Some(values)) => ("values", values.items()),
            _ if !self.is_grid => return self.distribution(key, node).map(Values::Drawn),
            _ => return self.grid_values(key, node).map(Values::Listed),
        };
        known_fields(
            node,
            &[given_as, "distribution", "probabilities"],
            self.notes,
        )?;
        let mut values = self.texts(key, listed);
        if self.is_grid {
            let mut seen = HashSet::new();
            values.retain(|value| seen.insert(value.clone()));
            if values.len() < listed.len() {
                self.notes.push(format!(
                    "line {}: `{key}` repeats a value, which a grid runs only once",
                    node.line
                ));
            }
        }
        match node.get("probabilities") {
            Some(odds) if !self.is_grid => weighted(key, values, odds, node.line),
            _ => Ok(Values::Listed(values)),
        }
    }

    /// Every value of a distribution, as a grid needs them.
    fn grid_values(&mut self, key: &str, node: &Node) -> Result<Vec<String>> {
        self.distribution(key, node)?.values().ok_or_else(|| {
            let message = format!("a grid cannot list every value of `{key}`");
            PlanError::new(node.line, message, "use `values`, or random")
        })
    }

    /// Each value as a parameter's text. What that text does not say of its type goes into the launch.
    fn texts(&mut self, key: &str, listed: &[Node]) -> Vec<String> {
        for value in listed {
            self.launch.note_type(key, &respelt(value));
        }
        let mut texts = Vec::new();
        for value in listed {
            let scalar = Scalar::of(value);
            let mut text = match value.as_text() {
                Some(as_typed @ ("True" | "TRUE" | "False" | "FALSE" | "~")) => as_typed.to_owned(),
                _ => respelt(value).to_param(),
            };
            // In a list such as `[1, '1']`, the two values need different texts.
            let is_taken = self
                .launch
                .strings
                .contains(&(key.to_owned(), text.clone()));
            match scalar {
                Scalar::NonFinite(_) => {
                    self.launch
                        .non_finite
                        .insert((key.to_owned(), text.clone()));
                }
                Scalar::Null if is_taken => {
                    text = if text == "~" { "null" } else { "~" }.to_owned()
                }
                Scalar::Bool(value) if is_taken && text != value.to_string() => {
                    text = value.to_string()
                }
                Scalar::Bool(_) if is_taken => text = text.to_uppercase(),
                Scalar::Number(_) if is_taken => {
                    text.insert(usize::from(text.starts_with('-')), '0')
                }
                _ => {}
            }
            texts.push(text);
        }
        texts
    }

    fn distribution(&mut self, key: &str, node: &Node) -> Result<Distribution> {
        let name = node
            .get("distribution")
            .and_then(Node::as_text)
            .unwrap_or_default();
        if !matches!(name, "beta" | "q_beta") {
            let known = known_fields(
                node,
                &["distribution", "min", "max", "mu", "sigma", "q"],
                self.notes,
            )?;
            if known.fields()?.is_empty() {
                return Err(no_values(key, node.line));
            }
            return Distribution::from_mapping(&respelt(&known));
        }
        let known = respelt(&known_fields(
            node,
            &["distribution", "a", "b", "q"],
            self.notes,
        )?);
        let number = |name: &str| known.get(name).map_or(Ok(1.0), f64::from_node);
        let step = if name == "q_beta" {
            Some(number("q")?)
        } else {
            None
        };
        Distribution::beta(number("a")?, number("b")?, step).ok_or_else(|| {
            PlanError::new(
                node.line,
                format!("`a`, `b` and `q` of `{key}` must be above 0"),
                "correct them",
            )
        })
    }
}

fn weighted(key: &str, values: Vec<String>, odds: &Node, line: u32) -> Result<Values> {
    let odds = Vec::<f64>::from_node(&respelt(odds))?;
    if odds.len() == values.len()
        && let Ok(odds) = WeightedIndex::new(odds)
    {
        return Ok(Values::Weighted(values, odds));
    }
    let message = format!("the `probabilities` of `{key}` do not fit");
    Err(PlanError::new(line, message, "give one for each value"))
}

fn no_values(name: &str, line: u32) -> PlanError {
    let remedy = "write `value: …`, `values: […]`, or `min` and `max` under it";
    PlanError::new(line, format!("`{name}` does not say what it takes"), remedy)
}
