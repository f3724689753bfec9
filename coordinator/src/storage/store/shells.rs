//! Stores the "shell" of each job on the local pool: the environment variables with which the job was submitted.
//! Each shell is stored as its differences from a base that many jobs share.
//!
//! A shell often has 10 KB of variables, and a failed job keeps its shell for a retry. Jobs that are submitted
//! one after another differ in a few variables at most. A base is removed with the last job that uses it.

use std::collections::BTreeMap;

use muster_proto::JobId;
use muster_proto::files::to_json;
use muster_proto::wire::ShellEnv;
use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};
use serde::{Deserialize, Serialize};

use super::tables::parse;
use crate::storage::error::{Error, Result};

/// Whole shells by job, as earlier releases stored them. They are read and removed, and no longer written.
const WHOLE: TableDefinition<u64, &[u8]> = TableDefinition::new("shells");
/// The [`Differences`] of each job.
const DIFFERENCES: TableDefinition<u64, &[u8]> = TableDefinition::new("shell_differences");
/// The bases, by their numbers.
const BASES: TableDefinition<u64, &[u8]> = TableDefinition::new("shell_bases");
/// An empty entry for each base and each job that uses it. See [`use_key`].
const USES: TableDefinition<u128, &[u8]> = TableDefinition::new("shell_uses");

/// A shell that differs from the newest base by more than this becomes a base itself.
const DIFFERENCE_BYTES: usize = 1 << 10;
const WHAT: &str = "a job's environment";

#[derive(Serialize, Deserialize)]
struct Differences {
    base: u64,
    /// The variables that differ from the base. One without a value is not set.
    variables: BTreeMap<String, Option<String>>,
}

fn use_key(base: u64, job: u64) -> u128 {
    u128::from(base) << 64 | u128::from(job)
}

impl Differences {
    fn between(number: u64, base: &ShellEnv, shell: &ShellEnv) -> Differences {
        let mut variables = BTreeMap::new();
        for name in base.keys().chain(shell.keys()) {
            if base.get(name) != shell.get(name) {
                variables.insert(name.clone(), shell.get(name).cloned());
            }
        }
        Differences {
            base: number,
            variables,
        }
    }
}

/// Makes the tables that a store lacks.
pub fn prepare(transaction: &WriteTransaction) -> Result<()> {
    for table in [WHOLE, DIFFERENCES, BASES] {
        transaction.open_table(table)?;
    }
    transaction.open_table(USES)?;
    Ok(())
}

/// The shell of a job, if it has one.
pub fn read(transaction: &ReadTransaction, job: JobId) -> Result<Option<ShellEnv>> {
    if let Some(whole) = transaction.open_table(WHOLE)?.get(job.0)? {
        return parse(whole.value(), WHAT);
    }
    let by_job = transaction.open_table(DIFFERENCES)?;
    let Some(stored) = by_job.get(job.0)? else {
        return Ok(None);
    };
    let differences: Differences = parse(stored.value(), WHAT)?;
    let bases = transaction.open_table(BASES)?;
    let base = bases.get(differences.base)?;
    let base = base.ok_or_else(|| Error::Damaged(format!("the environment of {job} is gone")))?;
    let mut shell: ShellEnv = parse(base.value(), WHAT)?;
    for (name, value) in differences.variables {
        match value {
            Some(value) => shell.insert(name, value),
            None => shell.remove(&name),
        };
    }
    Ok(Some(shell))
}

/// Replaces the shell of a job, or removes it.
pub fn write(transaction: &WriteTransaction, job: JobId, shell: Option<&ShellEnv>) -> Result<()> {
    remove(transaction, job)?;
    let Some(shell) = shell else { return Ok(()) };
    let differences = differences_from_a_base(transaction, shell)?;
    transaction
        .open_table(DIFFERENCES)?
        .insert(job.0, &to_json(&differences)[..])?;
    transaction
        .open_table(USES)?
        .insert(use_key(differences.base, job.0), &[][..])?;
    Ok(())
}

/// Compares `shell` with the newest base, or stores it as a new one.
fn differences_from_a_base(
    transaction: &WriteTransaction,
    shell: &ShellEnv,
) -> Result<Differences> {
    let mut bases = transaction.open_table(BASES)?;
    let mut next = 0;
    if let Some((number, base)) = bases.last()? {
        let differences = Differences::between(number.value(), &parse(base.value(), WHAT)?, shell);
        if to_json(&differences).len() <= DIFFERENCE_BYTES {
            return Ok(differences);
        }
        next = number.value() + 1;
    }
    bases.insert(next, &to_json(shell)[..])?;
    Ok(Differences {
        base: next,
        variables: BTreeMap::new(),
    })
}

fn remove(transaction: &WriteTransaction, job: JobId) -> Result<()> {
    transaction.open_table(WHOLE)?.remove(job.0)?;
    let mut differences = transaction.open_table(DIFFERENCES)?;
    let Some(removed) = differences.remove(job.0)? else {
        return Ok(());
    };
    let base = parse::<Differences>(removed.value(), WHAT)?.base;
    let mut uses = transaction.open_table(USES)?;
    uses.remove(use_key(base, job.0))?;
    if uses
        .range(use_key(base, 0)..=use_key(base, u64::MAX))?
        .next()
        .is_none()
    {
        transaction.open_table(BASES)?.remove(base)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use redb::{Database, ReadableDatabase, ReadableTableMetadata};

    use super::*;

    #[test]
    fn shells_come_back_whole_and_a_base_goes_with_its_last_job() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::create(folder.path().join("store")).unwrap();
        let shell = |pairs: &[(&str, &str)]| -> ShellEnv {
            pairs
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect()
        };
        let shells = [
            shell(&[("OF", "an earlier release")]),
            shell(&[("A", "1"), ("B", "2")]),
            shell(&[("A", "3"), ("C", "")]),
            shell(&[("LONG", &"x".repeat(DIFFERENCE_BYTES))]),
        ];
        let transaction = database.begin_write().unwrap();
        prepare(&transaction).unwrap();
        transaction
            .open_table(WHOLE)
            .unwrap()
            .insert(0, &to_json(&shells[0])[..])
            .unwrap();
        for (job, shell) in (0..).zip(&shells).skip(1) {
            write(&transaction, JobId(job), Some(shell)).unwrap();
        }
        transaction.commit().unwrap();

        for ((job, shell), bases_left) in (0..).map(JobId).zip(&shells).zip([2, 2, 1, 0]) {
            assert_eq!(
                read(&database.begin_read().unwrap(), job).unwrap().as_ref(),
                Some(shell)
            );
            let transaction = database.begin_write().unwrap();
            write(&transaction, job, None).unwrap();
            assert_eq!(
                transaction.open_table(BASES).unwrap().len().unwrap(),
                bases_left
            );
            transaction.commit().unwrap();
            assert_eq!(read(&database.begin_read().unwrap(), job).unwrap(), None);
        }
    }
}
