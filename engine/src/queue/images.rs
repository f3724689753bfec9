//! Pins each image of a job to the content that its first attempt found, so that all its units run the same.

use muster_proto::image::Image;
use muster_proto::ledger::Event;
use muster_proto::{Code, Refusal, Token, WorkerName};

use super::Queue;

impl Queue {
    /// Returns the image that the attempt under a lease must run. If its job has pinned none under that name,
    /// `found` becomes that image.
    pub fn pin_image(
        &mut self,
        worker: &WorkerName,
        token: Token,
        found: Option<Image>,
    ) -> Result<Option<Image>, Refusal> {
        let lost = || Refusal::new(Code::ClaimLost, "the lease is lost", "stop the attempt");
        let (job, _) = self.leased_unit(worker, token).ok_or_else(lost)?;
        let name = self.lease_record(token).spec.image.as_ref();
        if let Some(pinned) = name.and_then(|name| self.loaded(job).images.get(name)) {
            return Ok(Some(pinned.clone()));
        }
        let Some(image) = found else {
            return Ok(None);
        };
        if name != Some(&image.name) || !image.is_well_formed() {
            return Err(Refusal::bad_input(
                "the worker has found an image that the unit does not name, or whose digest is malformed",
                "check the worker's container runtime",
            ));
        }
        self.emit(Event::ImagePinned {
            job,
            image: image.clone(),
        });
        Ok(Some(image))
    }
}
