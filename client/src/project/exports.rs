//! Downloads a study's reports, results and ledger events from the pool, and writes those that are
//! new or changed into the study's folder.

use std::fs;

use muster_proto::api::StoredReceipt;
use muster_proto::disk;
use muster_proto::files::{File, Tree};
use muster_proto::ledger::{Entry, Event};
use muster_proto::study::by_hand::{ARTIFACTS, QUEUE_FILE, RECEIPTS, RunReceipt};
use muster_proto::study::{CODE, Run, View};
use serde_json::json;

use super::{DECISIONS, EVENTS_FILE, Project, append, hash_of};
use crate::terminal::plain;
use crate::{Client, response};

const NOTIFICATIONS: &str = "results/notifications.log";

/// Which of a project's copies are written.
#[derive(Clone, Copy, PartialEq)]
pub enum Refresh {
    /// Those that the study has made or changed since the last time.
    New,
    /// Also those that were written before, and have been edited or removed since.
    Everything,
}

impl Project {
    /// Brings the folder up to date, and returns the study as the pool has it.
    pub fn sync(&mut self, client: &Client, refresh: Refresh) -> anyhow::Result<View> {
        let job = self.link.job;
        let view: View = client.get(&format!("/jobs/{job}/study"), &[])?;
        let mut files = view.files.clone();
        if refresh == Refresh::New {
            files.retain(|file| {
                self.link.written.get(file.path.as_str()) != Some(&vec![file.sha256])
            });
        }
        self.place(client, files)?;
        self.remove_deleted_code(&view)?;
        self.export_runs(client, &view, refresh)?;
        let mut queue = json!({"pool": self.link.pool, "job": job, "max_cycles": view.max_cycles, "study": view.summary, "units": view.steps});
        if view.gates {
            queue["gates"] = json!(true);
        }
        self.export_proof(client, &view)?;
        self.write(QUEUE_FILE, format!("{queue:#}\n").as_bytes())?;
        self.export_events(client)?;
        self.save()?;
        Ok(view)
    }

    /// Removes the copies of code files that the study no longer has.
    fn remove_deleted_code(&mut self, view: &View) -> anyhow::Result<()> {
        let is_deleted = |name: &&String| {
            name.starts_with(CODE) && view.files.iter().all(|file| file.path.as_str() != *name)
        };
        let deleted: Vec<String> = self
            .link
            .written
            .keys()
            .filter(is_deleted)
            .cloned()
            .collect();
        for name in deleted {
            self.move_aside(&name)?;
            disk::if_found(fs::remove_file(self.path(&name)))?;
            self.link.written.remove(&name);
        }
        Ok(())
    }

    fn export_runs(
        &mut self,
        client: &Client,
        view: &View,
        refresh: Refresh,
    ) -> anyhow::Result<()> {
        let first = match refresh {
            Refresh::New => self.link.runs,
            Refresh::Everything => 0,
        };
        for (index, run) in view.runs.iter().enumerate().skip(first) {
            // In a study that `muster engine` drives, the runs of one step share a folder.
            let is_replaced = view.by_hand
                && view.runs[index + 1..]
                    .iter()
                    .any(|later| later.step == run.step);
            if !is_replaced {
                self.export_run(client, run)?;
            }
        }
        self.link.runs = view.runs.len();
        Ok(())
    }

    /// Downloads those of `files` that the folder does not have as they are.
    fn place(&mut self, client: &Client, files: Vec<File>) -> anyhow::Result<()> {
        let mut outdated = Tree::default();
        for file in &files {
            if hash_of(&self.path(file.path.as_str())) != Some(file.sha256) {
                self.move_aside(file.path.as_str())?;
                outdated.files.push(file.clone());
            }
        }
        client.save(&outdated, None, &self.folder.root)?;
        for file in files {
            if !file.path.as_str().starts_with(ARTIFACTS) {
                self.link
                    .written
                    .insert(file.path.to_string(), vec![file.sha256]);
            }
        }
        Ok(())
    }

    /// Makes the folder for a run's artifacts, and returns them with their paths in it. Bulky files stay on their workers.
    fn artifacts_in(&self, folder: &str, files: Vec<File>) -> anyhow::Result<Vec<File>> {
        fs::create_dir_all(self.path(&format!("{ARTIFACTS}/{folder}")))?;
        let moved = |file: File| {
            Some(File {
                path: format!("{ARTIFACTS}/{folder}/{}", file.path).parse().ok()?,
                ..file
            })
        };
        let stored = files.into_iter().filter(|file| !file.bulky);
        Ok(stored.filter_map(moved).collect())
    }

    fn export_run(&mut self, client: &Client, run: &Run) -> anyhow::Result<()> {
        if let Some(stored) = run.receipt {
            let bytes = client.blob(stored)?;
            let files = serde_json::from_slice::<RunReceipt>(&bytes)?.report.files;
            self.place(client, self.artifacts_in(&run.step, files)?)?;
            return self.write(&format!("{RECEIPTS}/{}.json", run.step), &bytes);
        }
        let unit = run.unit.clone().unwrap_or_default();
        let cells: Vec<StoredReceipt> = client.get(
            &format!("/jobs/{}/receipts", self.link.job),
            &[("unit", Some(unit.clone()))],
        )?;
        let trees = client.trees(cells.iter().map(|cell| &cell.receipt.files))?;
        let mut files = Vec::new();
        for (cell, tree) in cells.iter().zip(trees) {
            files.extend(self.artifacts_in(&cell.name.replace('.', "/cell-"), tree.files)?);
        }
        self.place(client, files)?;
        let receipt = json!({"unit": unit, "status": run.status, "code": run.code, "criteria": run.criteria, "cells": cells});
        self.write(
            &format!("{RECEIPTS}/{unit}.json"),
            format!("{receipt:#}\n").as_bytes(),
        )
    }

    /// Adds the job's new events to the folder's copy of the ledger, which is written anew if it was edited.
    fn export_events(&mut self, client: &Client) -> anyhow::Result<()> {
        let mut lines = if self.is_as_written(EVENTS_FILE) {
            fs::read(self.path(EVENTS_FILE))?
        } else {
            Vec::new()
        };
        let last = lines
            .trim_ascii_end()
            .rsplit(|byte| *byte == b'\n')
            .next()
            .and_then(|line| serde_json::from_slice::<Entry>(line).ok());
        let new_lines = client.events(Some(self.link.job), last.map_or(0, |entry| entry.seq))?;
        self.append_to_logs(&new_lines)?;
        lines.extend(new_lines);
        self.write(EVENTS_FILE, &lines)
    }

    /// Adds to the logs of decisions and of notifications. They are never rewritten, since an agent may write there too.
    fn append_to_logs(&mut self, ledger_lines: &[u8]) -> std::io::Result<()> {
        let mut decisions = String::new();
        let mut notifications = String::new();
        for Entry { seq, at, event, .. } in response::ledger_entries(ledger_lines) {
            if seq <= self.link.logged {
                continue;
            }
            if let Event::Steered { notes, .. } = &event {
                for note in notes {
                    decisions += &format!("{at} {}\n", plain(note));
                }
            }
            if event.needs_attention() {
                notifications += &format!("{at} {}\n", plain(&event.describe()));
            }
            self.link.logged = seq;
        }
        append(&self.path(DECISIONS), decisions.as_bytes())?;
        append(&self.path(NOTIFICATIONS), notifications.as_bytes())
    }
}
