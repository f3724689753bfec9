//! The code that a task inherits from the tasks before it, and leaves to those after it.
//!
//! Each task leaves its commits as a git bundle, so that where two lines of work meet, git knows what
//! they have in common. Tasks that began from one snapshot have one first commit.

use std::path::{Path, PathBuf};

use muster_proto::text;

use super::{Result, for_a_person, replace};
use crate::git::Git;

const BUNDLE: &str = "changes.bundle";
const PATCH: &str = "changes.patch";

/// Gives the first commit.
pub fn inherit(work: &Path) -> Result<String> {
    let git = Git::apart(work);
    let inputs = std::env::var_os("MUSTER_IN").unwrap_or_default();
    let base = git.begin()?;
    let mut earlier: Vec<PathBuf> = std::fs::read_dir(inputs)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<_>>()?;
    earlier.sort();
    for folder in earlier
        .iter()
        .filter(|folder| folder.join(BUNDLE).is_file())
    {
        let (name, file) = (
            folder.file_name().unwrap_or_default().to_string_lossy(),
            |name| folder.join(name).to_string_lossy().into_owned(),
        );
        let message = format!("Take the changes of {name}");
        let merged = match git.run(&["fetch", "--quiet", &file(BUNDLE), "HEAD"]) {
            Ok(_) => git.run(&["merge", "--quiet", "--message", &message, "FETCH_HEAD"]),
            // It began from another snapshot.
            Err(_) => git
                .run(&["apply", "--3way", "--allow-empty", &file(PATCH)])
                .and_then(|_| git.commit(&message)),
        };
        if let Err(why) = merged {
            let files = git.run(&["diff", "--name-only", "--diff-filter=U"])?;
            let place = if files.is_empty() {
                why
            } else {
                text::some_of(files.lines(), 20)
            };
            return Err(for_a_person(format!(
                "the changes of {name} conflict with those of its other dependencies, in: {place}"
            )));
        }
    }
    Ok(base)
}

pub fn bequeath(work: &Path, base: &str, out: &Path) -> Result<()> {
    let git = Git::apart(work);
    git.commit(&format!(
        "The work of {}",
        std::env::var("MUSTER_UNIT").unwrap_or_default()
    ))?;
    replace(
        &out.join(BUNDLE),
        &git.feed(
            &[
                "bundle",
                "create",
                "--quiet",
                "-",
                "HEAD",
                &format!("^{base}"),
            ],
            &[],
        )?,
    )?;
    Ok(replace(
        &out.join(PATCH),
        &git.feed(&["diff", "--binary", base, "HEAD"], &[])?,
    )?)
}
