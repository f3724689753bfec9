//! Finds the TensorBoard event files that a command writes, and turns their scalars into metrics.
//!
//! Searching a large folder takes a while, and the keeper must not be late with a signal. So a thread
//! does the reading, once the command has run for a moment.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use muster_proto::receipt::Metric;

use super::Capture;
use super::event_file::{self, Scalar};
use super::recorder::Recorder;
use super::track::{Origin, Source};
use crate::attempt::is_cache_or_environment;
use crate::storage::empty_folders::is_empty;

const READ_EVERY: Duration = Duration::from_millis(250);
/// The folders are searched for new files this often at most, and for at most a 500th of the time.
const SEARCH_EVERY: Duration = Duration::from_secs(1);
const SEARCH_REST: u32 = 500;
/// The thread waits when the keeper has this many values still to take.
const WAITING_VALUES: usize = 20_000;

/// Keras and its like write the same tags to a folder `train` and to one of these beside it.
const OTHER_SPLITS: &[&str] = &["dev", "eval", "test", "val", "valid", "validation"];

/// Whether a path names one of TensorBoard's event files.
pub fn is_event_file(name: &str) -> bool {
    name.rsplit('/')
        .next()
        .is_some_and(|file| file.contains("tfevents") && !file.ends_with(".profile-empty"))
}

/// A scalar or a warning that the [`Scanner`] has found.
enum Finding {
    Scalar { rank: u32, scalar: Scalar },
    Warning(String),
}

impl Finding {
    fn record(self, recorder: &mut Recorder) {
        match self {
            Finding::Scalar {
                rank,
                scalar: Scalar { tag, step, value },
            } => recorder.point(
                Origin {
                    source: Source::Tensorboard,
                    rank,
                },
                &tag,
                Metric(value),
                Some(step),
            ),
            Finding::Warning(warning) => recorder.warn(warning),
        }
    }
}

/// The keeper's handle on the [`Scanner`] and its thread.
pub struct EventFiles {
    /// The scanner, until the thread starts and takes it.
    scanner: Option<Scanner>,
    /// The channels to the thread: one for files that a listener has named, and one for what the
    /// thread has found.
    thread: Option<(Sender<Announcement>, Receiver<Finding>)>,
}

impl EventFiles {
    /// Prepares to follow the event files in the folders of `capture`, without their old content.
    pub fn new(capture: &Capture) -> EventFiles {
        let files = capture
            .old_event_files
            .iter()
            .map(|(path, size)| (path.clone(), FollowedFile::starting_at(*size)))
            .collect();
        let scanner = Scanner {
            folders: capture.folders.clone(),
            files,
            newest: HashMap::new(),
        };
        EventFiles {
            scanner: Some(scanner),
            thread: None,
        }
    }

    /// Adds a file, which may lie outside the folders that are searched.
    pub fn announce(&mut self, path: PathBuf, rank: u32) {
        match (&mut self.scanner, &self.thread) {
            (Some(scanner), _) => scanner.add(path).rank = rank,
            (_, Some((files, _))) => {
                files.send((path, rank)).ok();
            }
            (None, None) => {}
        }
    }

    /// Records what the thread has found since the last call. The first call starts the thread.
    pub fn take_new(&mut self, recorder: &mut Recorder) {
        if let Some(scanner) = self.scanner.take() {
            let (files, announced) = mpsc::channel();
            let (found, findings) = mpsc::sync_channel(WAITING_VALUES);
            let follow = move || {
                scanner.follow(&announced, &mut |finding| {
                    found.send(finding).ok();
                })
            };
            match std::thread::Builder::new().spawn(follow) {
                Ok(_) => self.thread = Some((files, findings)),
                Err(error) => {
                    recorder.warn(format!("TensorBoard's event files are not read: {error}"))
                }
            }
        }
        if let Some((_, findings)) = &self.thread {
            for finding in findings.try_iter().take(WAITING_VALUES) {
                finding.record(recorder);
            }
        }
    }

    /// Reads the files to their ends.
    pub fn finish(self, recorder: &mut Recorder) {
        if let Some(mut scanner) = self.scanner {
            scanner.search();
            scanner.read(&mut |finding| finding.record(recorder));
        }
        if let Some((files, findings)) = self.thread {
            drop(files);
            for finding in findings {
                finding.record(recorder);
            }
        }
    }
}

/// An event file, and the rank of the process that writes it.
type Announcement = (PathBuf, u32);

/// The state of reading one event file.
struct FollowedFile {
    /// How far it has been read. A damaged file has no offset.
    offset: Option<u64>,
    rank: u32,
    /// The metric that each of its tags stands for.
    names: HashMap<String, String>,
}

impl FollowedFile {
    fn starting_at(offset: u64) -> FollowedFile {
        FollowedFile {
            offset: Some(offset),
            rank: 0,
            names: HashMap::new(),
        }
    }
}

/// Searches folders for event files, and reads their new records.
struct Scanner {
    folders: Vec<PathBuf>,
    files: BTreeMap<PathBuf, FollowedFile>,
    /// For each metric and rank, the file and the step of its newest point.
    newest: HashMap<(String, u32), (PathBuf, u64)>,
}

impl Scanner {
    fn add(&mut self, path: PathBuf) -> &mut FollowedFile {
        self.files
            .entry(path)
            .or_insert_with(|| FollowedFile::starting_at(0))
    }

    /// Reads until `announced` closes, and then once more.
    fn follow(mut self, announced: &Receiver<Announcement>, report: &mut impl FnMut(Finding)) {
        let mut next_search = Instant::now();
        loop {
            let received = announced.recv_timeout(READ_EVERY);
            let is_last = received == Err(RecvTimeoutError::Disconnected);
            for (path, rank) in received.into_iter().chain(announced.try_iter()) {
                self.add(path).rank = rank;
            }
            let started = Instant::now();
            if is_last || next_search <= started {
                self.search();
                next_search = started + SEARCH_EVERY.max(started.elapsed() * SEARCH_REST);
            }
            self.read(report);
            if is_last {
                return;
            }
        }
    }

    fn search(&mut self) {
        let mut folders = self.folders.clone();
        folders.retain(|folder| {
            !folder
                .symlink_metadata()
                .is_ok_and(|found| is_empty(folder, &found))
        });
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                let Ok(kind) = entry.file_type() else {
                    continue;
                };
                if kind.is_dir() && !is_cache_or_environment(&entry.path()) {
                    folders.push(entry.path());
                } else if kind.is_file() && is_event_file(&entry.file_name().to_string_lossy()) {
                    self.add(entry.path());
                }
            }
        }
    }

    fn read(&mut self, report: &mut impl FnMut(Finding)) {
        for (path, file) in &mut self.files {
            let FollowedFile {
                offset: Some(offset),
                rank,
                names,
            } = file
            else {
                continue;
            };
            let read = event_file::read(path, offset, |Scalar { tag, step, value }| {
                // Lightning writes this placeholder so that TensorBoard shows its hyperparameters.
                if tag == "hp_metric" && value == -1.0 {
                    return;
                }
                // The file that has already reported this metric at this step, if another one has.
                let earlier_writer = |name: &String| {
                    let (other, newest_step) = self.newest.get(&(name.clone(), *rank))?;
                    (other != path && step <= *newest_step).then_some(other)
                };
                let name = names.entry(tag).or_insert_with_key(|tag| {
                    let name = metric_name(path, tag);
                    let is_another_run =
                        earlier_writer(&name).is_some_and(|other| are_two_runs(path, other));
                    if is_another_run {
                        format!("{}/{name}", folder_name(path))
                    } else {
                        name
                    }
                });
                if earlier_writer(name).is_none() {
                    self.newest
                        .insert((name.clone(), *rank), (path.clone(), step));
                    report(Finding::Scalar {
                        rank: *rank,
                        scalar: Scalar {
                            tag: name.clone(),
                            step,
                            value,
                        },
                    });
                }
            });
            if let Some(error) = read
                .err()
                .filter(|error| error.kind() != io::ErrorKind::NotFound)
            {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                report(Finding::Warning(format!(
                    "the rest of the event file {name} was not read: {error}"
                )));
                file.offset = None;
            }
        }
    }
}

/// Whether two files with the same steps are of two runs, as the folds of a cross-validation are. Otherwise one
/// is a copy of the other, or they come from two processes of one training that nobody has told the ranks of.
fn are_two_runs(one: &Path, other: &Path) -> bool {
    let is_of_a_rank = |file: &Path| folder_name(file).to_lowercase().contains("rank");
    folder_name(one) != folder_name(other) && !is_of_a_rank(one) && !is_of_a_rank(other)
}

fn folder_name(file: &Path) -> &str {
    file.parent()
        .and_then(|folder| folder.file_name()?.to_str())
        .unwrap_or_default()
}

/// The name of the file's folder, if that holds another split than the folder `train` beside it.
fn split_of(file: &Path) -> Option<&str> {
    let has_sibling = || {
        file.parent()
            .is_some_and(|folder| folder.with_file_name("train").is_dir())
    };
    Some(folder_name(file)).filter(|name| OTHER_SPLITS.contains(name) && has_sibling())
}

/// Returns the metric's name for a tag in `file`. TensorBoard tells curves with one tag apart by
/// their folders. A metric needs a name of its own.
fn metric_name(file: &Path, tag: &str) -> String {
    match (part_of_group(file, tag), split_of(file)) {
        (Some(part), _) => format!("{tag}/{part}"),
        (_, Some(split)) if !tag.starts_with(split) => format!("{split}/{tag}"),
        _ => tag.to_owned(),
    }
}

/// `add_scalars("loss", {"val": …})` writes the tag `loss` below the main writer's folder: PyTorch in
/// `loss_val`, and tensorboardX in `loss/val`. For such a file this gives `val`.
fn part_of_group<'a>(file: &'a Path, tag: &str) -> Option<&'a str> {
    let folder = file.parent()?;
    let above = folder.parent()?;
    let (part, main_folder) = match folder_name(file).strip_prefix(&(tag.replace('/', "_") + "_")) {
        Some(part) => (part, above),
        None if above.ends_with(tag) => (
            folder_name(file),
            above.ancestors().nth(tag.split('/').count())?,
        ),
        None => return None,
    };
    let mut beside = main_folder.read_dir().ok()?.flatten();
    beside
        .any(|entry| is_event_file(&entry.file_name().to_string_lossy()))
        .then_some(part)
}
