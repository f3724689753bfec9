//! Reads the new settings that `retry --set` gives on the command line.

use super::document::{self, Node};
use super::fields::FromNode;
use super::plan_file::UnitFields;
use super::{PlanError, Result};
use crate::formats::plan::Patch;

/// Reads the `FIELD=VALUE` pairs of `retry --set`.
pub fn parse_patch(pairs: &[String]) -> Result<Patch> {
    const SETTABLE: &[&str] = &[
        "type",
        "run",
        "image",
        "cpus",
        "memory",
        "gpus",
        "vram",
        "requires",
        "data",
        "timeout",
        "retries",
        "priority",
        "preemptible",
        "outputs",
        "secrets",
        "capture",
        "summary",
        "checkpoint",
        "strict",
        "grace",
        "gpu_ids",
    ];
    let mut fields = Vec::new();
    let mut env = Vec::new();
    for pair in pairs {
        let no_value = || {
            PlanError::new(
                0,
                format!("`{pair}` is not FIELD=VALUE"),
                "write it as in timeout=2h",
            )
        };
        let (key, value) = pair.split_once('=').ok_or_else(no_value)?;
        let is_nested = value.starts_with(['[', '{']) && key != "run";
        match key.strip_prefix("env.") {
            Some(name) => env.push((name, Node::literal(value))),
            None if !SETTABLE.contains(&key) => {
                let remedy =
                    crate::util::text::suggest(key, SETTABLE.iter().copied().chain(["env.NAME"]));
                return Err(PlanError::new(0, format!("`{key}` cannot be set"), remedy));
            }
            None if is_nested => fields.push((key, document::parse(value.as_bytes(), false)?)),
            None => fields.push((key, Node::literal(value))),
        }
    }
    fields.push(("env", Node::map(env)));
    Ok(UnitFields::from_node(&Node::map(fields))?.take_patch())
}
