//! Reads a command's output. Its standard output and standard error go into its log, with secrets
//! masked. Both, and the pipe of its Python listeners, are also read line by line for metrics.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use muster_proto::limits::METRIC_LINE_BYTES;
use muster_proto::log::LogWriter;
use muster_proto::wire::Rung;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;

use super::metrics::{self, Channel, MetricsReader};
use super::{Ended, Run};
use crate::attempt::secrets::Masker;

/// One pipe from the command, with its unfinished line.
struct Stream {
    channel: Channel,
    /// Absent once it has ended.
    pipe: Option<OwnedFd>,
    /// The line so far. One byte past the limit marks a line that is too long to read.
    line: Vec<u8>,
    masker: Masker,
}

/// Reads a command's pipes into its log and its metrics.
pub(super) struct Output {
    /// Standard output, standard error, and the listeners' pipe.
    streams: [Stream; 3],
    /// The bytes of the last read, as they came.
    unmasked: Vec<u8>,
    /// The same bytes with secrets masked.
    buffer: Vec<u8>,
    log: LogWriter,
    metrics: Option<MetricsReader>,
    /// Why the log cannot be written, once a write has failed.
    fault: Option<String>,
}

impl Output {
    /// Prepares to read the output of `run`. Call this before the command starts, so that the
    /// listeners' pipe is there for it.
    pub fn new(run: &Run) -> Output {
        let stream = |channel, secrets| Stream {
            channel,
            pipe: None,
            line: Vec::new(),
            masker: Masker::for_text(secrets),
        };
        let mut listeners = stream(Channel::Listeners, &[]);
        let mut reader = run
            .metrics
            .as_ref()
            .map(|settings| MetricsReader::new(settings, &run.secrets));
        let capture = run
            .metrics
            .as_ref()
            .and_then(|settings| settings.capture.as_ref());
        if let Some((reader, capture)) = reader.as_mut().zip(capture) {
            match metrics::open_pipe(&capture.pipe) {
                Ok(pipe) => listeners.pipe = Some(pipe),
                Err(error) => reader.warn(format!(
                    "trackers are not listened to: no named pipe can be made ({error})"
                )),
            }
        }
        Output {
            streams: [
                stream(Channel::StandardOutput, &run.secrets),
                stream(Channel::StandardError, &run.secrets),
                listeners,
            ],
            unmasked: Vec::with_capacity(64 << 10),
            buffer: Vec::new(),
            log: LogWriter::new(run.log.clone()),
            metrics: reader,
            fault: None,
        }
    }

    /// Takes the command's standard output and standard error.
    pub fn connect(&mut self, pipes: [Option<OwnedFd>; 2]) {
        for (stream, pipe) in self.streams.iter_mut().zip(pipes) {
            stream.pipe = pipe;
        }
    }

    /// Returns standard output, standard error and the listeners' pipe, each until it has ended.
    pub fn pipes(&self) -> [Option<BorrowedFd<'_>>; 3] {
        self.streams
            .each_ref()
            .map(|stream| stream.pipe.as_ref().map(AsFd::as_fd))
    }

    /// When [`Output::read`] must be called again, even if nothing can be read.
    pub fn next_tick(&self) -> Option<Instant> {
        self.metrics.as_ref()?.next_tick()
    }

    /// Reads from the pipes that are `readable`, and returns the rungs that were reached.
    pub fn read(&mut self, readable: [bool; 3]) -> Vec<Rung> {
        for (at, is_readable) in readable.into_iter().enumerate() {
            if is_readable {
                self.read_once(at);
            }
        }
        self.metrics
            .as_mut()
            .map(MetricsReader::catch_up)
            .unwrap_or_default()
    }

    /// Reads what is left in the pipes, without blocking. No writer should remain, but the command
    /// may have passed a descriptor to another process.
    pub fn drain(&mut self) {
        for at in 0..3 {
            self.streams[at]
                .pipe
                .take_if(|pipe| rustix::io::ioctl_fionbio(pipe, true).is_err());
            // A pipe holds at most 1 MiB.
            for _ in 0..32 {
                self.read_once(at);
            }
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
        stream
            .masker
            .feed(&self.unmasked, stream.pipe.is_none(), &mut self.buffer);
        // After a failed write the output is still read, so that the command is not blocked.
        if self.fault.is_none() && stream.channel != Channel::Listeners {
            self.fault = self
                .log
                .append(&self.buffer)
                .err()
                .map(|error| format!("its log cannot be written: {error}"));
        }
        if let Some(metrics) = &mut self.metrics {
            stream.read_lines(&self.buffer, metrics);
        }
    }

    /// Adds the log's size, the metrics and any fault to `ended`. Returns the last rungs that were
    /// reached.
    pub fn finish(self, ended: &mut Ended) -> Vec<Rung> {
        ended.log_bytes = self.log.end();
        ended.fault = self.fault;
        self.metrics
            .map(|metrics| metrics.finish(ended))
            .unwrap_or_default()
    }
}

impl Stream {
    /// Passes the lines that `bytes` completes to `metrics`, and keeps the unfinished rest.
    fn read_lines(&mut self, bytes: &[u8], metrics: &mut MetricsReader) {
        let mut start = 0;
        // A progress bar ends its lines with a carriage return.
        for end in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            self.extend(&bytes[start..end]);
            self.end_line(metrics);
            start = end + 1;
        }
        self.extend(&bytes[start..]);
        if self.pipe.is_none() {
            self.end_line(metrics);
        }
    }

    fn end_line(&mut self, metrics: &mut MetricsReader) {
        if self.line.len() <= METRIC_LINE_BYTES {
            metrics.line(&self.line, self.channel);
        }
        self.line.clear();
    }

    fn extend(&mut self, bytes: &[u8]) {
        let room = METRIC_LINE_BYTES + 1 - self.line.len();
        self.line.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}
