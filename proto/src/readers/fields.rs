//! Reads typed values from a document. Each type also describes itself for the JSON Schema.

use std::borrow::Cow;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::document::{Field, Node, Value};
use super::needs::parse_need;
use super::{PlanError, Result};
use crate::formats::attention::Action;
use crate::formats::campaign::MinGain;
use crate::formats::ids::parse_name;
use crate::formats::limits;
use crate::formats::plan::{Aggregate, Command, Goal, GpuIds, Vram, When};
use crate::util::text;

/// A type that can be read from a document.
pub trait FromNode: Sized {
    /// Reads the value, or says what is wrong with the node.
    fn from_node(node: &Node) -> Result<Self>;
    /// The JSON Schema of what `from_node` accepts.
    fn schema(generator: &mut SchemaGenerator) -> Schema;
}

/// A value, and the line on which it stands.
#[derive(Clone, Debug)]
pub struct At<T> {
    /// The line on which it stands.
    pub line: u32,
    /// The value that was read.
    pub value: T,
}

impl<T: FromNode> At<T> {
    /// Reads a field. One that is left empty counts as absent.
    pub fn read(field: &Field) -> Result<Option<Self>> {
        if field.node.is_null() {
            return Ok(None);
        }
        let named = |mut error: PlanError| {
            if !error.message.starts_with("in `") && field.key != "units" {
                error.message = format!("in `{}`: {}", field.key, error.message);
            }
            error
        };
        Ok(Some(At {
            line: field.line,
            value: T::from_node(&field.node).map_err(named)?,
        }))
    }
}

impl<T: FromNode> JsonSchema for At<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<T>().into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::schema(generator)
    }
}

/// The value of a field, if it was given.
pub fn given<T>(field: Option<At<T>>) -> Option<T> {
    field.map(|at| at.value)
}

/// The value of a field that `owner`, on `line`, must have.
pub fn required<T>(field: Option<At<T>>, line: u32, owner: &str, key: &str) -> Result<T> {
    given(field).ok_or_else(|| {
        PlanError::new(
            line,
            format!("{owner} has no `{key}`"),
            format!("add `{key}: …`"),
        )
    })
}

/// Refuses a field that is none of `known`, unless its key is one such as `$schema` or `x-common`.
/// Those are for editors and for YAML anchors.
pub fn unknown_field(field: &Field, known: &[&str]) -> Result<()> {
    if field.key == "$schema" || field.key.starts_with("x-") {
        return Ok(());
    }
    let remedy = match &field.key[..] {
        "include" | "exclude" | "zip" | "sample" if known.contains(&"matrix") => {
            "indent it under `matrix`".to_owned()
        }
        key if key.starts_with(char::is_whitespace) => {
            "indent with plain spaces, not no-break spaces".to_owned()
        }
        key => text::suggest(key, known.iter().map(|name| name.trim_start_matches("r#"))),
    };
    Err(PlanError::new(
        field.line,
        format!("unknown field `{}`", field.key),
        remedy,
    ))
}

/// Defines a mapping with fixed keys, each of them optional. The comments become the schema's
/// descriptions, and the list after the name its required keys.
macro_rules! fields {
    ($(#[$doc:meta])* $name:ident [$($required:literal),*] { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, schemars::JsonSchema)]
        #[schemars(deny_unknown_fields)]
        #[schemars(extend("required" = [$($required),*], "patternProperties" = {"^(x-|\\$schema$)": true}))]
        pub struct $name {
            /// The line on which the mapping stands.
            #[schemars(skip)]
            #[allow(dead_code, reason = "only mappings with required keys need it")]
            pub line: u32,
            $($(#[$field_doc])* pub $field: Option<$crate::readers::fields::At<$type>>,)*
        }

        impl $crate::readers::fields::FromNode for $name {
            fn from_node(node: &$crate::readers::document::Node) -> $crate::readers::Result<Self> {
                let mut read = Self { line: node.line, ..Self::default() };
                for field in node.fields()? {
                    match &field.key[..] {
                        $(key if key == stringify!($field).strip_prefix("r#").unwrap_or(stringify!($field)) => {
                            read.$field = $crate::readers::fields::At::read(field)?;
                        })*
                        _ => $crate::readers::fields::unknown_field(field, &[$(stringify!($field)),*])?,
                    }
                }
                Ok(read)
            }

            fn schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                generator.subschema_for::<Self>()
            }
        }
    };
}
pub(super) use fields;

/// Reads a type from one piece of text, with a parser whose errors are `cause: remedy`.
macro_rules! scalar {
    ($type:ty, $what:literal, $schema:tt, $parse:expr) => {
        impl FromNode for $type {
            fn from_node(node: &Node) -> Result<Self> {
                let parse: fn(&str) -> Result<Self, String> = $parse;
                parse(node.as_text().ok_or_else(|| node.is_not($what))?)
                    .map_err(|why| PlanError::split(node.line, &why))
            }

            fn schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

/// A name that has passed [`crate::formats::ids::is_name`].
#[derive(Clone, Debug)]
pub struct Name(pub String);
/// A unit or a matrix that is needed, of the same job or of another.
#[derive(Clone, Debug)]
pub struct Need(pub String);
/// A duration, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Millis(pub u64);
/// A size, in MiB.
#[derive(Clone, Copy, Debug)]
pub struct Mib(pub u64);
/// A whole number above 0.
#[derive(Clone, Copy, Debug)]
pub struct Positive(pub u32);

/// The number of a unit's nodes.
#[derive(Clone, Copy, Debug)]
pub struct NodeCount(pub u32);

fn whole<T: TryFrom<i128>>(text: &str, least: i128, most: i128) -> Result<T, String> {
    // A program that writes a plan may write 2 as 2.0.
    let number = text
        .strip_suffix(".0")
        .unwrap_or(text)
        .parse()
        .ok()
        .filter(|number| (least..=most).contains(number));
    number
        .and_then(|number: i128| number.try_into().ok())
        .ok_or_else(|| {
            format!("`{text}` is not allowed here: use a whole number from {least} to {most}")
        })
}

fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
    let found = choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(text));
    found
        .map(|(_, value)| *value)
        .ok_or_else(|| format!("`{text}` is not allowed here: use {}", names.join(" or ")))
}

scalar!(String, "text", {"type": ["string", "number", "boolean"]}, |text| match text.contains('\0') {
    true => Err("a program cannot be given a NUL character: remove it".to_owned()),
    false => Ok(text.to_owned()),
});
scalar!(Name, "a name", {"type": ["string", "integer"], "pattern": "^[A-Za-z0-9_-]+$"}, |text| parse_name(text).map(Name));
scalar!(Need, "a name", {"type": ["string", "integer"], "pattern": "^([A-Za-z0-9_-]+|.+/[A-Za-z0-9_-]+([.][0-9]+)?)$"}, |text| parse_need(text).map(Need));
scalar!(Millis, "a duration", {"type": "string", "examples": ["90s", "2h"]}, |text| match text::parse_duration(text)? {
    0 => Err("no time at all is too short: give a longer duration, or leave it out".to_owned()),
    millis => Ok(Millis(millis)),
});
scalar!(Mib, "a size", {"type": "string", "examples": ["8GiB"]}, |text| text::parse_mib(text).map(Mib));
scalar!(Positive, "a number", {"type": "integer", "minimum": 1}, |text| whole(text, 1, 1 << 30).map(Positive));
scalar!(NodeCount, "a number", {"type": "integer", "minimum": 1, "maximum": limits::NODES}, |text| whole(text, 1, limits::NODES.into()).map(NodeCount));
scalar!(u16, "a number", {"type": "integer", "minimum": 0, "maximum": 1000}, |text| whole(text, 0, 1000));
scalar!(i32, "a number", {"type": "integer"}, |text| whole(text, -1_000_000, 1_000_000));
scalar!(u64, "a number", {"type": "integer", "minimum": 0}, |text| whole(text, 0, u64::MAX.into()));
scalar!(f64, "a number", {"type": ["number", "string"]}, |text| {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| format!("`{text}` is not a number: write one such as 0.1 or 1e-4"))
});
scalar!(MinGain, "a number or a percentage", {"type": ["number", "string"], "examples": [0.01, "2%"]}, |text| text.parse());
scalar!(bool, "true or false", {"type": "boolean"}, |text| choose(text, &[("true", true), ("false", false)]));
scalar!(When, "done or finished", {"enum": ["done", "finished"]}, |text| {
    choose(text, &[("done", When::Done), ("finished", When::Finished)])
});
scalar!(Action, "continue or abort", {"enum": ["continue", "abort"]}, |text| {
    choose(text, &[("continue", Action::Continue), ("abort", Action::Abort)])
});
scalar!(GpuIds, "uuid or index", {"enum": ["uuid", "index"]}, |text| {
    choose(text, &[("uuid", GpuIds::Uuid), ("index", GpuIds::Index)])
});
scalar!(Aggregate, "last, min, max or mean", {"enum": ["last", "min", "max", "mean"]}, |text| {
    use Aggregate::{Last, Max, Mean, Min};
    choose(text, &[("last", Last), ("min", Min), ("max", Max), ("mean", Mean)])
});
scalar!(Goal, "minimize or maximize", {"enum": ["minimize", "maximize", "min", "max"]}, |text| {
    use Goal::{Maximize, Minimize};
    choose(text, &[("minimize", Minimize), ("maximize", Maximize), ("min", Minimize), ("max", Maximize)])
});
scalar!(Vram, "a size or auto", {"type": "string", "examples": ["auto", "8GiB", "whole"]}, |text| match text {
    "auto" => Ok(Vram::Auto),
    "whole" => Ok(Vram::Whole),
    size => text::parse_mib(size).map(Vram::Mib).map_err(|why| format!("{why}, or write `auto`")),
});

impl FromNode for Command {
    fn from_node(node: &Node) -> Result<Self> {
        match &node.value {
            Value::List(_) => Vec::from_node(node).map(Command::Exec),
            _ => String::from_node(node).map(Command::Shell),
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<String>::schema(generator)
    }
}

/// A list, or one item with no brackets.
impl<T: FromNode> FromNode for Vec<T> {
    fn from_node(node: &Node) -> Result<Self> {
        let mut items = Vec::with_capacity(node.items().len());
        for item in node.items() {
            items.push(T::from_node(item)?);
        }
        Ok(items)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        let item = T::schema(generator);
        json_schema!({"anyOf": [{"type": "array", "items": item}, item]})
    }
}

impl<T: FromNode> FromNode for IndexMap<String, T> {
    fn from_node(node: &Node) -> Result<Self> {
        node.fields()?
            .iter()
            .map(|field| Ok((field.key.clone(), T::from_node(&field.node)?)))
            .collect()
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "additionalProperties": T::schema(generator)})
    }
}

impl FromNode for Node {
    fn from_node(node: &Node) -> Result<Self> {
        Ok(node.clone())
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({})
    }
}
