//! Gathers the images among some units' files, which a report carries inside itself.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use muster_client::Client;
use muster_proto::Hash;
use muster_proto::api::StoredReceipt;
use muster_proto::files::{Artifacts, File};
use serde::Serialize;

/// The kinds of file that the page shows, as in `coordinator/dashboard/images.js`.
const EXTENSIONS: [&str; 6] = ["png", "jpg", "jpeg", "gif", "webp", "svg"];
/// The largest image that a report takes.
const IMAGE_BYTES: u64 = 2 << 20;
/// What all images may add up to, so that the report can still be sent by mail.
const TOTAL_BYTES: u64 = 16 << 20;
/// How many images of a long list of files a report names.
const LISTED_IMAGES: usize = 200;

/// The images of a report.
#[derive(Default, Serialize)]
pub struct Images {
    /// The images in each list of files that is too long to stand in its receipt, by the list's hash.
    lists: BTreeMap<Hash, Vec<File>>,
    /// Each image in base64, by its hash.
    contents: BTreeMap<Hash, String>,
    #[serde(skip)]
    bytes: u64,
    /// How many were too large, are on a worker, or could not be fetched.
    #[serde(skip)]
    pub left_out: usize,
}

fn is_image(file: &File) -> bool {
    let name = file.path.as_str().to_ascii_lowercase();
    name.rsplit_once('.')
        .is_some_and(|(_, extension)| EXTENSIONS.contains(&extension))
}

impl Images {
    /// Adds the images of one attempt, as far as there is room.
    pub fn add(&mut self, client: &Client, stored: &StoredReceipt) {
        if stored.dropped {
            return;
        }
        for artifacts in [&stored.receipt.files, &stored.receipt.kept.files] {
            let files = self.list(client, artifacts);
            self.fetch(client, &files);
        }
    }

    /// A list that cannot be read counts as empty, since a report is worth having without it.
    fn list(&mut self, client: &Client, artifacts: &Artifacts) -> Vec<File> {
        match artifacts {
            Artifacts::Listed(files) => files.iter().filter(|it| is_image(it)).cloned().collect(),
            Artifacts::Stored { tree, .. } => {
                let mut files = client.tree(*tree).unwrap_or_default().files;
                files.retain(is_image);
                self.left_out += files.len().saturating_sub(LISTED_IMAGES);
                files.truncate(LISTED_IMAGES);
                self.lists.insert(*tree, files.clone());
                files
            }
        }
    }

    fn fetch(&mut self, client: &Client, files: &[File]) {
        let mut wanted: Vec<&File> = Vec::new();
        for file in files {
            let is_wanted = wanted.iter().any(|other| other.sha256 == file.sha256);
            if is_wanted || self.contents.contains_key(&file.sha256) {
                continue;
            }
            if file.bulky || file.size > IMAGE_BYTES || self.bytes + file.size > TOTAL_BYTES {
                self.left_out += 1;
            } else {
                self.bytes += file.size;
                wanted.push(file);
            }
        }
        let contents = client.blobs(wanted.iter().map(|file| file.sha256));
        for (file, content) in wanted.iter().zip(contents) {
            if let Ok(content) = content {
                self.contents.insert(file.sha256, STANDARD.encode(content));
            } else {
                self.bytes -= file.size;
                self.left_out += 1;
            }
        }
    }
}
