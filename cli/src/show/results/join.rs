//! --join: makes one row of a cell and the cells that follow it with `each`, such as a training and its evaluation.

use std::collections::{HashMap, HashSet};

use muster_proto::JobId;
use muster_proto::api::UnitState;
use muster_proto::views::Node;

use super::row::Row;

/// For each matrix that has `each`, by its job and its id, the matrix at the start of its chain.
#[derive(Default)]
pub struct Leaders(HashMap<(JobId, String), String>);

impl Leaders {
    /// Adds the matrices of a job's graph.
    pub fn add(&mut self, job: JobId, graph: &[Node]) {
        let followed = |node: &&Node| graph.get(node.each? as usize);
        for node in graph {
            let chain = std::iter::successors(followed(&node), followed);
            if let Some(leader) = chain.take(graph.len()).last() {
                self.0.insert((job, node.id.clone()), leader.id.clone());
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn of(&self, row: &Row) -> Option<&String> {
        self.0.get(&(row.job, row.matrix().to_owned()))
    }

    /// Returns the metrics that two matrices of one chain both report. They are the same for all
    /// jobs, so that a column has one meaning.
    fn shared_metrics(&self, rows: &[Row]) -> HashSet<String> {
        let mut first_reporter = HashMap::new();
        let mut shared = HashSet::new();
        for row in rows {
            let leader = self.of(row).map_or(row.matrix(), String::as_str);
            for name in row.unit.metrics.keys() {
                if *first_reporter.entry((leader, name)).or_insert(row.matrix()) != row.matrix() {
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
            let cell = &follower.unit.id[follower.matrix().len()..];
            let position = self
                .of(&follower)
                .and_then(|leader| positions.get(&(follower.job, format!("{leader}{cell}"))));
            match position {
                Some(&position) => add_follower(&mut rows[position], follower, &shared),
                None => rows.push(follower),
            }
        }
        rows
    }
}

fn add_follower(row: &mut Row, follower: Row, shared_metrics: &HashSet<String>) {
    for (name, value) in &follower.unit.metrics {
        let mut name = name.clone();
        while shared_metrics.contains(&name) || row.unit.metrics.contains_key(&name) {
            name = format!("{}.{name}", follower.matrix());
        }
        row.unit.metrics.insert(name, *value);
    }
    if row.unit.state == UnitState::Done {
        row.unit.state = follower.unit.state;
    }
    row.joined.push(follower.unit.id);
}
