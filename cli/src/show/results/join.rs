//! --join: makes one row of a cell and the cells that follow it with `each`, such as a training and its evaluation.

use std::collections::{HashMap, HashSet};

use muster_proto::JobId;
use muster_proto::api::UnitState;
use muster_proto::views::Node;

use super::row::Row;

/// For each matrix that has `each`, by its job and its id, the job and the matrix or the cell that it follows.
#[derive(Default)]
pub struct Leaders(HashMap<(JobId, String), (JobId, String)>);

impl Leaders {
    /// Adds the matrices of a job's graph.
    pub fn add(&mut self, job: JobId, graph: &[Node]) {
        for node in graph {
            if let Some(leader) = node.each.and_then(|position| graph.get(position as usize)) {
                self.follow((job, &node.id), (job, &leader.id));
            }
        }
    }

    /// Records that a matrix follows another, or one cell, which may be in another job.
    pub fn follow(&mut self, follower: (JobId, &str), leader: (JobId, &str)) {
        let key = (follower.0, follower.1.to_owned());
        self.0.insert(key, (leader.0, leader.1.to_owned()));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the job and the name of the unit at the start of a follower's chain.
    fn of(&self, row: &Row) -> Option<(JobId, String)> {
        let mut current = (row.job, row.matrix());
        let mut cell = &row.unit.id[row.matrix().len()..];
        let mut start = None;
        for _ in 0..self.0.len() {
            let Some((job, name)) = self.0.get(&(current.0, current.1.to_owned())) else {
                break;
            };
            let (matrix, only_cell) = name.split_at(name.find('.').unwrap_or(name.len()));
            if !only_cell.is_empty() {
                cell = only_cell;
            }
            current = (*job, matrix);
            start = Some((*job, format!("{matrix}{cell}")));
        }
        start
    }

    /// Returns the metrics that two matrices of one chain both report. They are the same for all
    /// jobs, so that a column has one meaning.
    fn shared_metrics(&self, rows: &[Row]) -> HashSet<String> {
        let mut first_reporter = HashMap::new();
        let mut shared = HashSet::new();
        for row in rows {
            let (job, leader) = self
                .of(row)
                .unwrap_or_else(|| (row.job, row.unit.id.clone()));
            let leader = leader.split('.').next().unwrap_or_default();
            let reporter = prefix(row, job);
            for name in row.unit.metrics.keys() {
                let first = first_reporter.entry((leader.to_owned(), name));
                if *first.or_insert_with(|| reporter.clone()) != reporter {
                    shared.insert(name.clone());
                }
            }
        }
        shared
    }

    /// Adds each follower to its leader's row. A row is done only if all its units are.
    pub fn join(&self, rows: Vec<Row>) -> Vec<Row> {
        let shared = self.shared_metrics(&rows);
        let (followers, mut rows): (Vec<Row>, Vec<Row>) =
            rows.into_iter().partition(|row| self.of(row).is_some());
        let positions: HashMap<(JobId, String), usize> = rows
            .iter()
            .enumerate()
            .map(|(position, row)| ((row.job, row.unit.id.clone()), position))
            .collect();
        for follower in followers {
            let position = self.of(&follower).and_then(|leader| positions.get(&leader));
            match position {
                Some(&position) => add_follower(&mut rows[position], follower, &shared),
                None => rows.push(follower),
            }
        }
        rows
    }
}

/// Returns what stands before a follower's metric in a row of `job`, where another unit reports that metric too.
fn prefix(follower: &Row, job: JobId) -> String {
    if follower.job == job {
        follower.matrix().to_owned()
    } else {
        format!("{}.{}", follower.job, follower.matrix())
    }
}

fn add_follower(row: &mut Row, follower: Row, shared_metrics: &HashSet<String>) {
    for (name, value) in &follower.unit.metrics {
        let mut name = name.clone();
        while shared_metrics.contains(&name) || row.unit.metrics.contains_key(&name) {
            name = format!("{}.{name}", prefix(&follower, row.job));
        }
        row.unit.metrics.insert(name, *value);
    }
    if row.unit.state == UnitState::Done {
        row.unit.state = follower.unit.state;
    }
    row.joined.push(if follower.job == row.job {
        follower.unit.id
    } else {
        format!("{}/{}", follower.job, follower.unit.id)
    });
}
