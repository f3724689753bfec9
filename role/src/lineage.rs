//! The code that a task inherits from the tasks before it, and leaves to those after it.
//!
//! Each task leaves its commits as a git bundle, so that where two lines of work meet, git knows what
//! they have in common. Tasks that began from one snapshot have one first commit.

use std::path::{Path, PathBuf};

use muster_client::git::Git;
use muster_proto::text;

use crate::{Failure, Result, files};

const BUNDLE: &str = "changes.bundle";
const PATCH: &str = "changes.patch";

/// Makes the working folder a repository, and merges the changes of the tasks before this one into it.
/// Returns the repository's first commit.
pub fn merge_inputs(work: &Path) -> Result<String> {
    let git = Git::isolated(work);
    let inputs = std::env::var_os("MUSTER_IN").unwrap_or_default();
    let first_commit = git.init_with_commit()?;
    let mut earlier: Vec<PathBuf> = std::fs::read_dir(inputs)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<_>>()?;
    earlier.sort();
    for folder in earlier {
        if folder.join(BUNDLE).is_file() {
            merge(&git, &folder)?;
        }
    }
    Ok(first_commit)
}

/// Merges the changes of one earlier task, whose artifacts are in `folder`.
fn merge(git: &Git, folder: &Path) -> Result<()> {
    let task = folder.file_name().unwrap_or_default().to_string_lossy();
    let bundle = folder.join(BUNDLE);
    let patch = folder.join(PATCH);
    let message = format!("Take the changes of {task}");
    let merged = match git.run(&["fetch", "--quiet", &bundle.to_string_lossy(), "HEAD"]) {
        Ok(_) => git.run(&["merge", "--quiet", "--message", &message, "FETCH_HEAD"]),
        // It began from another snapshot.
        Err(_) => git
            .run(&["apply", "--3way", "--allow-empty", &patch.to_string_lossy()])
            .and_then(|_| git.commit(&message)),
    };
    let Err(why) = merged else {
        return Ok(());
    };
    let conflicts = git.run(&["diff", "--name-only", "--diff-filter=U"])?;
    let place = if conflicts.is_empty() {
        why
    } else {
        text::some_of(conflicts.lines(), 20)
    };
    Err(Failure::for_a_person(format!(
        "the changes of {task} conflict with those of its other dependencies, in: {place}"
    )))
}

/// Commits the task's work, and writes all that followed `first_commit` to `out`, as a bundle and as a patch.
pub fn export_changes(work: &Path, first_commit: &str, out: &Path) -> Result<()> {
    let git = Git::isolated(work);
    let unit = std::env::var("MUSTER_UNIT").unwrap_or_default();
    git.commit(&format!("The work of {unit}"))?;
    let excluded = format!("^{first_commit}");
    let bundle = git.run_with_input(
        &["bundle", "create", "--quiet", "-", "HEAD", &excluded],
        &[],
    )?;
    files::replace(&out.join(BUNDLE), &bundle)?;
    let patch = git.run_with_input(&["diff", "--binary", first_commit, "HEAD"], &[])?;
    Ok(files::replace(&out.join(PATCH), &patch)?)
}
