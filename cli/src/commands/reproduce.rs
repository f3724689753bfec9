//! `muster reproduce`: runs a unit again from the same bytes, and compares the results.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_client::Client;
use muster_proto::api::{Recipe, StoredReceipt};
use muster_proto::plan::{Block, Cells, Plan, Spec};
use muster_proto::receipt::{Outcome as Ending, Receipt};
use muster_proto::{Code, Refusal, series};
use serde::Serialize;
use serde_json::json;

use super::{Unit, answer};
use crate::show::{self, Table, job};
use crate::{Global, Outcome, Verdict};

/// One thing that both attempts report.
#[derive(Serialize)]
struct Compared {
    what: String,
    first: Option<String>,
    again: Option<String>,
    same: bool,
}

/// Exits with 1 if the ending, a metric, a file or a data set differs. Logs and times are not compared.
pub fn run(global: &Global, args: &Unit) -> Outcome {
    let client = global.connect()?;
    let recipe: Recipe = client.get(&args.route("recipe"), &[])?;
    let original = format!("{}/{}", recipe.job, recipe.unit);
    let first: StoredReceipt = client.get(
        &format!("/jobs/{}/units/{}/receipt", recipe.job, recipe.unit),
        &[],
    )?;
    if !matches!(
        first.receipt.outcome,
        Ending::Succeeded | Ending::Failed | Ending::OutOfVram
    ) {
        let message = format!(
            "{original} did not run to its end ({}), so there is nothing to compare",
            first.receipt.ending()
        );
        return Err(Refusal::wrong_state(
            message,
            "`muster checkout` lays it out, to be run by hand",
        )
        .into());
    }
    let plan = plan_of(&recipe);
    let submitted = crate::submission::post(
        &client,
        "/jobs",
        &plan,
        first.receipt.snapshot,
        recipe.folder.clone(),
        first.receipt.git.clone(),
    )?;
    super::run::detach_on_interrupt(submitted.job)?;
    tell!("{}: running {original} again", submitted.job);
    show::notes(
        first.receipt.resumed_from.map(|_| {
            "the first attempt resumed from a checkpoint; this one starts afresh".to_owned()
        }),
    );
    let status = job::await_rest(&client, submitted.job, None, &[])?;
    let again: StoredReceipt = client.get(
        &format!("/jobs/{}/units/{}/receipt", status.job, plan.units[0].id),
        &[],
    )?;

    if again.receipt.command.is_empty() && !first.receipt.command.is_empty() {
        let message = format!(
            "{original} could not be started again: {}",
            again.receipt.ending()
        );
        let remedy = format!("`muster why {} {}` says more", status.job, plan.units[0].id);
        return Err(Refusal::new(Code::EvidenceMissing, message, remedy).into());
    }
    let before = facts(&client, &first.receipt)?;
    let mut after = facts(&client, &again.receipt)?;
    // An older worker listened to no tracker, so its receipt lacks those metrics.
    if first.receipt.captured.is_empty() {
        let new_names = again
            .receipt
            .captured
            .iter()
            .map(|name| format!("metric {name}"));
        new_names
            .filter(|what| !before.contains_key(what))
            .for_each(|what| _ = after.remove(&what));
    }
    let compare = |what: &String| {
        let first = before.get(what).cloned();
        let again = after.get(what).cloned();
        Compared {
            what: what.clone(),
            same: first == again,
            first,
            again,
        }
    };
    let compared: Vec<Compared> = before
        .keys()
        .chain(after.keys().filter(|what| !before.contains_key(*what)))
        .map(compare)
        .collect();
    let differences = compared.iter().filter(|it| !it.same).count();
    answer(
        global,
        &json!({"original": original, "job": status.job, "same": differences == 0, "compared": compared}),
        || {
            let mut table = Table::new(["", &original, &status.job.to_string(), ""]);
            for it in compared
                .iter()
                .filter(|it| !it.same || compared.len() <= 40)
            {
                let shown = |value: &Option<String>| {
                    value
                        .as_ref()
                        .map_or("absent".to_owned(), |value| format!("{value:.24}"))
                };
                table.row([
                    it.what.clone(),
                    shown(&it.first),
                    shown(&it.again),
                    if it.same { "same" } else { "DIFFERS" }.to_owned(),
                ]);
            }
            table.print()?;
            match differences {
                0 => say!(
                    "\nreproduced on {}: 0 of {} differ",
                    again.receipt.worker,
                    compared.len()
                )?,
                _ => say!(
                    "\nnot reproduced on {}: {differences} of {} differ",
                    again.receipt.worker,
                    compared.len()
                )?,
            }
            Ok(())
        },
    )?;
    Ok(if differences == 0 {
        Verdict::Good
    } else {
        Verdict::Bad
    })
}

/// One unit with the same command and parameters, and its inputs pinned by hash.
fn plan_of(recipe: &Recipe) -> Plan {
    let spec = Spec {
        reuse: false,
        stop_early: None,
        retries: 0,
        ..Spec::clone(&recipe.spec)
    };
    let id = recipe.unit.split('.').next().unwrap_or_default().to_owned();
    let cells = (id != recipe.unit).then(|| Arc::new(Cells::only(&recipe.params, &recipe.absent)));
    let block = Block {
        cells,
        inputs: recipe.inputs,
        ..Block::new(id, Arc::new(spec))
    };
    Plan {
        setup: recipe.setup.clone(),
        ..Plan::new(
            format!("reproduce {}/{}", recipe.job, recipe.unit),
            vec![block],
        )
    }
}

fn facts(client: &Client, receipt: &Receipt) -> anyhow::Result<BTreeMap<String, String>> {
    let mut facts = BTreeMap::from([("ending".to_owned(), receipt.ending())]);
    let is_frameworks_timing =
        |name: &String| series::is_timing(name) && receipt.captured.contains(name);
    let metrics = receipt
        .metrics
        .iter()
        .filter(|(name, _)| !is_frameworks_timing(name));
    facts.extend(metrics.map(|(name, value)| (format!("metric {name}"), value.to_string())));
    facts.extend(
        receipt
            .data
            .iter()
            .map(|(name, hash)| (format!("data {name}"), hash.to_string())),
    );
    let files = receipt.files.tree(|hash| client.tree(hash))?.files;
    facts.extend(
        files
            .iter()
            .map(|file| (format!("file {}", file.path), file.sha256.to_string())),
    );
    Ok(facts)
}
