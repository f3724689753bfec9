//! Finds jobs by name, owner and age, without replaying any.
//!
//! Those facts never change, so they are read from the store once. Each search first reads the jobs that are new.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use muster_proto::{JobId, Refusal, Timestamp, text};

use super::shared::Pool;
use crate::storage::error::Result;

/// The jobs that are read in one transaction.
const PAGE: usize = 2_000;
/// The most jobs that a refusal lists.
const CANDIDATES_SHOWN: usize = 10;

/// Every job that a search has seen so far, oldest first.
#[derive(Default)]
pub struct Catalogue(Mutex<Vec<CatalogueEntry>>);

/// What a job is found by.
pub struct CatalogueEntry {
    /// Its id.
    pub job: JobId,
    /// The name that its plan gave it.
    pub name: String,
    /// The name of the token that submitted it.
    pub owner: String,
    /// When it was submitted.
    pub submitted: Timestamp,
}

/// What a name stands for when several jobs have it.
#[derive(Clone, Copy, PartialEq)]
pub enum SharedName {
    /// The newest of them. This is for requests that only read.
    Newest,
    /// None of them. This is for requests that change something.
    Refused,
}

impl Pool {
    /// Calls `search` with all jobs, oldest first. It blocks.
    pub fn search_jobs<T>(&self, search: impl FnOnce(&[CatalogueEntry]) -> T) -> Result<T> {
        let lock = self.catalogue.0.lock();
        let mut entries = lock.unwrap_or_else(PoisonError::into_inner);
        loop {
            let known = entries.last().map_or(JobId(0), |entry| entry.job);
            let page = self.store.read(|reader| reader.statuses(known, PAGE))?;
            if page.is_empty() {
                return Ok(search(&entries));
            }
            entries.extend(page.into_iter().map(|status| CatalogueEntry {
                job: status.job,
                name: status.name,
                owner: status.owner,
                submitted: status.submitted,
            }));
        }
    }

    /// Returns the job that has this name. It blocks.
    pub fn job_named(&self, name: &str, shared: SharedName) -> Result<JobId> {
        Ok(self.search_jobs(|entries| {
            let named: Vec<&CatalogueEntry> =
                entries.iter().rev().filter(|it| it.name == name).collect();
            match named[..] {
                [] => Err(unknown_name(name, entries)),
                [_, _, ..] if shared == SharedName::Refused => Err(ambiguous_name(name, &named)),
                [newest, ..] => Ok(newest.job),
            }
        })??)
    }
}

fn ambiguous_name(name: &str, named: &[&CatalogueEntry]) -> Refusal {
    let describe = |entry: &&CatalogueEntry| {
        let submitted = entry.submitted.strftime("%F %R UTC");
        format!("{} ({}, {submitted})", entry.job, entry.owner)
    };
    Refusal::bad_input(
        format!(
            "{} jobs are named `{name}`: {}",
            named.len(),
            text::some_of(named.iter().map(describe), CANDIDATES_SHOWN)
        ),
        "give the id of the one to change",
    )
}

fn unknown_name(name: &str, entries: &[CatalogueEntry]) -> Refusal {
    let mut seen = HashSet::new();
    let names = entries.iter().rev().map(|entry| entry.name.as_str());
    let names: Vec<&str> = names.filter(|name| seen.insert(*name)).collect();
    let near = text::near_names(name, &names).take(3);
    let near: Vec<String> = near.map(|name| format!("`{name}`")).collect();
    let remedy = if near.is_empty() {
        "`muster jobs` lists the jobs; `last` is your newest".to_owned()
    } else {
        format!("did you mean {}?", near.join(" or "))
    };
    Refusal::not_found(
        format!("no job has the id or the name `{}`", text::clip(name, 200)),
        remedy,
    )
}
