//! Builds a cell's arguments and its `wandb.config` as `wandb agent` would. It expands the command's macros, and
//! gives each value its Python type.

use indexmap::IndexMap;

use crate::formats::plan::{Launch, Params};
use crate::readers::document::{self, Node, Value};

pub(super) const MACROS: &[&str] = &[
    "env",
    "interpreter",
    "args",
    "args_no_hyphens",
    "args_no_equals",
    "args_no_boolean_flags",
    "args_json",
    "args_json_file",
    "args_append_hydra",
    "args_override_hydra",
];

/// A value as Python will see it.
enum Typed {
    None,
    Bool(bool),
    /// As typed, and as JSON.
    Number(String, String),
    /// `inf`, `-inf` or `nan`.
    NonFinite(String),
    Text(String),
    List(Vec<Typed>),
    Map(IndexMap<String, Typed>),
}

/// Which of Python's parsers reads the JSON. They spell infinity differently.
#[derive(Clone, Copy)]
enum Reader {
    Json,
    Yaml,
}

pub(super) fn macro_name(word: &str) -> Option<&str> {
    word.strip_prefix("${")?
        .strip_suffix('}')
        .filter(|name| !name.starts_with("envvar:"))
}

impl Launch {
    pub(super) fn note_type(&mut self, key: &str, value: &Node) {
        if let Value::Text { text, quoted: true } = &value.value
            && !matches!(Typed::guess(text), Typed::Text(_))
        {
            self.strings.insert((key.to_owned(), text.clone()));
        }
    }

    fn config(&self, params: &Params) -> IndexMap<String, Typed> {
        let mut config = IndexMap::new();
        for (key, text) in params {
            let pair = (key.clone(), text.clone());
            let value = if self.strings.contains(&pair) {
                Typed::Text(text.clone())
            } else if self.non_finite.contains(&pair) {
                Typed::NonFinite(text.clone())
            } else {
                Typed::guess(text)
            };
            insert(
                &mut config,
                self.paths
                    .get(key)
                    .map_or(std::slice::from_ref(key), |path| path),
                value,
            );
        }
        config
    }

    /// The parameters as one JSON object.
    pub fn json(&self, params: &Params) -> String {
        Typed::Map(self.config(params)).json(Reader::Json)
    }

    /// The content of the file that `WANDB_SWEEP_PARAM_PATH` names.
    pub fn config_file(&self, params: &Params) -> String {
        let wrap = |(key, value)| {
            (
                key,
                Typed::Map(IndexMap::from([("value".to_owned(), value)])),
            )
        };
        Typed::Map(self.config(params).into_iter().map(wrap).collect()).json(Reader::Yaml)
    }

    /// `words` with their macros expanded. `variable` reads the unit's environment.
    pub fn argv(
        &self,
        words: &[String],
        params: &Params,
        interpreter: &str,
        json_file: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Vec<String> {
        let config = self.config(params);
        let flag =
            |prefix: &str, key: &str, value: &Typed| format!("{prefix}{key}={}", value.str());
        let flags = |prefix| {
            config
                .iter()
                .map(|(key, value)| flag(prefix, key, value))
                .collect()
        };
        let switch = |(key, value): (&String, &Typed)| match value {
            Typed::Bool(on) => on.then(|| format!("--{key}")),
            _ => Some(flag("--", key, value)),
        };
        let expand = |word: &String| match macro_name(word) {
            Some("env") => vec!["/usr/bin/env".to_owned()],
            Some("interpreter") => vec![interpreter.to_owned()],
            Some("args") => flags("--"),
            Some("args_no_hyphens") => flags(""),
            Some("args_append_hydra") => flags("+"),
            Some("args_override_hydra") => flags("++"),
            Some("args_no_equals") => config
                .iter()
                .flat_map(|(key, value)| [format!("--{key}"), value.str()])
                .collect(),
            Some("args_no_boolean_flags") => config.iter().filter_map(switch).collect(),
            Some("args_json") => vec![self.json(params)],
            Some("args_json_file") => vec![json_file.to_owned()],
            _ => vec![fill_variables(word, &variable)],
        };
        words.iter().flat_map(expand).collect()
    }
}

/// Replaces each `${envvar:NAME}`. As under the agent, a variable that is not set leaves its name.
fn fill_variables(word: &str, variable: impl Fn(&str) -> Option<String>) -> String {
    let mut parts = word.split("${envvar:");
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = part.split_once('}').unwrap_or((part, ""));
        filled += &(variable(name).unwrap_or_else(|| name.to_owned()) + rest);
    }
    filled
}

fn insert(map: &mut IndexMap<String, Typed>, path: &[String], value: Typed) {
    match path {
        [] => {}
        [key] => {
            map.insert(key.clone(), value);
        }
        [key, rest @ ..] => {
            if let Typed::Map(inner) = map
                .entry(key.clone())
                .or_insert_with(|| Typed::Map(IndexMap::new()))
            {
                insert(inner, rest, value);
            }
        }
    }
}

impl Typed {
    fn guess(text: &str) -> Typed {
        let nested = text
            .starts_with(['[', '{'])
            .then(|| document::parse(text.as_bytes(), true).ok())
            .flatten();
        Typed::of(&nested.unwrap_or_else(|| Node::text(text)))
    }

    fn of(node: &Node) -> Typed {
        match &node.value {
            Value::List(items) => Typed::List(items.iter().map(Typed::of).collect()),
            Value::Map(fields) => Typed::Map(
                fields
                    .iter()
                    .map(|it| (it.key.clone(), Typed::of(&it.node)))
                    .collect(),
            ),
            Value::Text { text, quoted } => {
                match (&text[..], text.parse::<i128>(), text.parse::<f64>()) {
                    _ if *quoted => Typed::Text(text.clone()),
                    ("null" | "~", ..) => Typed::None,
                    ("true" | "True" | "TRUE", ..) => Typed::Bool(true),
                    ("false" | "False" | "FALSE", ..) => Typed::Bool(false),
                    (_, Ok(whole), _) => Typed::Number(text.clone(), whole.to_string()),
                    // PyYAML reads a float only if it has a point and a signed exponent.
                    (_, _, Ok(real)) if real.is_finite() => Typed::Number(
                        text.clone(),
                        format!("{real:.17e}").replace('e', "e+").replace("+-", "-"),
                    ),
                    _ => Typed::Text(text.clone()),
                }
            }
        }
    }

    fn json(&self, reader: Reader) -> String {
        let quote = |text: &str| serde_json::Value::from(text).to_string();
        match self {
            Typed::None => "null".to_owned(),
            Typed::Bool(value) => value.to_string(),
            Typed::Number(_, json) => json.clone(),
            Typed::NonFinite(text) => match reader {
                Reader::Json => text.replace("inf", "Infinity").replace("nan", "NaN"),
                Reader::Yaml => text.replace("inf", ".inf").replace("nan", ".nan"),
            },
            Typed::Text(text) => quote(text),
            Typed::List(items) => format!("[{}]", joined(items.iter().map(|it| it.json(reader)))),
            Typed::Map(map) => {
                format!(
                    "{{{}}}",
                    joined(
                        map.iter()
                            .map(|(key, it)| quote(key) + ": " + &it.json(reader))
                    )
                )
            }
        }
    }

    /// Python's `str`, but with numbers as they were typed.
    fn str(&self) -> String {
        let quote = |text: &str| format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"));
        let repr = |value: &Typed| {
            if let Typed::Text(text) = value {
                quote(text)
            } else {
                value.str()
            }
        };
        match self {
            Typed::None => "None".to_owned(),
            Typed::Bool(value) => if *value { "True" } else { "False" }.to_owned(),
            Typed::Number(text, _) | Typed::NonFinite(text) | Typed::Text(text) => text.clone(),
            Typed::List(items) => format!("[{}]", joined(items.iter().map(repr))),
            Typed::Map(map) => {
                format!(
                    "{{{}}}",
                    joined(map.iter().map(|(key, it)| quote(key) + ": " + &repr(it)))
                )
            }
        }
    }
}

fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}
