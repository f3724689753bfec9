//! Hashes a download as it is written. A large one is hashed on another thread, which takes as long as all the rest.

use std::io::{self, Sink, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::JoinHandle;

use muster_proto::Hash;
use muster_proto::ids::Hashing;

/// A download gets its thread once it has this many bytes.
const THREAD_FROM_BYTES: u64 = 4 << 20;
/// The most blocks that wait for the thread.
const WAITING_BLOCKS: usize = 8;

/// Passes the bytes of a download on to `W`, and counts and hashes them.
pub struct DownloadWriter<W> {
    out: W,
    size: u64,
    /// The hash so far, until the thread takes it over.
    start: Hashing<Sink>,
    thread: Option<HashingThread>,
}

struct HashingThread {
    blocks: SyncSender<Vec<u8>>,
    /// The blocks that have been hashed, whose memory is used again.
    spare_blocks: Receiver<Vec<u8>>,
    handle: JoinHandle<io::Result<Hash>>,
}

impl HashingThread {
    fn start(mut hashing: Hashing<Sink>) -> io::Result<HashingThread> {
        let (blocks, waiting) = mpsc::sync_channel::<Vec<u8>>(WAITING_BLOCKS);
        let (hashed, spare_blocks) = mpsc::channel();
        let handle = std::thread::Builder::new().spawn(move || {
            for block in waiting {
                hashing.write_all(&block)?;
                hashed.send(block).ok();
            }
            Ok(hashing.finish().0)
        })?;
        Ok(HashingThread {
            blocks,
            spare_blocks,
            handle,
        })
    }

    fn add(&self, bytes: &[u8]) -> io::Result<()> {
        let mut block = self.spare_blocks.try_recv().unwrap_or_default();
        bytes.clone_into(&mut block);
        self.blocks.send(block).map_err(io::Error::other)
    }
}

impl<W: Write> DownloadWriter<W> {
    /// Wraps `out`, with nothing written yet.
    pub fn new(out: W) -> Self {
        DownloadWriter {
            out,
            size: 0,
            start: Hashing::new(io::sink()),
            thread: None,
        }
    }

    /// The length of all that was written so far.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether all that was written has this hash.
    pub fn has_hash(self, hash: Hash) -> bool {
        let Some(HashingThread { blocks, handle, .. }) = self.thread else {
            return self.start.finish().0 == hash;
        };
        drop(blocks);
        matches!(handle.join(), Ok(Ok(found)) if found == hash)
    }
}

impl<W: Write> Write for DownloadWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.thread.is_none() && self.size >= THREAD_FROM_BYTES {
            let so_far = std::mem::replace(&mut self.start, Hashing::new(io::sink()));
            self.thread = Some(HashingThread::start(so_far)?);
        }
        let written = &bytes[..self.out.write(bytes)?];
        match &self.thread {
            Some(thread) => thread.add(written)?,
            None => self.start.write_all(written)?,
        }
        self.size += written.len() as u64;
        Ok(written.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_that_of_all_bytes_whichever_thread_has_seen_them() {
        for size in [0, 1000, THREAD_FROM_BYTES, 2 * THREAD_FROM_BYTES + 1] {
            let bytes: Vec<u8> = (0..size).map(|at| (at % 251) as u8).collect();
            for (hash, is_right) in [(Hash::of(&bytes), true), (Hash::of(b"other"), false)] {
                let mut copy = Vec::new();
                let mut out = DownloadWriter::new(&mut copy);
                for block in bytes.chunks(100_003) {
                    out.write_all(block).unwrap();
                }
                assert_eq!((out.size(), out.has_hash(hash)), (size, is_right));
                assert!(copy == bytes);
            }
        }
    }
}
