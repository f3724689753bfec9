//! What an attempt has made: artifacts, metrics, its log, and why it failed.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use muster_proto::files::{Artifacts, File, InnerPath, Tree};
use muster_proto::plan::document::{self, Value};
use muster_proto::plan::globs;
use muster_proto::receipt::{Log, Metric, Metrics, Outcome};
use muster_proto::role::last_object;
use muster_proto::{limits, log, text};

use super::workspace::{CHECKPOINT, OUT, WORK, is_executable, list};
use super::{Attempt, Trouble, checkpoint};
use crate::keeper::{Ended, is_metric_name};

/// How much of a log's end is searched for the cause of a failure, and for a score.
const TAIL_BYTES: u64 = 32 << 10;
const METRICS_FILE_BYTES: u64 = 1 << 20;

type Found = BTreeMap<InnerPath, (PathBuf, fs::Metadata)>;

impl Attempt<'_> {
    pub(super) fn disk_is_full(&self) -> bool {
        rustix::fs::statvfs(&self.folder).is_ok_and(|disk| disk.f_bavail * disk.f_frsize < 16 * limits::MIB)
    }

    pub(super) fn log_tail(&self, log_bytes: u64) -> Vec<u8> {
        let (mut tail, mut offset) = (Vec::new(), log_bytes.saturating_sub(TAIL_BYTES));
        while let Some((at, part)) =
            log::read(&self.scratch("log"), offset, TAIL_BYTES as usize).ok().filter(|it| !it.1.is_empty())
        {
            offset = at + part.len() as u64;
            tail.extend(part);
        }
        tail
    }

    pub(super) fn store_log(&mut self, folder: &Path) -> io::Result<Option<Log>> {
        if !folder.exists() {
            return Ok(None);
        }
        let joined = self.scratch("joined-log");
        let cut = log::join(folder, &mut fs::File::create(&joined)?)?;
        let (sha256, size) = self.parcel.add_file(&joined)?;
        Ok(Some(Log { sha256, size, cut }))
    }

    pub(super) fn collect(&mut self, ended: &Ended) -> Result<(), Trouble> {
        if ended.log_bytes > 0 {
            self.receipt.log = self.store_log(&self.scratch("log"))?;
        }
        if ended.has_series {
            self.receipt.series = Some(self.parcel.add_file(&self.scratch("series"))?.0);
        }
        if self.receipt.outcome != Outcome::Succeeded
            && self.task.control.stopped() != Some(muster_proto::wire::Stop::Outranked)
        {
            let folder = self.folder.join(CHECKPOINT);
            match checkpoint::unfit(&folder, &self.task.secrets)? {
                Some(why) => self.receipt.warnings.push(why),
                None => self.receipt.checkpoint = checkpoint::pack(&folder, &mut self.parcel)?,
            }
        }
        // Another attempt will make them.
        if matches!(self.receipt.outcome, Outcome::HandedBack | Outcome::Fault) {
            return Ok(());
        }
        let found = self.find_artifacts()?;
        if found.len() > limits::FILES {
            return Err(Trouble::Unit(format!(
                "it made {} files, and the limit is {}: archive them",
                found.len(),
                limits::FILES
            )));
        }
        let found = self.make_fit_to_leave(found)?;
        if let Some((path, _)) =
            found.iter().find(|(name, _)| name.as_str() == "metrics.json").map(|(_, found)| found)
        {
            self.receipt.warnings.extend(read_metrics(path, &mut self.receipt.metrics).err());
        }
        if let Some(name) =
            self.grant.spec.score_as.as_ref().filter(|name| !self.receipt.metrics.contains_key(*name))
        {
            // Python writes these, and JSON has none of them.
            let tail = String::from_utf8_lossy(&self.log_tail(ended.log_bytes)).into_owned();
            let tail =
                ["NaN", "-Infinity", "Infinity"].iter().fold(tail, |tail, it| tail.replace(it, "null"));
            let score =
                last_object(tail.as_bytes()).and_then(|said| said.get("score").or(said.get(name))?.as_f64());
            self.receipt.metrics.extend(score.map(|score| (name.clone(), Metric(score))));
        }
        self.receipt.files = self.store(found)?;
        Ok(())
    }

    /// All of `$MUSTER_OUT`, and what `outputs` and `bulky` name in the working folder.
    fn find_artifacts(&mut self) -> Result<Found, Trouble> {
        let (out, work, grant) = (self.folder.join(OUT), self.folder.join(WORK), self.grant);
        let (made, left) = (list(&out)?, list(&work)?);
        let mut found: Found =
            made.files.into_iter().map(|(name, it)| (name.clone(), (out.join(name), it))).collect();
        let patterns = [&grant.spec.outputs[..], &grant.spec.bulky[..]].concat();
        if left.files.is_empty() && patterns.is_empty() && made.others.is_empty() {
            return Ok(found);
        }
        let named = globs(&patterns, &grant.params).map_err(Trouble::Unit)?;
        let submitted: HashSet<&InnerPath> = self.snapshot.files.iter().map(|file| &file.path).collect();
        let (mut skipped, mut uncollected) = (made.others, Vec::new());
        skipped.extend(left.others.into_iter().filter(|name| named.is_match(name)));
        for (name, metadata) in left.files {
            match named.is_match(&name) {
                true if found.contains_key(&name) => {
                    self.receipt.warnings.push(format!("{name} is taken from $MUSTER_OUT only"))
                }
                true => drop(found.insert(name.clone(), (work.join(name), metadata))),
                false if submitted.contains(&name) || is_litter(name.as_str()) => {}
                false => uncollected.push(name.to_string()),
            }
        }
        self.receipt.uncollected = uncollected.into_iter().take(10).collect();
        self.receipt.warnings.truncate(10);
        if !skipped.is_empty() {
            let names = text::some_of(&skipped, 3);
            self.receipt
                .warnings
                .push(format!("only regular files with UTF-8 names are artifacts, so not {names}"));
        }
        for pattern in grant.spec.outputs.iter().filter(|_| self.receipt.outcome == Outcome::Succeeded) {
            let one = globs(std::slice::from_ref(pattern), &grant.params).map_err(Trouble::Unit)?;
            if !found.keys().any(|name| one.is_match(name)) {
                self.receipt.warnings.push(format!("`{pattern}` in `outputs` matched no file"));
            }
        }
        Ok(found)
    }

    /// Makes each file readable, and masks the secrets in it and in its name.
    fn make_fit_to_leave(&mut self, found: Found) -> Result<Found, Trouble> {
        let (secrets, mut fit, mut masked) = (&self.task.secrets, Found::new(), Vec::new());
        for (path, (source, metadata)) in found {
            if metadata.permissions().mode() & 0o400 == 0 {
                fs::set_permissions(&source, fs::Permissions::from_mode(0o600))?;
            }
            let name: InnerPath = secrets.mask(path.as_str()).parse().map_err(Trouble::Unit)?;
            masked.extend((secrets.mask_file(&source)? || name != path).then(|| name.to_string()));
            if fit.insert(name, (source, metadata)).is_some() {
                return Err(Trouble::Unit("the names of two artifacts differ only in a secret".to_owned()));
            }
        }
        let warning = format!("a secret was overwritten with `*` in {}", text::some_of(&masked, 3));
        self.receipt.warnings.extend((!masked.is_empty()).then_some(warning));
        Ok(fit)
    }

    fn store(&mut self, found: Found) -> Result<Artifacts, Trouble> {
        let bulky = (!found.is_empty())
            .then(|| globs(&self.grant.spec.bulky, &self.grant.params))
            .transpose()
            .map_err(Trouble::Unit)?;
        let mut tree = Tree::default();
        for (path, (source, metadata)) in found {
            let bulky = bulky.as_ref().is_some_and(|globs| globs.is_match(&path));
            let (sha256, size) = if bulky {
                self.parcel.add_bulky(&self.worker, &source)?
            } else {
                self.parcel.add_file(&source)?
            };
            tree.files.push(File { path, sha256, size, executable: is_executable(&metadata), bulky });
        }
        tree.check().map_err(|why| Trouble::Unit(format!("its artifacts clash: {why}")))?;
        if tree.files.len() <= limits::INLINE_FILES {
            return Ok(Artifacts::Listed(tree.files));
        }
        let size_of =
            |all: bool| tree.files.iter().filter(|file| all || file.bulky).map(|file| file.size).sum();
        let (count, size, bulky_size) = (tree.files.len() as u64, size_of(true), size_of(false));
        Ok(Artifacts::Stored { tree: self.parcel.add_bytes(tree.encode())?, count, size, bulky_size })
    }
}

/// Adds the numbers in `metrics.json`, nested ones under dotted names. It is read as a plan is,
/// because Python writes `NaN`, which JSON does not have.
pub fn read_metrics(path: &Path, metrics: &mut Metrics) -> Result<(), String> {
    let bytes =
        path.metadata().is_ok_and(|it| it.len() <= METRICS_FILE_BYTES).then(|| fs::read(path).ok()).flatten();
    let root =
        bytes.and_then(|bytes| document::parse(&bytes, false).ok()).filter(|root| root.fields().is_ok());
    let root = root.ok_or("metrics.json was not read: it must be one JSON object of up to 1 MiB")?;
    let mut pending = vec![(String::new(), &root)];
    while let Some((name, node)) = pending.pop() {
        match &node.value {
            Value::Map(fields) => {
                let dot = if name.is_empty() { "" } else { "." };
                pending.extend(
                    fields.iter().rev().map(|field| (format!("{name}{dot}{}", field.key), &field.node)),
                );
            }
            Value::Text { text, quoted: false }
                if is_metric_name(&name) && metrics.len() < limits::METRICS =>
            {
                metrics.extend(text.parse().ok().map(|value| (name, Metric(value))));
            }
            _ => {}
        }
    }
    Ok(())
}

/// What tools leave in any folder in which they run.
fn is_litter(path: &str) -> bool {
    path.split('/').any(|part| part.starts_with('.') || part == "__pycache__" || part.ends_with(".egg-info"))
}
