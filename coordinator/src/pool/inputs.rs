//! Builds the list of a unit's inputs from the receipts of the units that it needs.

use muster_engine::queue::Needed;
use muster_proto::api::Recipe;
use muster_proto::files::to_json;
use muster_proto::receipt::Input;
use muster_proto::{Hash, Refusal, limits};

use super::shared::Pool;
use crate::storage::error::{Error, Result};
use crate::storage::store::Reader;

/// The receipts that are read in one transaction.
const PAGE: usize = 2_000;

impl Pool {
    /// Reads the list that the recipe pins, or else the receipts of `needed`.
    pub fn inputs(&self, recipe: &Recipe, needed: &[Needed]) -> Result<Vec<Input>> {
        match recipe.inputs {
            Some(pinned) => self.stored_inputs(pinned),
            None => self.receipts_as_inputs(needed),
        }
    }

    /// Reads the metrics and the lists of files of the units in `needed`.
    pub fn receipts_as_inputs(&self, needed: &[Needed]) -> Result<Vec<Input>> {
        let mut inputs = Vec::with_capacity(needed.len());
        for page in needed.chunks(PAGE) {
            self.store.read(|reader| {
                for unit in page {
                    inputs.push(read_input(reader, unit.clone())?);
                }
                Ok(())
            })?;
        }
        Ok(inputs)
    }

    /// Reads a list that is stored as a blob.
    pub fn stored_inputs(&self, hash: Hash) -> Result<Vec<Input>> {
        serde_json::from_slice(&self.blobs.document(hash)?).map_err(|error| {
            let message = format!("not a list of inputs: {error}");
            Error::BadBlob(Refusal::bad_input(message, "use `muster reproduce`"))
        })
    }

    /// Returns the hash of a list of inputs. A large list is stored. A small one is returned, so that it
    /// comes back with the receipt and shares its commit.
    pub fn publish_inputs(&self, inputs: &[Input]) -> Result<(Hash, Vec<u8>)> {
        let bytes = to_json(&inputs);
        let hash = Hash::of(&bytes);
        if bytes.len() as u64 <= limits::SMALL_BLOB_BYTES {
            return Ok((hash, bytes));
        }
        self.blobs.put_stream(hash, &bytes[..])?;
        Ok((hash, Vec::new()))
    }
}

fn read_input(reader: &Reader, needed: Needed) -> Result<Input> {
    let mut input = Input {
        unit: needed.unit,
        folder: needed.folder,
        state: needed.state,
        params: needed.params,
        metrics: Default::default(),
        files: Default::default(),
        worker: None,
    };
    let Some(seq) = needed.receipt else {
        return Ok(input);
    };
    let receipt = reader.receipt(seq)?;
    // A cell of another job may have been given its values only after it came to be needed.
    if input.params.is_empty() {
        input.params = receipt.params;
    }
    input.metrics = receipt.metrics;
    if !needed.dropped {
        input.worker = (receipt.files.bulky_size() > 0).then_some(receipt.worker);
        input.files = receipt.files;
    }
    Ok(input)
}
