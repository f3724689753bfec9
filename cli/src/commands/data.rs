//! `muster data`: adds, lists and removes the data sets that the pool stores.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use muster_client::{Client, data_set};
use muster_proto::data::{AddDataSet, DataSetChange, DataSetRow};
use muster_proto::ids::parse_name;
use muster_proto::{Hash, features, text};
use serde::Serialize;

use super::print_result;
use crate::show::{self, Table};
use crate::{CommandResult, Global, submission};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a folder in the pool, for units with `data: [NAME]`. Adding it again sends only what changed
    #[command(after_help = "Examples:
  muster data add c4 /mnt/c4
  muster run --data c4 -- sh -c 'ls $MUSTER_DATA/c4/'")]
    Add {
        /// The name by which units ask for it
        #[arg(value_parser = parse_name)]
        name: String,
        /// The folder that holds its files
        dir: PathBuf,
    },
    /// List the data sets, and the workers that have a copy
    List,
    /// Remove a data set. Jobs that were submitted with it keep it until they end
    Remove {
        /// The data set's name
        #[arg(value_parser = parse_name)]
        name: String,
    },
}

/// The result of `data add`.
#[derive(Serialize)]
struct Added {
    #[serde(flatten)]
    change: DataSetChange,
    sent_files: u64,
    sent_bytes: u64,
}

pub fn run(global: &Global, command: Command) -> CommandResult {
    let client = global.connect()?;
    submission::check_features(&client, [features::STORED_DATA])?;
    match command {
        Command::Add { name, dir } => add(global, name, &dir),
        Command::List => list(global, &client),
        Command::Remove { name } => {
            let change: DataSetChange = client.post(&format!("/data/{name}/remove"), &())?;
            let outcome = print_result(global, &change, || {
                Ok(outln!("{name} is removed; `muster gc` frees its space")?)
            });
            show::notes(&change.notes);
            outcome
        }
    }
}

fn add(global: &Global, name: String, dir: &Path) -> CommandResult {
    let folder = data_set::read(dir)?;
    show::notes(&folder.warning);
    // An idle local pool may have stopped while a large folder was hashed.
    let client = global.connect()?;
    client.disable_timeout();
    let mut sent: HashSet<Hash> = client.upload_missing(&folder.blobs)?.into_iter().collect();
    let tree = folder.tree;
    let mut added = Added {
        change: client.post("/data", &AddDataSet { name, tree })?,
        sent_files: 0,
        sent_bytes: 0,
    };
    for file in folder.files.iter().filter(|it| sent.remove(&it.sha256)) {
        added.sent_files += 1;
        added.sent_bytes += file.size;
    }
    let outcome = print_result(global, &added, || {
        let set = &added.change.set;
        let verb = match added.change.previous {
            None => "added",
            Some(previous) if previous == tree => "unchanged",
            Some(_) => "replaced",
        };
        outln!(
            "{} is {verb}: {}, {}, hash {tree:.12}; sent {} ({})",
            set.name,
            text::count(set.files, "file"),
            text::bytes(set.bytes),
            text::count(added.sent_files, "file"),
            text::bytes(added.sent_bytes)
        )?;
        Ok(outln!(
            "a unit with `data: [{0}]` finds it at $MUSTER_DATA/{0}",
            set.name
        )?)
    });
    show::notes(&added.change.notes);
    outcome
}

fn list(global: &Global, client: &Client) -> CommandResult {
    let rows: Vec<DataSetRow> = client.get("/data", &[])?;
    print_result(global, &rows, || {
        if rows.is_empty() {
            return Ok(outln!(
                "the pool stores no data set; `muster data add NAME DIR` adds one"
            )?);
        }
        let mut table = Table::new(["name", "hash", "files", "size", "owner", "added", "workers"]);
        for row in &rows {
            table.row([
                row.set.name.clone(),
                format!("{:.12}", row.set.tree),
                row.set.files.to_string(),
                text::bytes(row.set.bytes),
                row.set.owner.clone(),
                show::time(row.added),
                text::some_of(row.workers.iter().map(ToString::to_string), 6),
            ]);
        }
        table.print()?;
        for row in rows.iter().filter(|row| !row.declared_by.is_empty()) {
            show::note(format!(
                "new jobs do not get the stored `{}`, since that name is declared with --data on {}",
                row.set.name,
                text::some_of(row.declared_by.iter().map(ToString::to_string), 6)
            ));
        }
        Ok(())
    })
}
