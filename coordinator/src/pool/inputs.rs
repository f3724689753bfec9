//! The list of what a unit receives from the units that it needs.

use muster_engine::queue::Needed;
use muster_proto::api::Recipe;
use muster_proto::files::to_json;
use muster_proto::receipt::Input;
use muster_proto::{Hash, limits};

use crate::pool::Pool;
use crate::storage::error::{Error, Result};

impl Pool {
    /// Reads the receipts of `needed`, or the list that the recipe pins.
    pub fn inputs(&self, recipe: &Recipe, needed: &[Needed]) -> Result<Vec<Input>> {
        recipe.inputs.map_or_else(
            || self.receipts_as_inputs(needed),
            |pinned| self.stored_inputs(pinned),
        )
    }

    pub fn receipts_as_inputs(&self, needed: &[Needed]) -> Result<Vec<Input>> {
        let mut inputs = Vec::with_capacity(needed.len());
        for page in needed.chunks(2_000) {
            self.store.read(|reader| {
                for Needed {
                    unit,
                    folder,
                    state,
                    params,
                    receipt,
                    dropped,
                } in page.iter().cloned()
                {
                    let (metrics, files, worker) =
                        match receipt.map(|seq| reader.receipt(seq)).transpose()? {
                            Some(receipt) if dropped => (receipt.metrics, Default::default(), None),
                            Some(receipt) => {
                                let holder =
                                    (receipt.files.bulky_size() > 0).then_some(receipt.worker);
                                (receipt.metrics, receipt.files, holder)
                            }
                            None => Default::default(),
                        };
                    inputs.push(Input {
                        unit,
                        folder,
                        state,
                        params,
                        metrics,
                        files,
                        worker,
                    });
                }
                Ok(())
            })?;
        }
        Ok(inputs)
    }

    pub fn stored_inputs(&self, hash: Hash) -> Result<Vec<Input>> {
        let not_inputs = |error| {
            muster_proto::Refusal::bad_input(
                format!("not a list of inputs: {error}"),
                "use `muster reproduce`",
            )
        };
        serde_json::from_slice(&self.blobs.document(hash)?)
            .map_err(|error| Error::Refused(not_inputs(error)))
    }

    /// The hash of a list of inputs. A small one is returned, to come back with the receipt and share
    /// its commit; a large one is stored.
    pub fn publish_inputs(&self, inputs: &[Input]) -> Result<(Hash, Vec<u8>)> {
        let bytes = to_json(&inputs);
        let hash = Hash::of(&bytes);
        if bytes.len() as u64 <= limits::SMALL_BLOB_BYTES {
            return Ok((hash, bytes));
        }
        self.blobs.put(&[(hash, &bytes)])?;
        Ok((hash, Vec::new()))
    }
}
