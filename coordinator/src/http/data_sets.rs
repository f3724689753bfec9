//! The routes for stored data sets. Any member may add one, and its owner or an admin may replace or remove it.

use axum::Extension;
use axum::extract::{Path, State};
use muster_engine::decider::commands::{ListDataSets, Once, RemoveDataSet, StoreDataSet};
use muster_proto::access::Caller;
use muster_proto::data::{self, AddDataSet, DataSet, DataSetChange, DataSetRow};
use muster_proto::files::Tree;
use muster_proto::plan::Plan;
use muster_proto::{Code, Hash, Refusal};

use super::extract::ChangeRequest;
use super::reply::{Reply, Shared, ask};
use super::strict::NoBody;
use crate::pool::Pool;
use crate::storage::error::Result;

/// Lists the data sets.
pub async fn list(State(pool): Shared) -> Reply<Vec<DataSetRow>> {
    ask(&pool, ListDataSets).await
}

/// Gives a name to files that have been uploaded.
pub async fn add(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    ChangeRequest { body, key }: ChangeRequest<AddDataSet>,
) -> Reply<DataSetChange> {
    let _no_gc = pool.gc_lock.read().await;
    let AddDataSet { name, tree } = body;
    let Some(list) = pool.blocking(move |pool| whole_tree(pool, tree)).await? else {
        return Err(Refusal::new(
            Code::EvidenceMissing,
            "the pool lacks some files of this data set",
            "run `muster data add` again, which sends only those",
        )
        .into());
    };
    let sizes = list.files.iter().map(|file| file.size);
    let set = DataSet {
        name,
        tree,
        files: list.files.len() as u64,
        bytes: sizes.fold(0, u64::saturating_add),
        owner: caller.name.clone(),
    };
    let change = StoreDataSet { caller, set };
    let reply = ask(&pool, Once { key, change }).await?;
    pool.uploads.end(list.stored_blobs().chain([tree]));
    Ok(reply)
}

/// Removes a data set's name.
pub async fn remove(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    ChangeRequest { key, .. }: ChangeRequest<NoBody>,
) -> Reply<DataSetChange> {
    let change = RemoveDataSet { caller, name };
    ask(&pool, Once { key, change }).await
}

/// Refuses a plan that brings its own pins, as that of `reproduce` does, if their files are gone. It blocks.
pub fn check_pins(pool: &Pool, plan: &Plan) -> Result<()> {
    for (name, &tree) in plan.specs().flat_map(|spec| &spec.ask.stored_data) {
        if whole_tree(pool, tree)?.is_none() {
            return Err(Refusal::new(
                Code::EvidenceMissing,
                format!("the pool no longer has the content {tree:.12} of the data set `{name}`"),
                "add the same files again with `muster data add`, under any name",
            )
            .into());
        }
    }
    Ok(())
}

/// Returns a data set's list of files, if it and all of them are stored.
fn whole_tree(pool: &Pool, hash: Hash) -> Result<Option<Tree>> {
    if !pool.blobs.has(hash)? {
        return Ok(None);
    }
    let tree = pool.blobs.tree(hash)?;
    data::check_tree(&tree)?;
    let is_whole = pool.blobs.lacking(tree.stored_blobs())?.is_empty();
    Ok(is_whole.then_some(tree))
}
