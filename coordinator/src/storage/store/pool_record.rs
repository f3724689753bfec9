//! Stores the pool's record. Each worker has a row of its own, so that a change costs the same in a pool of any size.
//!
//! Earlier releases keep the workers inside the record, and know no rows. A small pool's record still has a copy of
//! them, so that such a release can open its store. Where that copy exists, the rows are made from it at each start.

use muster_engine::queue::{PoolChange, PoolRecord};
use muster_proto::files::to_json;
use redb::{
    ReadTransaction, ReadableTable, ReadableTableMetadata, TableDefinition, WriteTransaction,
};
use serde_json::{Map, Value};

use super::tables::{META, parse};
use crate::storage::error::{Error, Result};

const WORKERS: TableDefinition<&str, &[u8]> = TableDefinition::new("workers");
/// A record has a copy of up to this many workers.
const COPIED_WORKERS: u64 = 64;
const WHAT: &str = "the list of workers";

type Fields = Map<String, Value>;

/// Makes the table of workers, from the record's copy if it has one.
pub fn prepare(transaction: &WriteTransaction) -> Result<()> {
    let mut rows = transaction.open_table(WORKERS)?;
    let meta = transaction.open_table(META)?;
    let Some(record) = meta.get("pool")? else {
        return Ok(());
    };
    if let Some(Value::Object(copy)) = parse::<Fields>(record.value(), WHAT)?.get("workers") {
        rows.retain(|_, _| false)?;
        for (name, worker) in copy {
            rows.insert(name.as_str(), &to_json(worker)[..])?;
        }
    }
    Ok(())
}

pub fn write(transaction: &WriteTransaction, change: &PoolChange) -> Result<()> {
    let mut rows = transaction.open_table(WORKERS)?;
    for (name, worker) in &change.workers {
        match worker {
            Some(worker) => rows.insert(name.as_str(), &to_json(worker)[..])?,
            None => rows.remove(name.as_str())?,
        };
    }
    let mut record: Fields = parse(&to_json(&change.rest), WHAT)?;
    // Without this field an earlier release refuses the store. With an empty one it would lose the workers.
    record.remove("workers");
    if rows.len()? <= COPIED_WORKERS {
        let mut copy = Fields::new();
        for row in rows.iter()? {
            let (name, worker) = row?;
            copy.insert(name.value().to_owned(), parse(worker.value(), WHAT)?);
        }
        record.insert("workers".to_owned(), Value::Object(copy));
    }
    let mut meta = transaction.open_table(META)?;
    meta.insert("pool", &to_json(&record)[..])?;
    Ok(())
}

pub fn read(transaction: &ReadTransaction) -> Result<PoolRecord> {
    let meta = transaction.open_table(META)?;
    let Some(record) = meta.get("pool")? else {
        return Ok(PoolRecord::default());
    };
    let mut record: PoolRecord = parse(record.value(), WHAT)?;
    let rows = transaction.open_table(WORKERS)?;
    for row in rows.iter()? {
        let (name, worker) = row?;
        let name = name.value().parse().map_err(Error::Damaged)?;
        record.workers.insert(name, parse(worker.value(), WHAT)?);
    }
    Ok(record)
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use muster_engine::decider::Commit;
    use muster_proto::Timestamp;
    use muster_proto::ids::HomeId;
    use muster_proto::ledger::Event;
    use redb::ReadableDatabase;

    use super::*;
    use crate::storage::store::Writer;

    fn joined(number: u64) -> Event {
        Event::WorkerJoined {
            worker: format!("w{number}").parse().unwrap(),
            home: HomeId([0; 8]),
            incarnation: number,
            machine: Default::default(),
            start: None,
            key: None,
        }
    }

    /// Commits `event`, and returns the workers as an earlier release would find them.
    fn commit(writer: &Writer, record: &mut PoolRecord, event: &Event) -> Option<usize> {
        record.apply(Timestamp::UNIX_EPOCH, event).unwrap();
        let changed = record.workers_changed_by(event).into_iter().collect();
        let commit = Commit {
            pool: Some(record.change(changed)),
            ..Commit::default()
        };
        writer.write(&commit, None).unwrap();
        writer.reopen().unwrap();
        assert_eq!(writer.store().read(|it| it.pool()).unwrap(), *record);
        let fields = writer.store().with(|database| {
            let transaction = database.begin_read()?;
            let meta = transaction.open_table(META)?;
            let record = meta.get("pool")?.unwrap();
            parse::<Fields>(record.value(), WHAT)
        });
        Some(fields.unwrap().get("workers")?.as_object()?.len())
    }

    #[test]
    fn workers_are_read_back_whether_the_record_has_a_copy_or_not() {
        let folder = tempfile::tempdir().unwrap();
        let writer = Writer::open(folder.path()).unwrap();
        let mut record = PoolRecord::default();
        for number in 1..=64 {
            let copied = commit(&writer, &mut record, &joined(number));
            assert_eq!(copied, Some(number as usize));
        }
        assert_eq!(commit(&writer, &mut record, &joined(65)), None);
        let forgotten = Event::WorkerForgotten {
            worker: "w1".parse().unwrap(),
            bulky_files: 0,
        };
        assert_eq!(commit(&writer, &mut record, &forgotten), Some(64));
    }
}
