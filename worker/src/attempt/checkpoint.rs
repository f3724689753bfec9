//! `$MUSTER_CHECKPOINT`, on its way to the unit's next attempt.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use muster_proto::Hash;
use muster_proto::files::{File, InnerPath, Tree};

use super::Trouble;
use super::workspace::{CHECKPOINT, SCRATCH, is_executable, list};
use crate::outbox::Parcel;
use crate::secrets::Secrets;
use crate::slot::Task;
use crate::station::{Event, Events};
use crate::transfer::Transfer;
use crate::{Worker, home};

/// Takes the files in `folder`, which nothing writes to any more. Links to files and folders inside
/// it, such as `latest`, are kept. Gives nothing for an empty one.
pub fn pack(folder: &Path, parcel: &mut Parcel) -> io::Result<Option<Hash>> {
    let (listing, mut tree) = (list(folder)?, Tree::default());
    for (path, found) in listing.files {
        let (sha256, size) = parcel.add_file(&folder.join(&path))?;
        tree.files.push(File { path, sha256, size, executable: is_executable(&found), bulky: false });
    }
    for path in listing.others {
        let target =
            fs::read_link(folder.join(&path)).ok().and_then(|target| Some(target.to_str()?.to_owned()));
        tree.links.extend(path.parse().ok().zip(target).map(|(path, target)| muster_proto::files::Link {
            path,
            target,
            was_absolute: false,
        }));
    }
    (!tree.files.is_empty()).then(|| parcel.add_bytes(tree.encode())).transpose()
}

/// Why the checkpoint in `folder` is not saved. With a secret overwritten it might no longer load.
pub fn unfit(folder: &Path, secrets: &Secrets) -> io::Result<Option<String>> {
    for (path, _) in list(folder)?.files {
        let name = secrets.mask(path.as_str());
        if secrets.are_in(&folder.join(&path))? {
            return Ok(Some(format!("a checkpoint was not saved, because its file {name} holds a secret")));
        }
    }
    Ok(None)
}

type Stamps = Vec<(InnerPath, u64, Option<SystemTime>)>;

fn stamps(folder: &Path) -> io::Result<Stamps> {
    Ok(list(folder)?
        .files
        .into_iter()
        .map(|(path, found)| (path, found.len(), found.modified().ok()))
        .collect())
}

/// For `checkpoint_every`. A round that fails, or that finds the folder being written, is soon tried again.
pub fn save_often(
    worker: &Worker,
    task: &Task,
    slot: &Path,
    every: Duration,
    events: &Events,
    is_over: &AtomicBool,
) {
    let transfer = Transfer { worker, gives_up: &|| is_over.load(Ordering::Relaxed) };
    let (mut saved, mut due) = (Stamps::new(), Instant::now() + every);
    while !is_over.load(Ordering::Relaxed) {
        std::thread::park_timeout(due.saturating_duration_since(Instant::now()));
        if Instant::now() < due {
            continue;
        }
        // The pool has said that it lacks the last one.
        if task.control.hold().checkpoint.is_none() {
            saved.clear();
        }
        let before = saved.clone();
        match save(&transfer, slot, &task.secrets, &mut saved) {
            Ok(Some(tree)) => {
                task.control.set_checkpoint(Some(tree));
                events.send(Event::News);
            }
            Ok(None) | Err(Trouble::Stopped) => {}
            Err(trouble) => tracing::debug!("a checkpoint of {} was not saved: {trouble}", task.grant.unit),
        }
        due = Instant::now() + if saved == before { every.min(Duration::from_secs(10)) } else { every };
    }
}

/// Copies the folder, and uploads the copy if the folder stood still meanwhile and is not as in `saved`.
fn save(
    transfer: &Transfer<'_>,
    slot: &Path,
    secrets: &Secrets,
    saved: &mut Stamps,
) -> Result<Option<Hash>, Trouble> {
    let (source, copy) = (slot.join(CHECKPOINT), slot.join(SCRATCH).join("checkpoint"));
    let before = stamps(&source)?;
    if before == *saved {
        return Ok(None);
    }
    home::empty(&copy)?;
    for path in before.iter().map(|(path, ..)| path.to_string()).chain(list(&source)?.others) {
        let (from, to) = (source.join(&path), copy.join(&path));
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        match fs::read_link(&from) {
            Ok(target) => std::os::unix::fs::symlink(target, to)?,
            Err(_) if from.is_file() => drop(fs::copy(from, to)?),
            Err(_) => {}
        }
    }
    if stamps(&source)? != before {
        return Ok(None);
    }
    let mut parcel = Parcel::at(slot.join(SCRATCH).join("checkpoint-parcel"));
    if let Some(why) = unfit(&copy, secrets)? {
        tracing::warn!("{why}");
        *saved = before;
        return Ok(None);
    }
    let tree = pack(&copy, &mut parcel)?;
    let uploaded = parcel.upload(transfer);
    parcel.discard(None);
    uploaded?;
    *saved = before;
    Ok(tree)
}
