//! The secrets of an attempt, and how they are kept out of all that leaves the worker.
//!
//! This guards against accidents. A unit that encodes a secret before it prints it is not caught.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use muster_proto::limits::SECRET_BYTES_IN_FILES;
use muster_proto::wire::Shell;

/// The secrets that concern one attempt.
#[derive(Default)]
pub struct Secrets {
    /// The values to mask, both plain and escaped as in JSON.
    pub values: Vec<String>,
    /// The names that the unit asks for and that have no value here.
    pub lacking: Vec<String>,
    /// The worker's own secrets that the unit does not ask for.
    pub withheld: Vec<String>,
}

impl Secrets {
    /// Looks up the secrets that are `named` by the unit or `declared` by the worker, in `shell` or
    /// else in the worker's environment.
    pub fn find(
        named: &BTreeSet<String>,
        declared: &BTreeSet<String>,
        shell: Option<&Shell>,
    ) -> Secrets {
        let mut secrets = Secrets {
            withheld: declared.difference(named).cloned().collect(),
            ..Secrets::default()
        };
        for name in named.union(declared) {
            let value = shell.map_or_else(
                || std::env::var(name).ok(),
                |shell| shell.get(name).cloned(),
            );
            match value
                .as_deref()
                .map(str::trim)
                .filter(|value| !value.is_empty())
            {
                Some(value) => {
                    let json = serde_json::Value::from(value).to_string();
                    let spellings = BTreeSet::from([value, &json[1..json.len() - 1]]);
                    secrets
                        .values
                        .extend(spellings.into_iter().map(str::to_owned));
                }
                None => secrets.lacking.extend(named.get(name).cloned()),
            }
        }
        secrets
    }

    pub fn mask(&self, text: &str) -> String {
        let mut masked = Vec::new();
        Masker::for_text(&self.values).feed(text.as_bytes(), true, &mut masked);
        String::from_utf8_lossy(&masked).into_owned()
    }

    fn file_masker(&self) -> Masker {
        let values = self
            .values
            .iter()
            .filter(|value| value.len() >= SECRET_BYTES_IN_FILES)
            .cloned()
            .collect();
        Masker {
            values,
            keeps_length: true,
            ..Masker::default()
        }
    }

    pub fn are_in(&self, path: &Path) -> io::Result<bool> {
        let masker = self.file_masker();
        Ok(!masker.values.is_empty() && masker.copy(File::open(path)?, &mut io::sink())?)
    }

    /// Overwrites each secret in a file with as many `*`, and says whether there was any.
    pub fn mask_file(&self, path: &Path) -> io::Result<bool> {
        if !self.are_in(path)? {
            return Ok(false);
        }
        // A new file, since the old one may have other names.
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        self.file_masker().copy(File::open(path)?, &mut draft)?;
        fs::set_permissions(draft.path(), path.metadata()?.permissions())?;
        draft.persist(path)?;
        Ok(true)
    }
}

/// Masks a stream that comes in parts. It holds back only an end that may be the start of a secret.
#[derive(Default)]
pub struct Masker {
    values: Vec<String>,
    keeps_length: bool,
    held: Vec<u8>,
    /// How much of `held` belongs to a secret that has been masked already.
    covered: usize,
    has_masked: bool,
}

impl Masker {
    pub fn for_text(values: &[String]) -> Masker {
        Masker {
            values: values.to_vec(),
            ..Masker::default()
        }
    }

    pub fn feed(&mut self, bytes: &[u8], is_last: bool, out: &mut Vec<u8>) {
        if self.values.is_empty() {
            return out.extend_from_slice(bytes);
        }
        self.held.extend_from_slice(bytes);
        let held = &self.held;
        let values = self.values.iter().map(String::as_bytes);
        let begun =
            |value: &[u8]| (1..value.len()).rfind(|&length| held.ends_with(&value[..length]));
        let settled = held.len()
            - values
                .clone()
                .filter(|_| !is_last)
                .filter_map(begun)
                .max()
                .unwrap_or(0);
        let mut found = Vec::new();
        for value in values {
            // Occurrences may overlap.
            let next = |from: usize| memchr::memmem::find(&held[from..], value).map(|at| from + at);
            let starts = std::iter::successors(next(0), |start| next(start + 1));
            found.extend(
                starts
                    .take_while(|&start| start < settled)
                    .map(|start| (start, start + value.len())),
            );
        }
        found.sort_unstable();
        self.has_masked |= !found.is_empty();
        let mut done = self.covered;
        for (start, end) in found {
            if start >= done {
                out.extend_from_slice(&held[done..start]);
                out.extend_from_slice(if self.keeps_length { b"" } else { b"***" });
            }
            let stars = if self.keeps_length {
                end.saturating_sub(done.max(start))
            } else {
                0
            };
            out.resize(out.len() + stars, b'*');
            done = done.max(end);
        }
        out.extend_from_slice(held.get(done..settled).unwrap_or_default());
        self.covered = done.saturating_sub(settled);
        self.held.drain(..settled);
    }

    /// Copies `source` to `target` with secrets masked. Returns whether there were any.
    fn copy(mut self, mut source: impl Read, target: &mut impl Write) -> io::Result<bool> {
        let mut part = vec![0; 1 << 17];
        let mut masked = Vec::new();
        loop {
            let length = source.read(&mut part)?;
            masked.clear();
            self.feed(&part[..length], length == 0, &mut masked);
            target.write_all(&masked)?;
            if length == 0 {
                return Ok(self.has_masked);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_split() {
        let values = ["abab", "abc", "bcd"].map(String::from);
        let text = b"x ababab abcd abc ab";
        for (keeps_length, expected) in
            [(false, "x *** *** *** ab"), (true, "x ****** **** *** ab")]
        {
            for size in 1..=text.len() {
                let mut masker = Masker {
                    keeps_length,
                    ..Masker::for_text(&values)
                };
                let mut out = Vec::new();
                text.chunks(size)
                    .for_each(|part| masker.feed(part, false, &mut out));
                masker.feed(&[], true, &mut out);
                assert_eq!(
                    String::from_utf8(out).unwrap(),
                    expected,
                    "in parts of {size}"
                );
            }
        }
    }
}
