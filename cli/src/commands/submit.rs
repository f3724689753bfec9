//! `muster submit`: submits a command or a plan, and does not wait for it.

use std::process::ExitCode;

use muster_proto::plan::{Block, Command, Params, template};
use muster_proto::text;
use serde_json::json;

use super::report_change;
use crate::plan_args::PlanArgs;
use crate::show::{self, Table};
use crate::submission::PreparedPlan;
use crate::{CommandResult, Global};

#[derive(clap::Args)]
pub struct Args {
    /// Check the plan and list its units, but submit nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    plan: PlanArgs,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let prepared = args.plan.prepare(global, None)?;
    if args.dry_run {
        return list_units(global, &prepared);
    }
    let submitted = prepared.submit(&global.connect()?)?;
    let job = submitted.job;
    let name = show::plain(&prepared.plan.name);
    let units = prepared.describe();
    let report = format!("{job} ({name}): {units}\nnext: muster wait {job}");
    // The process is about to end, and freeing a large plan piece by piece would only delay that.
    std::mem::forget((prepared.plan, prepared.outlines));
    report_change(global, &submitted, &report)
}

/// One of the units that a plan would make.
struct PlannedUnit<'a> {
    id: String,
    params: Params,
    block: &'a Block,
}

fn planned_units(prepared: &PreparedPlan) -> impl Iterator<Item = PlannedUnit<'_>> {
    let blocks = prepared.plan.units.iter().zip(&prepared.outlines);
    blocks.flat_map(|(block, outline)| {
        (0..outline.count()).map(move |cell| match &outline.cells {
            Some(cells) => PlannedUnit {
                id: format!("{}.{cell}", block.id),
                params: cells.params(cell),
                block,
            },
            None => PlannedUnit {
                id: block.id.clone(),
                params: Params::new(),
                block,
            },
        })
    })
}

fn list_units(global: &Global, prepared: &PreparedPlan) -> CommandResult {
    if global.json {
        let mut list = Vec::new();
        for PlannedUnit { id, params, block } in planned_units(prepared) {
            list.push(json!({"id": id, "type": block.spec.kind, "params": params, "needs": block.needs, "each": block.each, "run": block.command()}));
        }
        show::json(&json!({"job": null, "units": list.len(), "list": list}))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut table = Table::new(["unit", "type", "asks for", "needs", "parameters", "command"]);
    for PlannedUnit { id, params, block } in planned_units(prepared) {
        let is_undrawn = prepared.plan.search.is_some() && params.is_empty();
        table.row([
            id,
            block.spec.kind.clone(),
            block.spec.ask.to_string(),
            text::some_of(block.each.iter().chain(&block.needs), 4),
            show::pairs(&params),
            describe_command(block, &params, is_undrawn),
        ]);
    }
    table.print()?;
    show::notes(
        prepared
            .plan
            .search
            .as_deref()
            .and_then(show::search::note_on_dry_run),
    );
    outln!("\n{}; nothing was submitted", prepared.describe())?;
    Ok(ExitCode::SUCCESS)
}

fn describe_command(block: &Block, params: &Params, is_undrawn: bool) -> String {
    match block.command() {
        Command::Shell(script) => script.trim().to_owned(),
        Command::Exec(words) if block.spec.wandb.is_some() => words.join(" "),
        Command::Exec(words) if is_undrawn => show::command_line(words.iter().cloned()),
        Command::Exec(words) => show::command_line(
            words
                .iter()
                .map(|word| template::fill(word, params, str::to_owned)),
        ),
    }
}
