//! `muster reproduce`: runs a unit again with the same code, parameters and inputs, and compares the results.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_client::Client;
use muster_proto::api::{Recipe, StoredReceipt};
use muster_proto::plan::{Block, Cells, Plan, Spec};
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::{Code, JobId, Refusal, series};
use serde::Serialize;
use serde_json::json;

use super::{Unit, print_result};
use crate::show::{self, Table};
use crate::submission::{self, UploadedCode};
use crate::{CommandResult, Global};

/// Of a longer comparison, only the differences are printed.
const ROWS_SHOWN: usize = 40;

/// What an attempt's receipt reports, by names such as `metric loss` and `file model.pt`.
type Facts = BTreeMap<String, String>;

/// One fact as the two attempts report it.
#[derive(Serialize)]
struct Compared {
    what: String,
    first: Option<String>,
    again: Option<String>,
    same: bool,
}

/// Exits with 1 if the ending, a metric, a file or a data set differs. Logs and times are not compared.
pub fn run(global: &Global, args: &Unit) -> CommandResult {
    let client = global.connect()?;
    super::job_names::note_if_shared(&client, &args.job);
    let recipe: Recipe = client.get(&args.route("recipe"), &[])?;
    let original = format!("{}/{}", recipe.job, recipe.unit);
    let first = receipt_of(&client, recipe.job, &recipe.unit)?;
    if !matches!(
        first.outcome,
        Outcome::Succeeded | Outcome::Failed | Outcome::OutOfVram
    ) {
        let message = format!(
            "{original} did not run to its end ({}), so there is nothing to compare",
            first.ending()
        );
        let remedy = "`muster checkout` lays it out, to be run by hand";
        return Err(Refusal::wrong_state(message, remedy).into());
    }
    let (job, again) = run_again(&client, &recipe, &first, &original)?;
    let compared = compare(&client, &first, &again)?;
    let differences = compared.iter().filter(|fact| !fact.same).count();
    let summary =
        json!({"original": original, "job": job, "same": differences == 0, "compared": compared});
    print_result(global, &summary, || {
        print_table(&compared, &original, job)?;
        let result = if differences == 0 {
            "reproduced"
        } else {
            "not reproduced"
        };
        Ok(outln!(
            "\n{result} on {}: {differences} of {} differ",
            again.worker,
            compared.len()
        )?)
    })?;
    Ok(crate::exit_code(differences == 0))
}

fn receipt_of(client: &Client, job: JobId, unit: &str) -> Result<Receipt, Refusal> {
    let stored: StoredReceipt = client.get(&format!("/jobs/{job}/units/{unit}/receipt"), &[])?;
    Ok(stored.receipt)
}

/// Runs the unit in a new job, and returns that job with the new receipt.
fn run_again(
    client: &Client,
    recipe: &Recipe,
    first: &Receipt,
    original: &str,
) -> anyhow::Result<(JobId, Receipt)> {
    let plan = plan_of(recipe);
    let code = UploadedCode {
        snapshot: first.snapshot,
        folder: recipe.folder.clone(),
        git: first.git.clone(),
    };
    let job = submission::post(client, "/jobs", &plan, code)?.job;
    show::progress::detach_on_interrupt(job)?;
    errln!("{job}: running {original} again");
    if first.resumed_from.is_some() {
        show::note("the first attempt resumed from a checkpoint; this one starts afresh");
    }
    show::progress::wait_for_rest(client, job, None, &[])?;
    let unit = &plan.units[0].id;
    let again = receipt_of(client, job, unit)?;
    if again.command.is_empty() && !first.command.is_empty() {
        let message = format!("{original} could not be started again: {}", again.ending());
        let remedy = format!("`muster why {job} {unit}` says more");
        return Err(Refusal::new(Code::EvidenceMissing, message, remedy).into());
    }
    Ok((job, again))
}

fn compare(client: &Client, first: &Receipt, again: &Receipt) -> anyhow::Result<Vec<Compared>> {
    let before = facts(client, first)?;
    let mut after = facts(client, again)?;
    // An older worker listened to no tracker, so its receipt lacks those metrics.
    if first.captured.is_empty() {
        for name in &again.captured {
            let what = format!("metric {name}");
            if !before.contains_key(&what) {
                after.remove(&what);
            }
        }
    }
    let only_after = after.keys().filter(|what| !before.contains_key(*what));
    let compared = before.keys().chain(only_after).map(|what| Compared {
        what: what.clone(),
        first: before.get(what).cloned(),
        again: after.get(what).cloned(),
        same: before.get(what) == after.get(what),
    });
    Ok(compared.collect())
}

fn print_table(compared: &[Compared], original: &str, job: JobId) -> std::io::Result<()> {
    let shown = |value: &Option<String>| match value {
        Some(value) => format!("{value:.24}"),
        None => "absent".to_owned(),
    };
    let mut table = Table::new(["", original, &job.to_string(), ""]);
    for fact in compared {
        if !fact.same || compared.len() <= ROWS_SHOWN {
            let result = if fact.same { "same" } else { "DIFFERS" };
            table.row([
                fact.what.clone(),
                shown(&fact.first),
                shown(&fact.again),
                result.to_owned(),
            ]);
        }
    }
    table.print()
}

/// Returns a plan of one unit with the same command and parameters, and its inputs pinned by hash.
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

fn facts(client: &Client, receipt: &Receipt) -> anyhow::Result<Facts> {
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
    if let Some(image) = &receipt.image {
        facts.insert("image".to_owned(), image.digest.clone());
    }
    let files = receipt.files.tree(|hash| client.tree(hash))?.files;
    facts.extend(
        files
            .iter()
            .map(|file| (format!("file {}", file.path), file.sha256.to_string())),
    );
    Ok(facts)
}
