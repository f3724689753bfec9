//! The worker's list of slots, and which of them are free. Slots are started as they are needed.

use std::io;
use std::sync::{Arc, mpsc};

use super::Events;
use crate::Worker;
use crate::slot::{self, Task};

/// The slots that the worker has started, by number.
pub struct Slots {
    worker: Arc<Worker>,
    events: Events,
    senders: Vec<mpsc::Sender<Task>>,
    free: Vec<usize>,
}

impl Slots {
    /// Returns a list with no slot yet.
    pub fn new(worker: Arc<Worker>, events: Events) -> Slots {
        Slots {
            worker,
            events,
            senders: Vec::new(),
            free: Vec::new(),
        }
    }

    /// Reserves the slot that was freed last, or a new one. Returns its number.
    pub fn reserve_any(&mut self) -> io::Result<usize> {
        match self.free.pop() {
            Some(number) => Ok(number),
            None => self.start_another(),
        }
    }

    /// Reserves the slot with this number, in which an earlier worker has left an attempt.
    pub fn reserve(&mut self, number: usize) -> io::Result<()> {
        while self.senders.len() <= number {
            let started = self.start_another()?;
            self.free.push(started);
        }
        self.free.retain(|free| *free != number);
        Ok(())
    }

    /// Gives a task to a reserved slot.
    pub fn send(&self, number: usize, task: Task) -> io::Result<()> {
        self.senders[number]
            .send(task)
            .map_err(|_| io::Error::other("a slot's thread has ended"))
    }

    /// Frees a slot that has finished its task.
    pub fn release(&mut self, number: usize) {
        self.free.push(number);
    }

    fn start_another(&mut self) -> io::Result<usize> {
        let number = self.senders.len();
        let sender = slot::start(self.worker.clone(), number, self.events.clone())?;
        self.senders.push(sender);
        Ok(number)
    }
}
