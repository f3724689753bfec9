//! Tests of the stored formats, of the readers that make them, and of the public paths to both.
#![allow(clippy::unwrap_used)]

mod bad_plans;
mod layers;
mod ledger;
mod parsers;
mod plans;
mod released_paths;
mod roles;
mod searches;
mod secrets;
mod sweeps;
mod templates;
mod wire;

use muster_proto::files::to_json;
use muster_proto::plan::{self, LoadedPlan, Options, Plan, PlanError, document};

fn load_with(text: impl AsRef<[u8]>, options: Options) -> Result<Plan, PlanError> {
    let options = Options {
        default_name: "test".to_owned(),
        ..options
    };
    let root = document::parse(text.as_ref(), false)?;
    let loaded = plan::resolve(&root, &options);
    assert_packs_the_same(loaded.as_ref().ok(), plan::resolve_packed(root, &options));
    Ok(loaded?.plan)
}

/// Every plan of these tests is also read packed, and must then have the same bytes and notes, or be refused too.
fn assert_packs_the_same(whole: Option<&LoadedPlan>, packed: Option<LoadedPlan>) {
    let summary = |it: &LoadedPlan| (to_json(&it.plan), it.warnings.clone(), it.outlines.clone());
    assert_eq!(whole.map(summary), packed.as_ref().map(summary));
    if let Some(whole) = whole {
        let bytes = to_json(&whole.plan);
        assert_eq!(to_json(&Plan::decode_packed(&bytes).unwrap()), bytes);
    }
}

fn load(text: impl AsRef<[u8]>) -> Result<Plan, PlanError> {
    load_with(text, Options::default())
}

/// The cells of a plan's first entry, each as `a=1 b=2`.
fn cells(plan: &Plan) -> Vec<String> {
    let cells = plan.units[0].cells.as_ref().unwrap();
    let shown = |cell| {
        cells
            .params(cell)
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    (0..cells.count()).map(shown).collect()
}

fn matrix(yaml: &str) -> Vec<String> {
    cells(&load(format!("units: [{{id: t, run: x, matrix: {yaml}}}]")).unwrap())
}

/// A file in `golden/`. What users have stored looks like these, so they never change.
fn golden(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/tests/formats/golden/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}
