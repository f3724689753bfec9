//! Chooses the metrics that a table on a screen shows. A framework reports more of them than fit.

use indexmap::IndexSet;
use muster_proto::series::is_bookkeeping;

use super::row::Row;
use crate::show::number;

/// How many metrics a kind of table has room for.
#[derive(Clone, Copy)]
pub struct Room {
    /// Up to this many are all shown.
    all: usize,
    /// Of more, this many are chosen.
    chosen: usize,
}

/// The room in a table with a row for each cell.
pub const TABLE_OF_CELLS: Room = Room { all: 8, chosen: 5 };
/// The room in a table with a row for each group, where each metric takes three columns.
pub const TABLE_OF_GROUPS: Room = Room { all: 4, chosen: 3 };

/// Returns the metrics that matter most, in their own order. `pinned` is always among them.
pub fn choose(
    all: &IndexSet<String>,
    rows: &[Row],
    pinned: Option<&String>,
    room: Room,
) -> IndexSet<String> {
    if all.len() <= room.all {
        return all.clone();
    }
    let mut ranked: Vec<&String> = all.iter().collect();
    let has_a_result = all.iter().any(|name| !is_bookkeeping(name));
    ranked.retain(|name| Some(*name) == pinned || !has_a_result || !is_bookkeeping(name));
    ranked.sort_by_key(|name| (Some(*name) != pinned, !is_of_held_out_data(name)));
    let mut chosen: Vec<&String> = Vec::new();
    for name in ranked {
        if chosen.len() < room.chosen
            && !chosen.iter().any(|other| is_same_metric(name, other, rows))
        {
            chosen.push(name);
        }
    }
    all.iter()
        .filter(|name| chosen.contains(name))
        .cloned()
        .collect()
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|letter: char| !letter.is_alphanumeric())
}

fn is_of_held_out_data(name: &str) -> bool {
    words(name)
        .any(|word| ["eval", "val", "valid", "validation", "dev", "test", "best"].contains(&word))
}

/// Whether two names are of one metric. A framework and its tracker spell one metric in two ways, such as `eval_loss` and `eval/loss`.
fn is_same_metric(one: &str, other: &str, rows: &[Row]) -> bool {
    let is_part_of =
        |part: &str, whole: &str| words(part).all(|word| words(whole).any(|own| own == word));
    let shown = |row: &Row, name: &str| row.metric(name).map(number);
    (is_part_of(one, other) || is_part_of(other, one))
        && rows.iter().all(|row| shown(row, one) == shown(row, other))
}
