//! Warns when a plan will probably not use the files that its author expects, such as when a command names a file
//! that is not in the snapshot.

use std::collections::HashSet;
use std::path::Path;

use muster_client::snapshot::Snapshot;
use muster_proto::files::InnerPath;
use muster_proto::plan::{Block, Command, Params, Plan, checkpoint_folder};

/// The commands of a plan with more entries than this were written by a program, and repeat themselves.
const ENTRIES_READ: usize = 100;

/// Each of these words may cost a search through the snapshot.
const WORDS_LOOKED_UP: usize = 200;

/// Returns at most one note of each kind.
pub fn for_plan(plan: &Plan, snapshot: &Snapshot) -> Vec<String> {
    let entries = || plan.units.iter().take(ENTRIES_READ);
    let commands = entries()
        .map(Block::command)
        .chain(plan.setup.iter().map(|setup| &setup.run));
    let mut seen = HashSet::new();
    let words: Vec<&str> = commands
        .flat_map(words_of)
        .filter(|word| seen.insert(*word))
        .collect();
    let outside = words
        .iter()
        .find_map(|word| file_outside(word, &snapshot.folder));
    let live = words.iter().find_map(|word| live_script(word, snapshot));
    let stale = entries().find_map(|it| stale_checkpoint(it.spec.checkpoint.as_ref()?, snapshot));
    let ignored = words
        .iter()
        .take(WORDS_LOOKED_UP)
        .find_map(|word| ignored_input(word, snapshot));
    [outside, live, stale, ignored]
        .into_iter()
        .flatten()
        .collect()
}

fn words_of(command: &Command) -> impl Iterator<Item = &str> {
    let texts = match command {
        Command::Shell(script) => std::slice::from_ref(script),
        Command::Exec(words) => words,
    };
    let ends_a_word = |letter: char| letter.is_whitespace() || "=;&|<>()'\"".contains(letter);
    texts
        .iter()
        .flat_map(move |text| text.split(ends_a_word))
        .filter(|word| !word.is_empty())
}

/// Returns a note if a command names a file of the repository that lies above the snapshot's folder.
fn file_outside(word: &str, folder: &Path) -> Option<String> {
    let looks_like_a_file = word.contains(['.', '/']) && !word.starts_with(['/', '-', '$']);
    if !looks_like_a_file {
        return None;
    }
    let repository = folder
        .ancestors()
        .position(|ancestor| ancestor.join(".git").exists());
    let current = std::env::current_dir()
        .ok()
        .and_then(|current| folder.ancestors().position(|ancestor| ancestor == current));
    let most_levels = repository.or(current).unwrap_or(0);
    let climbs = word.split('/').take_while(|part| *part == "..").count();
    let levels = if climbs > 0 {
        folder.join(word).is_file().then_some(climbs)?
    } else {
        // The word may also be a module, as in `python -m package.train`.
        let module = format!("{}.py", word.replace('.', "/"));
        let has_file =
            |folder: &Path| folder.join(word).is_file() || folder.join(&module).is_file();
        folder
            .ancestors()
            .take(most_levels + 1)
            .position(has_file)
            .filter(|&levels| levels > 0)?
    };
    let code = vec![".."; levels].join("/");
    Some(format!(
        "{word} is not in the snapshot, which holds only {}; add `code: {code}` to the plan to take the folder \
         above it, in which commands then start",
        folder.display()
    ))
}

/// Returns a note if a command names a program or a data set of the project that an ignore file keeps out of the snapshot.
/// Other ignored paths are more likely to be what an earlier run wrote.
fn ignored_input(word: &str, snapshot: &Snapshot) -> Option<String> {
    let inner: InnerPath = word
        .trim_start_matches("./")
        .trim_end_matches('/')
        .parse()
        .ok()?;
    let live = snapshot.folder.join(&inner);
    let is_input = inner.as_str().contains("data")
        || inner.as_str().contains("/bin/")
        || word.ends_with(".py");
    let tree = &snapshot.tree;
    let mut paths = tree
        .files
        .iter()
        .map(|file| &file.path)
        .chain(tree.links.iter().map(|link| &link.path))
        .chain(&tree.folders);
    let leads_to_input = |path: &InnerPath| {
        Path::new(path.as_str()).starts_with(&inner) || Path::new(word).starts_with(path)
    };
    (is_input && live.exists() && !paths.any(leads_to_input)).then(|| {
        format!(
            "{word} is ignored, so it is not in the snapshot; to use it where it is, write {}",
            live.display()
        )
    })
}

/// Returns a note if a command names a script of the project by its absolute path, which leads past the snapshot.
fn live_script(word: &str, snapshot: &Snapshot) -> Option<String> {
    let inner = Path::new(word)
        .strip_prefix(&snapshot.folder)
        .ok()?
        .to_str()?;
    let is_script = inner.ends_with(".py") || inner.ends_with(".sh");
    (is_script && snapshot.tree.files.iter().any(|file| file.path.as_str() == inner)).then(|| {
        format!("{word} is the live file, which may change before a unit starts; write {inner} to run the snapshot")
    })
}

/// Returns a note if the folder for checkpoints holds what an earlier run by hand left there.
fn stale_checkpoint(pattern: &str, snapshot: &Snapshot) -> Option<String> {
    let folder = checkpoint_folder(pattern, &Params::new()).ok()?;
    let is_inside = |path: &str| {
        path.strip_prefix(folder.as_str())
            .is_some_and(|rest| rest.starts_with('/'))
    };
    let file = snapshot
        .tree
        .files
        .iter()
        .find(|file| is_inside(file.path.as_str()) && file.size > 0)?;
    Some(format!(
        "the checkpoint folder is in the snapshot, so every unit starts with {} and the other files there; \
         list {folder}/ in .musterignore to start without them",
        file.path
    ))
}
