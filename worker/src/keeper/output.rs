//! A command's standard output and error: into its log as they are but for secrets, and line by line to the metrics.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use muster_proto::limits::METRIC_LINE_BYTES;
use muster_proto::log::LogWriter;
use muster_proto::wire::Rung;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;

use super::metrics::Reader;
use super::{Ended, Run};
use crate::secrets::Masker;

#[derive(Default)]
struct Stream {
    /// Absent once it has ended.
    pipe: Option<OwnedFd>,
    /// The line so far. One byte past the limit marks a line that is too long to read.
    line: Vec<u8>,
    masker: Masker,
}

pub(super) struct Output {
    /// Standard output, then standard error.
    streams: [Stream; 2],
    unmasked: Vec<u8>,
    buffer: Vec<u8>,
    log: LogWriter,
    metrics: Option<Reader>,
    fault: Option<String>,
}

impl Output {
    pub fn new(run: &Run, pipes: [Option<OwnedFd>; 2]) -> Output {
        Output {
            streams: pipes.map(|pipe| Stream {
                pipe,
                line: Vec::new(),
                masker: Masker::for_text(&run.secrets),
            }),
            unmasked: Vec::with_capacity(64 << 10),
            buffer: Vec::new(),
            log: LogWriter::new(run.log.clone()),
            metrics: run.series.clone().map(|series| Reader::new(run, series)),
            fault: None,
        }
    }

    pub fn pipes(&self) -> [Option<BorrowedFd<'_>>; 2] {
        self.streams.each_ref().map(|stream| stream.pipe.as_ref().map(AsFd::as_fd))
    }

    pub fn read(&mut self, readable: [bool; 2]) {
        (0..2).filter(|&at| readable[at]).for_each(|at| self.read_once(at));
    }

    /// Reads what is left. No writer should be, but a descriptor can be passed to a stranger.
    pub fn drain(&mut self) {
        for at in 0..2 {
            self.streams[at].pipe.take_if(|pipe| rustix::io::ioctl_fionbio(pipe, true).is_err());
            // A pipe holds at most 1 MiB.
            (0..32).for_each(|_| self.read_once(at));
        }
    }

    fn read_once(&mut self, at: usize) {
        let stream = &mut self.streams[at];
        let Some(pipe) = &stream.pipe else { return };
        self.unmasked.clear();
        match rustix::io::read(pipe, spare_capacity(&mut self.unmasked)) {
            Err(Errno::INTR) => return,
            Ok(0) | Err(_) => stream.pipe = None,
            Ok(_) => {}
        }
        self.buffer.clear();
        stream.masker.feed(&self.unmasked, stream.pipe.is_none(), &mut self.buffer);
        // After a failed write the output is still read, so that the command is not blocked.
        if self.fault.is_none() {
            self.fault = self
                .log
                .append(&self.buffer)
                .err()
                .map(|error| format!("its log cannot be written: {error}"));
        }
        let Some(metrics) = self.metrics.as_mut().filter(|metrics| at == 0 || metrics.has_patterns()) else {
            return;
        };
        // A progress bar ends its lines with a carriage return.
        let mut start = 0;
        let last = stream.pipe.is_none().then_some(self.buffer.len());
        for end in memchr::memchr2_iter(b'\n', b'\r', &self.buffer).chain(last) {
            stream.extend(&self.buffer[start..end]);
            if stream.line.len() <= METRIC_LINE_BYTES {
                metrics.line(&stream.line, at == 0);
            }
            stream.line.clear();
            start = end + 1;
        }
        stream.extend(self.buffer.get(start..).unwrap_or_default());
        metrics.flush();
    }

    pub fn take_rungs(&mut self) -> Vec<Rung> {
        self.metrics.as_mut().map(|metrics| std::mem::take(&mut metrics.reached)).unwrap_or_default()
    }

    pub fn finish(self, ended: &mut Ended) {
        (ended.log_bytes, ended.fault) = (self.log.end(), self.fault);
        if let Some(metrics) = self.metrics {
            metrics.finish(ended);
        }
    }
}

impl Stream {
    fn extend(&mut self, bytes: &[u8]) {
        let room = METRIC_LINE_BYTES + 1 - self.line.len();
        self.line.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}
