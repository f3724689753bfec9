//! `muster submit`: submits a command or a plan, and does not wait for it.

use muster_proto::plan::{Command, Params, template};
use muster_proto::text;
use serde_json::json;

use super::{answer, report_change};
use crate::plan_args::PlanArgs;
use crate::show::{self, Table};
use crate::submission::Prepared;
use crate::{Global, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// Check the plan and list its units, but submit nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    plan: PlanArgs,
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let prepared = args.plan.prepare(Vec::new())?;
    if args.dry_run {
        return list(global, &prepared);
    }
    let submitted = prepared.submit(&global.connect()?)?;
    let job = submitted.job;
    let name = show::plain(&prepared.plan.name);
    report_change(
        global,
        &submitted,
        &format!(
            "{job} ({name}): {}\nnext: muster wait {job}",
            prepared.describe()
        ),
    )
}

fn list(global: &Global, prepared: &Prepared) -> Outcome {
    let units = || {
        prepared
            .plan
            .units
            .iter()
            .zip(&prepared.outlines)
            .flat_map(|(block, outline)| {
                (0..outline.count()).map(move |cell| match &outline.cells {
                    Some(cells) => (format!("{}.{cell}", block.id), cells.params(cell), block),
                    None => (block.id.clone(), Params::new(), block),
                })
            })
    };
    let listed: Vec<_> = units()
        .filter(|_| global.json)
        .map(|(id, params, it)| json!({"id": id, "type": it.spec.kind, "params": params, "needs": it.needs, "each": it.each, "run": it.spec.run}))
        .collect();
    answer(
        global,
        &json!({"job": null, "units": listed.len(), "list": listed}),
        || {
            let mut table =
                Table::new(["unit", "type", "asks for", "needs", "parameters", "command"]);
            for (id, params, block) in units() {
                let command = match &block.spec.run {
                    Command::Shell(script) => script.trim().to_owned(),
                    Command::Exec(words) if block.spec.wandb.is_some() => words.join(" "),
                    Command::Exec(words) => words
                        .iter()
                        .map(|word| text::shell_word(&template::fill(word, &params, str::to_owned)))
                        .collect::<Vec<_>>()
                        .join(" "),
                };
                let needs = text::some_of(block.each.iter().chain(&block.needs), 4);
                table.row([
                    id,
                    block.spec.kind.clone(),
                    block.spec.ask.to_string(),
                    needs,
                    show::pairs(&params),
                    command,
                ]);
            }
            table.print()?;
            Ok(say!("\n{}; nothing was submitted", prepared.describe())?)
        },
    )
}
