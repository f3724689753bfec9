//! The secrets of an attempt, and how they are kept out of all that leaves the worker.
//!
//! This guards against accidents. A unit that encodes a secret before it prints it is not caught.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use muster_proto::limits::SECRET_BYTES_IN_FILES;
use muster_proto::secrets::{PrivateKey, Values};
use muster_proto::wire::{Grant, ShellEnv};

/// The secrets that concern one attempt.
#[derive(Default)]
pub struct Secrets {
    /// The values to mask, both plain and escaped as in JSON.
    pub values: Vec<String>,
    /// The names that the unit asks for and that have no value here.
    pub lacking: Vec<String>,
    /// The worker's own secrets that the unit does not ask for.
    pub hidden_variables: Vec<String>,
    /// The secrets of the job's owner, which came sealed in the grant.
    pub personal: Values,
    /// Whether the grant has secrets that this home's key does not open.
    pub are_unreadable: bool,
}

impl Secrets {
    /// Looks up the secrets that are `named` by the unit or `declared` by the worker. A named one comes from
    /// the `personal` ones of the job's owner if it is there, and otherwise from `shell` or the worker's environment.
    pub fn find(
        named: &BTreeSet<String>,
        declared: &BTreeSet<String>,
        shell: Option<&ShellEnv>,
        personal: Values,
    ) -> Secrets {
        let mut secrets = Secrets {
            hidden_variables: declared.difference(named).cloned().collect(),
            ..Secrets::default()
        };
        for name in named.union(declared) {
            let inherited = shell.map_or_else(
                || std::env::var(name).ok(),
                |shell| shell.get(name).cloned(),
            );
            let values = [personal.get(name), inherited.as_ref()]
                .into_iter()
                .flatten();
            let mut has_value = false;
            for value in values
                .map(|value| value.trim())
                .filter(|value| !value.is_empty())
            {
                secrets.mask_also(value);
                has_value = true;
            }
            if !has_value && named.contains(name) {
                secrets.lacking.push(name.clone());
            }
        }
        secrets.personal = personal;
        secrets
    }

    /// Returns the secrets of a grant, with those of its owner opened by `key`.
    pub fn of_grant(
        grant: &Grant,
        key: Option<&PrivateKey>,
        declared: &BTreeSet<String>,
        shell: Option<&ShellEnv>,
    ) -> Secrets {
        let personal = match &grant.secrets {
            Some(sealed) => key.and_then(|key| sealed.open(grant.token, key)),
            None => Some(Values::new()),
        };
        Secrets {
            are_unreadable: personal.is_none(),
            ..Secrets::find(
                &grant.spec.secrets,
                declared,
                shell,
                personal.unwrap_or_default(),
            )
        }
    }

    fn mask_also(&mut self, value: &str) {
        let json = serde_json::Value::from(value).to_string();
        let spellings = BTreeSet::from([value, &json[1..json.len() - 1]]);
        self.values.extend(spellings.into_iter().map(str::to_owned));
    }

    /// Returns `text` with `***` in place of each secret.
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

    /// Whether a file holds a secret that is long enough to be masked in files.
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
    /// Whether each byte of a secret becomes a `*`, so that offsets in a file stay right.
    keeps_length: bool,
    /// The end of the stream that has not been passed on yet.
    held: Vec<u8>,
    /// How much of `held` belongs to a secret that has been masked already.
    covered: usize,
    has_masked: bool,
}

impl Masker {
    /// Returns a masker that puts `***` in place of each of `values`.
    pub fn for_text(values: &[String]) -> Masker {
        Masker {
            values: values.to_vec(),
            ..Masker::default()
        }
    }

    /// Takes the next part of the stream, and appends to `out` what can be masked so far.
    pub fn feed(&mut self, bytes: &[u8], is_last: bool, out: &mut Vec<u8>) {
        if self.values.is_empty() {
            return out.extend_from_slice(bytes);
        }
        self.held.extend_from_slice(bytes);
        let undecided = if is_last {
            0
        } else {
            self.unfinished_secret_length()
        };
        let settled = self.held.len() - undecided;
        let mut done = self.covered;
        for (start, end) in self.occurrences_before(settled) {
            self.has_masked = true;
            if start >= done {
                out.extend_from_slice(&self.held[done..start]);
                if !self.keeps_length {
                    out.extend_from_slice(b"***");
                }
            }
            if self.keeps_length {
                let stars = end.saturating_sub(done.max(start));
                out.resize(out.len() + stars, b'*');
            }
            done = done.max(end);
        }
        out.extend_from_slice(self.held.get(done..settled).unwrap_or_default());
        self.covered = done.saturating_sub(settled);
        self.held.drain(..settled);
    }

    /// Returns the length of the longest end of `held` with which a secret begins.
    fn unfinished_secret_length(&self) -> usize {
        let begun = |value: &String| {
            (1..value.len()).rfind(|&length| self.held.ends_with(&value.as_bytes()[..length]))
        };
        self.values.iter().filter_map(begun).max().unwrap_or(0)
    }

    /// Returns the start and the end of each secret in `held` that starts before `limit`, in order.
    /// They may overlap.
    fn occurrences_before(&self, limit: usize) -> Vec<(usize, usize)> {
        let mut occurrences = Vec::new();
        for value in &self.values {
            let mut from = 0;
            while let Some(at) = memchr::memmem::find(&self.held[from..], value.as_bytes())
                && from + at < limit
            {
                let start = from + at;
                occurrences.push((start, start + value.len()));
                from = start + 1;
            }
        }
        occurrences.sort_unstable();
        occurrences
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
