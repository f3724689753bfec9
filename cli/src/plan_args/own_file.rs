//! Finds a plan's own file in its snapshot, and decides whether `reuse` may disregard it.

use std::fs;
use std::path::Path;

use muster_client::snapshot::Snapshot;
use muster_proto::files::{File, InnerPath};
use muster_proto::plan::PlanFileCopy;

use crate::show;

/// The endings of files that may name the plan, but cannot read it.
const NOT_CODE: [&str; 4] = [".md", ".rst", ".gitignore", ".musterignore"];

/// Returns where the snapshot has the plan file, unless it does not, or its code may read that file.
pub fn unread_copy(plan_file: &Path, snapshot: &Snapshot) -> Option<PlanFileCopy> {
    let copy = PlanFileCopy {
        snapshot: snapshot.hash,
        path: InnerPath::below(&snapshot.folder, &plan_file.canonicalize().ok()?).ok()?,
    };
    let tree = &snapshot.tree;
    tree.files.iter().find(|file| file.path == copy.path)?;
    let names_plan = |file: &&File| {
        let is_code = !NOT_CODE.iter().any(|it| file.path.as_str().ends_with(it));
        is_code
            && file.path != copy.path
            && fs::read(snapshot.folder.join(&file.path)).map_or(true, |bytes| {
                copy.is_named_in(&String::from_utf8_lossy(&bytes))
            })
    };
    let link = tree.links.iter().find(|it| copy.is_named_in(&it.target));
    let reader = tree.files.iter().find(names_plan).map(|file| &file.path);
    let Some(reader) = reader.or(link.map(|link| &link.path)) else {
        return Some(copy);
    };
    show::note(format!(
        "{reader} names {}, and may read it, so nothing is reused from before an edit of the plan",
        copy.path
    ));
    None
}
