//! The routes that list a job's units and receipts, and show one.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use muster_engine::decider::commands::{
    CopyJob, ExplainUnit, FindReceipt, GetImport, GetRecipe, ReceiptLocation, UnitRecipe,
};
use muster_engine::queue::{Job, UnitIndex};
use muster_proto::api::{Recipe, StoredReceipt, UnitExplanation, UnitRow, UnitState};
use muster_proto::files::to_json;
use muster_proto::plan::Outline;
use muster_proto::{Hash, JobId};
use serde::{Deserialize, Serialize};

use super::access::JobPath;
use super::extract::QueryOf;
use super::reply::{Refused, Reply, Shared, ask, streamed};
use crate::drivers;
use crate::pool::Pool;
use crate::storage::error::Result;
use crate::storage::store::Reader;

/// The query that selects some of a job's units.
#[derive(Deserialize)]
pub struct Selection {
    /// A unit or a matrix.
    unit: Option<String>,
    state: Option<UnitState>,
    limit: Option<usize>,
}

/// A JSON array of the selected `steps`, and what `item` makes of each selected unit. It is written from a copy of the job,
/// so that a long one does not hold up the decider.
async fn each_unit<T: Serialize>(
    pool: Arc<Pool>,
    job: JobId,
    Selection { unit, state, limit }: Selection,
    mut steps: Vec<UnitRow>,
    item: impl Fn(&Reader, &Job, UnitIndex) -> Result<Option<T>> + Send + 'static,
) -> Result<Response, Refused> {
    let job = pool.decider.ask(CopyJob(job)).await?;
    steps.retain(|step| unit.as_ref().is_none_or(|unit| *unit == step.id));
    let mut units = job.selection(unit.as_deref()).or_else(|unknown| {
        if steps.is_empty() {
            Err(unknown)
        } else {
            Ok(Vec::new())
        }
    })?;
    steps.retain(|step| state.is_none_or(|state| step.state == state));
    units.retain(|&index| state.is_none_or(|state| job.unit_state(index) == state));
    units.truncate(limit.unwrap_or(usize::MAX));
    Ok(streamed(pool, "application/json", move |pool, out| {
        out.write_all(b"[")?;
        let mut separator = "";
        for step in steps {
            out.write_all(std::mem::replace(&mut separator, ",").as_bytes())?;
            out.write_all(&to_json(&step))?;
        }
        for page in units.chunks(1_000) {
            let items: Vec<_> = pool.store.read(|reader| {
                page.iter()
                    .map(|&index| item(reader, &job, index))
                    .collect()
            })?;
            for item in items.into_iter().flatten() {
                out.write_all(std::mem::replace(&mut separator, ",").as_bytes())?;
                out.write_all(&to_json(&item))?;
            }
        }
        Ok(out.write_all(b"]")?)
    }))
}

/// Lists the selected units, each with the metrics of its receipt.
pub async fn list(
    State(pool): Shared,
    JobPath { job, .. }: JobPath,
    QueryOf(selection): QueryOf<Selection>,
) -> Result<Response, Refused> {
    let steps = drivers::read_job(&pool, job, |job, storage| match &job.driver {
        Some(driver) => driver.manual_steps(job, storage),
        None => Ok(Vec::new()),
    })
    .await?;
    each_unit(pool, job, selection, steps, |reader, job, index| {
        let mut row = job.row(index);
        if let Some(receipt) = row.receipt.map(|seq| reader.receipt(seq)).transpose()? {
            row.metrics = receipt.metrics;
            row.worker = Some(receipt.worker);
            row.nodes = receipt.nodes.into_iter().map(|node| node.worker).collect();
            // The snapshot of a reused receipt can differ only in its plan file, which is not other code.
            if receipt.job == job.id {
                row.snapshot = receipt.snapshot;
            }
            row.duration_ms = Some(receipt.duration_ms);
        }
        Ok(Some(row))
    })
    .await
}

fn read_receipt(reader: &Reader, location: ReceiptLocation) -> Result<StoredReceipt> {
    let (receipt, times) = reader.timed_receipt(location.event)?;
    Ok(StoredReceipt {
        name: location.unit,
        event: location.event,
        dropped: location.is_dropped,
        times,
        receipt,
    })
}

/// The newest receipt of each selected unit that has one.
pub async fn receipts(
    State(pool): Shared,
    JobPath { job, .. }: JobPath,
    QueryOf(selection): QueryOf<Selection>,
) -> Result<Response, Refused> {
    each_unit(pool, job, selection, Vec::new(), |reader, job, index| {
        job.receipt(index, None)
            .map(|event| read_receipt(reader, ReceiptLocation::of(job, index, event)))
            .transpose()
    })
    .await
}

/// The query of one receipt.
#[derive(Deserialize)]
pub struct ReceiptQuery {
    attempt: Option<u32>,
}

/// Answers with a unit's newest receipt, or with that of one attempt.
pub async fn receipt(
    State(pool): Shared,
    JobPath { job, unit }: JobPath,
    QueryOf(ReceiptQuery { attempt }): QueryOf<ReceiptQuery>,
) -> Reply<StoredReceipt> {
    let location = pool.decider.ask(FindReceipt { job, unit, attempt }).await?;
    let read = move |pool: &Pool| pool.store.read(|reader| read_receipt(reader, location));
    Ok(Json(pool.blocking(read).await?))
}

/// Says why a unit is in its state.
pub async fn why(State(pool): Shared, JobPath { job, unit }: JobPath) -> Reply<UnitExplanation> {
    ask(&pool, ExplainUnit { job, unit }).await
}

/// Answers with the outline with which another job's plan imports a unit or a matrix.
pub async fn outline(State(pool): Shared, JobPath { job, unit }: JobPath) -> Reply<Outline> {
    ask(&pool, GetImport { job, unit }).await
}

/// Answers with all that is needed to run a unit again.
pub async fn recipe(State(pool): Shared, JobPath { job, unit }: JobPath) -> Reply<Recipe> {
    let unit = pool.decider.ask(GetRecipe { job, unit }).await?;
    Ok(Json(
        pool.blocking(move |pool| pin_code_and_inputs(pool, unit))
            .await?,
    ))
}

/// The code and the inputs are those of the unit's newest receipt, if it has ended.
fn pin_code_and_inputs(pool: &Pool, unit: UnitRecipe) -> Result<Recipe> {
    let UnitRecipe {
        mut recipe,
        needed,
        receipt,
        ..
    } = unit;
    if let Some(seq) = receipt {
        let receipt = pool.store.read(|reader| reader.receipt(seq))?;
        recipe.snapshot = receipt.snapshot;
        recipe.inputs = receipt.inputs.or(recipe.inputs);
    }
    if recipe.inputs.is_none() && !needed.is_empty() {
        let list = to_json(&pool.receipts_as_inputs(&needed)?);
        let hash = Hash::of(&list);
        pool.store_blobs(&[(hash, &list)])?;
        recipe.inputs = Some(hash);
    }
    Ok(recipe)
}
