//! Brings a project's copies up to date with its study.

use std::fs;

use muster_proto::api::StoredReceipt;
use muster_proto::disk;
use muster_proto::files::{File, Tree};
use muster_proto::ledger::{Entry, Event};
use muster_proto::study::by_hand::{ARTIFACTS, QUEUE_FILE, RECEIPTS, RunReceipt};
use muster_proto::study::{CODE, Run, View};
use serde_json::json;

use super::{DECISIONS, EVENTS_FILE, Project, hash_of};
use crate::client::Client;
use crate::show;

impl Project {
    /// Writes what is new. With `restores`, also what was written before and is no longer as it was.
    pub fn sync(&mut self, client: &Client, restores: bool) -> anyhow::Result<View> {
        let job = self.link.job;
        let view: View = client.get(&format!("/jobs/{job}/study"), &[])?;
        let is_new = |file: &&File| {
            restores || self.link.written.get(file.path.as_str()) != Some(&vec![file.sha256])
        };
        self.place(client, view.files.iter().filter(is_new).cloned().collect())?;
        let is_gone = |name: &&String| {
            name.starts_with(CODE) && view.files.iter().all(|file| file.path.as_str() != *name)
        };
        for name in self
            .link
            .written
            .keys()
            .filter(is_gone)
            .cloned()
            .collect::<Vec<_>>()
        {
            self.move_aside(&name)?;
            disk::if_found(fs::remove_file(self.path(&name)))?;
            self.link.written.remove(&name);
        }
        let is_last = |(at, run): &(usize, &Run)| {
            !view.by_hand
                || view.runs[at + 1..]
                    .iter()
                    .all(|later| later.step != run.step)
        };
        for (_, run) in view
            .runs
            .iter()
            .enumerate()
            .skip(if restores { 0 } else { self.link.runs })
            .filter(is_last)
        {
            self.export_run(client, run)?;
        }
        self.link.runs = view.runs.len();
        let queue = json!({"pool": self.link.pool, "job": job, "max_cycles": view.max_cycles, "study": view.summary, "units": view.steps});
        self.write(QUEUE_FILE, format!("{queue:#}\n").as_bytes())?;
        self.export_events(client)?;
        self.save().map(|()| view)
    }

    fn place(&mut self, client: &Client, mut files: Vec<File>) -> anyhow::Result<()> {
        let wanted: Vec<_> = files
            .iter()
            .map(|file| (file.path.to_string(), vec![file.sha256]))
            .collect();
        files.retain(|file| hash_of(&self.path(file.path.as_str())) != Some(file.sha256));
        files
            .iter()
            .try_for_each(|file| self.move_aside(file.path.as_str()))?;
        client.save(
            &Tree {
                files,
                ..Tree::default()
            },
            None,
            &self.folder.root,
        )?;
        self.link.written.extend(
            wanted
                .into_iter()
                .filter(|(name, _)| !name.starts_with(ARTIFACTS)),
        );
        Ok(())
    }

    /// Bulky files stay where they are.
    fn place_artifacts(
        &mut self,
        client: &Client,
        folder: &str,
        files: Vec<File>,
    ) -> anyhow::Result<()> {
        fs::create_dir_all(self.path(&format!("{ARTIFACTS}/{folder}")))?;
        let moved = |it: File| {
            Some(File {
                path: format!("{ARTIFACTS}/{folder}/{}", it.path).parse().ok()?,
                ..it
            })
        };
        self.place(
            client,
            files
                .into_iter()
                .filter(|it| !it.bulky)
                .filter_map(moved)
                .collect(),
        )
    }

    fn export_run(&mut self, client: &Client, run: &Run) -> anyhow::Result<()> {
        if let Some(stored) = run.receipt {
            let bytes = client.blob(stored)?;
            self.place_artifacts(
                client,
                &run.step,
                serde_json::from_slice::<RunReceipt>(&bytes)?.report.files,
            )?;
            return self.write(&format!("{RECEIPTS}/{}.json", run.step), &bytes);
        }
        let unit = run.unit.clone().unwrap_or_default();
        let cells: Vec<StoredReceipt> = client.get(
            &format!("/jobs/{}/receipts", self.link.job),
            &[("unit", Some(unit.clone()))],
        )?;
        for cell in &cells {
            let files = cell.receipt.files.tree(|hash| client.tree(hash))?.files;
            self.place_artifacts(client, &cell.name.replace('.', "/cell-"), files)?;
        }
        let receipt = json!({"unit": unit, "status": run.status, "code": run.code, "criteria": run.criteria, "cells": cells});
        self.write(
            &format!("{RECEIPTS}/{unit}.json"),
            format!("{receipt:#}\n").as_bytes(),
        )
    }

    /// The two logs are only added to, since an agent may write there too.
    fn export_events(&mut self, client: &Client) -> anyhow::Result<()> {
        let mut all = if self.is_as_written(EVENTS_FILE) {
            fs::read(self.path(EVENTS_FILE))?
        } else {
            Vec::new()
        };
        let last = all
            .trim_ascii_end()
            .rsplit(|byte| *byte == b'\n')
            .next()
            .and_then(|line| serde_json::from_slice::<Entry>(line).ok());
        let new = client.events(
            Some(self.link.job),
            last.map_or(0, |entry| entry.seq),
            false,
        )?;
        let mut decisions = String::new();
        let mut calls = String::new();
        for Entry { seq, at, event, .. } in crate::client::entries(&new)
            .filter(|entry| entry.seq > self.link.logged)
            .collect::<Vec<_>>()
        {
            if let Event::Steered { notes, .. } = &event {
                decisions.extend(
                    notes
                        .iter()
                        .map(|note| format!("{at} {}\n", show::plain(note))),
                );
            }
            calls.extend(
                event
                    .needs_attention()
                    .then(|| format!("{at} {}\n", show::plain(&event.describe()))),
            );
            self.link.logged = seq;
        }
        self.append(DECISIONS, decisions.as_bytes())?;
        self.append("results/notifications.log", calls.as_bytes())?;
        all.extend(new);
        self.write(EVENTS_FILE, &all)
    }
}
