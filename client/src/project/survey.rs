//! Reads and hashes the files of a study's folder. Each `muster engine` command sends the result
//! with its request, because the coordinator cannot see the folder.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use muster_proto::files::{File, InnerPath};
use muster_proto::study::by_hand::{self, ARTIFACTS, RECEIPTS};
use muster_proto::study::{CODE, FIGURES, FINAL_REPORT, GATE, IDEA, PLAN, REPORTS, SUMMARY};
use muster_proto::{Hash, limits};

use super::{Folder, hash_of, permissions};
use crate::{Client, snapshot};

/// What a study is told about its folder. It is always sent the reports.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    /// Only the reports.
    Reports,
    /// Also the plan, which is uploaded.
    Plan,
    /// Also the plan and the code, which are uploaded.
    Code,
    /// Also the hashes of the plan, the code, the artifacts and the files that the study has written, and the agent's unsafe permissions.
    Artifacts,
}

/// Lists and hashes every regular file below `root`, whatever an ignore file says.
pub fn list_files(root: &Path) -> anyhow::Result<Vec<File>> {
    let mut files = Vec::new();
    if !root.is_dir() {
        return Ok(files);
    }
    for entry in ignore::WalkBuilder::new(root)
        .standard_filters(false)
        .build()
    {
        let entry = entry?;
        if entry.file_type().is_some_and(|kind| kind.is_file()) {
            let (sha256, size) = Hash::of_reader(fs::File::open(entry.path())?)?;
            let path = InnerPath::below(root, entry.path()).map_err(anyhow::Error::msg)?;
            files.push(File {
                path,
                sha256,
                size,
                executable: entry.metadata()?.permissions().mode() & 0o100 != 0,
                bulky: false,
            });
        }
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}

impl Folder {
    /// Reads one of the folder's documents, as far as the limit on a study's texts.
    fn read_text(&self, name: &str) -> Option<Vec<u8>> {
        let path = self.root.join(name);
        if !path.is_file() {
            return None;
        }
        let mut bytes = Vec::new();
        let file = fs::File::open(path).ok()?;
        file.take(limits::STUDY_TEXT_BYTES)
            .read_to_end(&mut bytes)
            .ok()?;
        Some(bytes)
    }

    /// Uploads `code/`, and returns the hash of its tree. An empty tree stands for no code.
    pub fn upload_code(&self, client: &Client) -> anyhow::Result<Hash> {
        if !self.root.join(CODE).is_dir() {
            return client.upload_bytes(muster_proto::files::Tree::default().encode());
        }
        let code = snapshot::take_standalone(&self.root.join(CODE))?;
        client.upload(&code.blobs)?;
        Ok(code.hash)
    }

    /// Returns the hash that an upload of `code/` would have, or [`Hash::ZERO`] if it cannot be read.
    fn code_hash(&self) -> Hash {
        let folder = self.root.join(CODE);
        if !folder.is_dir() {
            return Hash::of(&muster_proto::files::Tree::default().encode());
        }
        snapshot::take_standalone(&folder).map_or(Hash::ZERO, |code| code.hash)
    }

    /// Describes the folder for a request to its study.
    pub fn survey(&self, client: &Client, evidence: Evidence) -> anyhow::Result<by_hand::Project> {
        if evidence == Evidence::Artifacts {
            return self.survey_artifacts();
        }
        let mut survey = self.survey_reports();
        if evidence != Evidence::Reports
            && let Some(plan) = self.read_text(PLAN)
        {
            survey.plan = Some(client.upload_bytes(plan)?);
        }
        if evidence == Evidence::Code {
            survey.code = Some(self.upload_code(client)?);
        }
        Ok(survey)
    }

    fn survey_reports(&self) -> by_hand::Project {
        let reports = REPORTS.iter().chain(&[GATE]).filter_map(|name| {
            let text = String::from_utf8_lossy(&self.read_text(name)?).into_owned();
            Some(((*name).to_owned(), text))
        });
        by_hand::Project {
            root: self.root.to_string_lossy().into_owned(),
            reports: reports.collect(),
            ..Default::default()
        }
    }

    /// Describes the folder with [`Evidence::Artifacts`], which needs no pool.
    pub fn survey_artifacts(&self) -> anyhow::Result<by_hand::Project> {
        let mut survey = self.survey_reports();
        for file in list_files(&self.root.join(ARTIFACTS))? {
            survey.artifacts.insert(file.path.to_string(), file.sha256);
        }
        for folder in [RECEIPTS, FIGURES] {
            for file in list_files(&self.root.join(folder))? {
                survey
                    .copies
                    .insert(format!("{folder}/{}", file.path), file.sha256);
            }
        }
        for name in [SUMMARY, FINAL_REPORT] {
            let hash = hash_of(&self.root.join(name)).unwrap_or(Hash::ZERO);
            survey.copies.insert(name.to_owned(), hash);
        }
        let plan = self.read_text(PLAN).map(|plan| Hash::of(&plan));
        survey
            .copies
            .insert(PLAN.to_owned(), plan.unwrap_or(Hash::ZERO));
        survey.copies.insert(CODE.to_owned(), self.code_hash());
        if let Some(idea) = self.read_text(IDEA) {
            survey.copies.insert(IDEA.to_owned(), Hash::of(&idea));
        }
        for name in [".claude/settings.json", ".claude/settings.local.json"] {
            if let Some(settings) = self.read_text(name) {
                survey
                    .unsafe_rules
                    .extend(permissions::unsafe_rules(&settings));
            }
        }
        Ok(survey)
    }
}
