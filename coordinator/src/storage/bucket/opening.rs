//! Decides at a start which bucket the pool uses, and refuses a start that would lose sight of its files.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use muster_net::s3::{Place, S3, S3Error};
use muster_proto::files::to_json;
use muster_proto::{Code, Refusal, disk, text};
use serde::{Deserialize, Serialize};

use super::{Bucket, read_json};
use crate::storage::error::{Error, Result};
use crate::storage::hash_folder::HashFolder;
use crate::storage::home::{BUCKET, random};

const RECORD: &str = "place.json";
const INDEX: &str = "index";

/// Where a coordinator is told to keep large blobs.
#[derive(Clone, Default)]
pub enum BlobPlace {
    /// It is not told. That means its folder, and is refused if any blob is in a bucket.
    #[default]
    Unstated,
    /// In its folder. Those that are in a bucket are brought back.
    Folder,
    /// In this bucket. Those that are in its folder are moved there.
    Bucket(Place),
    /// Where they are now.
    AsBefore,
}

/// What the home remembers of its bucket. It holds no key.
#[derive(Serialize, Deserialize)]
struct Record {
    place: Place,
    id: String,
    checks_hashes: bool,
}

/// At a start, the cause of a failure is told as it is, and nothing is tried again.
fn refused(error: S3Error) -> Error {
    Error::Refused(error.0)
}

impl Bucket {
    /// Opens the bucket of the coordinator's `home` folder, if it is to have one.
    pub fn open(home: &Path, wanted: &BlobPlace) -> Result<Option<Arc<Bucket>>> {
        let folder = home.join(BUCKET);
        let record: Option<Record> = read_json(&folder.join(RECORD))?;
        let count = match record {
            Some(_) => HashFolder::open(folder.join(INDEX))?.list()?.len(),
            None => 0,
        };
        let place = match (wanted, &record) {
            (BlobPlace::Bucket(place), _) => place.clone(),
            (BlobPlace::Unstated, Some(record)) if count > 0 => {
                return Err(files_are_elsewhere(record, count, "").into());
            }
            (_, Some(record)) if count > 0 => record.place.clone(),
            _ => return Ok(None),
        };
        let s3 = S3::new(place)?;
        if s3.is_unencrypted() {
            tracing::warn!(
                "the S3 endpoint is plain HTTP and not on loopback, so large files are not encrypted on their way"
            );
        }
        let id = match &record {
            Some(record) => record.id.clone(),
            None => hex::encode(random::<8>()?),
        };
        let is_known = |record: &&Record| record.place.is_same(s3.place());
        let known = record.as_ref().filter(is_known);
        let checks_hashes = try_out(&s3, &id, known)?;
        let bucket = Bucket {
            s3,
            id,
            checks_hashes,
            is_being_emptied: matches!(wanted, BlobPlace::Folder),
            index: HashFolder::open(folder.join(INDEX))?,
            uploads: folder.join("uploads"),
            checks: Default::default(),
            naming: Default::default(),
            to_move: Default::default(),
            failed_checks: Default::default(),
            dropped: Default::default(),
        };
        if let (Some(earlier), None) = (&record, known) {
            bucket.must_be_a_copy_of(earlier, count)?;
        }
        bucket.remember(&folder)?;
        Ok(Some(Arc::new(bucket)))
    }

    /// Refuses another place than the pool had, unless all of its objects have been copied there.
    fn must_be_a_copy_of(&self, earlier: &Record, count: usize) -> Result<()> {
        let objects = self.s3.list(&self.path(""), usize::MAX).map_err(refused)?;
        let objects: HashSet<(String, u64)> = objects.into_iter().collect();
        let entries = self.entries()?.into_iter();
        let lacking: Vec<_> = entries
            .map(|(_, entry)| (entry.name, entry.size))
            .filter(|object| !objects.contains(object))
            .collect();
        if let Some((first, _)) = lacking.first() {
            let but = format!(
                " at {}, and {} at {} lacks {} of them, such as {first}",
                earlier.place.store(),
                self.url(),
                self.s3.place().store(),
                lacking.len()
            );
            return Err(files_are_elsewhere(earlier, count, &but).into());
        }
        Ok(())
    }

    fn remember(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(&self.uploads)?;
        let record = Record {
            place: self.s3.place().clone(),
            id: self.id.clone(),
            checks_hashes: self.checks_hashes,
        };
        disk::write_durably(&folder.join(RECORD), &to_json(&record))?;
        Ok(disk::sync_parent(folder)?)
    }
}

/// Checks that the store takes the keys, and returns whether it checks hashes. A store that is `known` may be away.
fn try_out(s3: &S3, id: &str, known: Option<&Record>) -> Result<bool> {
    let tried = s3
        .list(&format!("{id}/"), 1)
        .and_then(|_| s3.checks_hashes(&format!("{id}/probe")));
    match (tried, known) {
        (Err(S3Error(refusal)), Some(record)) if refusal.code == Code::Unavailable => {
            Ok(record.checks_hashes)
        }
        (Ok(false), _) => {
            tracing::info!(
                "the S3 store does not check SHA-256 hashes, so the coordinator reads each upload back"
            );
            Ok(false)
        }
        (tried, _) => tried.map_err(refused),
    }
}

fn files_are_elsewhere(record: &Record, count: usize, but: &str) -> Refusal {
    let Record { place, id, .. } = record;
    Refusal::wrong_state(
        format!(
            "this pool keeps {} in {place}/{id}{but}",
            text::count(count, "file")
        ),
        format!(
            "run `muster coordinator {}`; to leave that bucket, run it with `--blobs folder` until the files are back, or first copy the folder {id} to the new place",
            place.flags()
        ),
    )
}
