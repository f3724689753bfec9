//! A log of bounded size on disk, which one process writes while others read it.
//!
//! It is a folder of segments, each named by its offset in the unit's output. The first segment and
//! the last two are kept. A segment only grows or goes, so readers need no lock.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::formats::limits::LOG_SEGMENT_BYTES;
use crate::formats::receipt::Cut;

/// What stands in a log for the bytes that were cut from it.
pub fn cut_mark(bytes: u64) -> String {
    format!("\n[muster: {bytes} bytes cut here]\n")
}

/// The offsets of the segments in `folder`, in order.
fn segments(folder: &Path) -> io::Result<Vec<u64>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut starts: Vec<u64> = entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    starts.sort_unstable();
    Ok(starts)
}

/// The writing end of a log, which drops the middle segments as the log grows.
pub struct LogWriter {
    folder: PathBuf,
    /// The open segment, and where it starts.
    segment: Option<(File, u64)>,
    end: u64,
}

impl LogWriter {
    /// A new log. Its folder is made when the first byte arrives.
    pub fn new(folder: PathBuf) -> Self {
        LogWriter {
            folder,
            segment: None,
            end: 0,
        }
    }

    /// Opens the log in `folder` so as to continue it, or starts one if there is none.
    pub fn resume(folder: PathBuf) -> io::Result<Self> {
        let Some(&start) = segments(&folder)?.last() else {
            return Ok(Self::new(folder));
        };
        let file = File::options()
            .append(true)
            .open(folder.join(start.to_string()))?;
        let end = start + file.metadata()?.len();
        Ok(LogWriter {
            folder,
            segment: Some((file, start)),
            end,
        })
    }

    /// The offset of the next byte, which counts the bytes that were cut too.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Adds bytes that begin at `offset`. What the log already has is skipped, and a gap stays one.
    pub fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if offset > self.end {
            self.segment = None;
            self.end = offset;
        }
        let known = usize::try_from(self.end - offset).unwrap_or(usize::MAX);
        self.append(bytes.get(known..).unwrap_or_default())
    }

    /// Adds bytes at the end of the log.
    pub fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (mut file, start) = match self.segment.take() {
                Some((file, start)) if self.end - start < LOG_SEGMENT_BYTES => (file, start),
                _ => (self.start_segment()?, self.end),
            };
            let room = (start + LOG_SEGMENT_BYTES - self.end) as usize;
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            file.write_all(now)?;
            self.end += now.len() as u64;
            self.segment = Some((file, start));
            bytes = later;
        }
        Ok(())
    }

    fn start_segment(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        if let [_first, middle @ .., _last] = &segments(&self.folder)?[..] {
            for start in middle {
                fs::remove_file(self.folder.join(start.to_string()))?;
            }
        }
        File::create(self.folder.join(self.end.to_string()))
    }
}

/// Reads up to `most` bytes from `offset` on, or from the next byte that is kept. It also gives the
/// offset at which they begin.
pub fn read(folder: &Path, offset: u64, most: usize) -> io::Result<(u64, Vec<u8>)> {
    for start in segments(folder)? {
        let mut file = match File::open(folder.join(start.to_string())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file?,
        };
        let from = offset.max(start);
        if from - start < file.metadata()?.len() {
            file.seek(SeekFrom::Start(from - start))?;
            let mut bytes = Vec::new();
            file.take(most as u64).read_to_end(&mut bytes)?;
            return Ok((from, bytes));
        }
    }
    Ok((offset, Vec::new()))
}

/// Writes a finished log as it is stored: its head, a mark if there is a gap, and its tail.
pub fn join(folder: &Path, out: &mut impl Write) -> io::Result<Option<Cut>> {
    let mut end = 0;
    let mut cut = None;
    for start in segments(folder)? {
        if start > end {
            out.write_all(cut_mark(start - end).as_bytes())?;
            cut = Some(Cut {
                at: end,
                bytes: start - end,
            });
        }
        end = start + io::copy(&mut File::open(folder.join(start.to_string()))?, out)?;
    }
    Ok(cut)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_its_head_and_tail_and_marks_the_cut() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = LogWriter::new(folder.path().to_owned());
        let segment = LOG_SEGMENT_BYTES as usize;
        for letter in b"abcde" {
            writer.append(&vec![*letter; segment]).unwrap();
        }
        writer.append(b"end").unwrap();
        let mut joined = Vec::new();
        let cut = join(folder.path(), &mut joined).unwrap();
        assert_eq!(
            cut,
            Some(Cut {
                at: LOG_SEGMENT_BYTES,
                bytes: 3 * LOG_SEGMENT_BYTES
            })
        );
        let mark = cut_mark(3 * LOG_SEGMENT_BYTES).into_bytes();
        assert!(
            joined
                == [
                    vec![b'a'; segment],
                    mark,
                    vec![b'e'; segment],
                    b"end".to_vec()
                ]
                .concat()
        );
        assert_eq!(
            read(folder.path(), LOG_SEGMENT_BYTES, 2).unwrap(),
            (4 * LOG_SEGMENT_BYTES, b"ee".to_vec())
        );
    }

    #[test]
    fn a_repeated_part_is_written_once() {
        let folder = tempfile::tempdir().unwrap();
        for (offset, part) in [(0, "abc"), (0, "abc"), (2, "cde"), (9, "xy")] {
            LogWriter::resume(folder.path().to_owned())
                .unwrap()
                .write_at(offset, part.as_bytes())
                .unwrap();
        }
        assert_eq!(read(folder.path(), 0, 99).unwrap(), (0, b"abcde".to_vec()));
        assert_eq!(read(folder.path(), 5, 99).unwrap(), (9, b"xy".to_vec()));
    }
}
