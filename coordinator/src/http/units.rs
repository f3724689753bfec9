//! A job's units and their receipts.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use muster_engine::queue::{Job, UnitIndex};
use muster_proto::api::{Recipe, StoredReceipt, UnitExplanation, UnitRow, UnitState};
use muster_proto::files::to_json;
use muster_proto::{Code, Hash, JobId, Refusal, text};
use serde::{Deserialize, Serialize};

use super::Shared;
use super::access::Named;
use super::reply::{Asked, Refused, Reply, streamed};
use crate::pool::Pool;
use crate::storage::error::Result;
use crate::storage::store::Reader;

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
    let job = pool
        .decide(move |transaction| transaction.load(job).cloned())
        .await?;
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

pub async fn list(
    State(pool): Shared,
    Named { job, .. }: Named,
    Asked(selection): Asked<Selection>,
) -> Result<Response, Refused> {
    let steps = pool
        .consult(job, |job, storage| match &job.driver {
            Some(driver) => driver.manual_steps(job, storage),
            None => Ok(Vec::new()),
        })
        .await?;
    each_unit(pool, job, selection, steps, |reader, job, index| {
        let mut row = job.row(index);
        if let Some(receipt) = row.receipt.map(|seq| reader.receipt(seq)).transpose()? {
            row.metrics = receipt.metrics;
            row.worker = Some(receipt.worker);
            row.snapshot = receipt.snapshot;
            row.duration_ms = Some(receipt.duration_ms);
        }
        Ok(Some(row))
    })
    .await
}

fn stored(reader: &Reader, job: &Job, index: UnitIndex, event: u64) -> Result<StoredReceipt> {
    let name = job.unit_name(index);
    let dropped = job.has_dropped(event);
    let (receipt, times) = reader.timed_receipt(event)?;
    Ok(StoredReceipt {
        name,
        event,
        dropped,
        times,
        receipt,
    })
}

/// The newest receipt of each selected unit that has one.
pub async fn receipts(
    State(pool): Shared,
    Named { job, .. }: Named,
    Asked(selection): Asked<Selection>,
) -> Result<Response, Refused> {
    each_unit(pool, job, selection, Vec::new(), |reader, job, index| {
        job.receipt(index, None)
            .map(|event| stored(reader, job, index, event))
            .transpose()
    })
    .await
}

#[derive(Deserialize)]
pub struct Which {
    attempt: Option<u32>,
}

pub async fn receipt(
    State(pool): Shared,
    Named { job, unit }: Named,
    Asked(Which { attempt }): Asked<Which>,
) -> Reply<StoredReceipt> {
    let store = pool.store.clone();
    let find = move |transaction: &mut crate::decider::Transaction| {
        let job = transaction.load(job)?;
        let index = job.find(&unit)?;
        let event = job.receipt(index, attempt).ok_or_else(|| {
            let what = attempt.map_or(String::new(), |attempt| format!(" for attempt {attempt}"));
            let state = job.unit_state(index);
            let attempts = text::count(job.attempts(index), "attempt");
            let message = format!(
                "{}/{unit} has no receipt{what}: it is {state}, after {attempts}",
                job.id
            );
            Refusal::new(
                Code::EvidenceMissing,
                message,
                format!("`muster why {} {unit}` says more", job.id),
            )
        })?;
        Ok(store.read(|reader| stored(reader, job, index, event))?)
    };
    Ok(Json(pool.decide(find).await?))
}

pub async fn why(State(pool): Shared, Named { job, unit }: Named) -> Reply<UnitExplanation> {
    Ok(Json(
        pool.decide(move |transaction| {
            transaction
                .load(job)
                .map(|job| job.id)
                .and_then(|id| transaction.queue.why(id, &unit))
        })
        .await?,
    ))
}

/// The code and the inputs are those of its newest receipt, if it has ended.
pub async fn recipe(State(pool): Shared, Named { job, unit }: Named) -> Reply<Recipe> {
    let find = move |transaction: &mut crate::decider::Transaction| {
        let job = transaction.load(job)?;
        job.find(&unit).map(|index| {
            (
                job.recipe(index),
                job.needed(index).collect::<Vec<_>>(),
                job.row(index).receipt,
            )
        })
    };
    let (mut recipe, needed, receipt) = pool.decide(find).await?;
    let complete = move |pool: &Pool| {
        if let Some(seq) = receipt {
            let receipt = pool.store.read(|reader| reader.receipt(seq))?;
            recipe.snapshot = receipt.snapshot;
            recipe.inputs = receipt.inputs.or(recipe.inputs);
        }
        if recipe.inputs.is_none() && !needed.is_empty() {
            let bytes = to_json(&pool.inputs(&recipe, &needed)?);
            pool.blobs
                .put(&[(*recipe.inputs.insert(Hash::of(&bytes)), &bytes)])?;
        }
        Ok(recipe)
    };
    Ok(Json(pool.blocking(complete).await?))
}
