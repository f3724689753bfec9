//! What a verb of `muster engine` tells the study about its folder.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use muster_proto::files::{File, InnerPath};
use muster_proto::study::by_hand::{self, ARTIFACTS, RECEIPTS};
use muster_proto::study::{CODE, IDEA, PLAN, REPORTS};
use muster_proto::{Hash, limits};
use serde_json::Value;

use super::Folder;
use crate::client::Client;
use crate::snapshot;

/// What is looked at beside the reports.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Reports,
    Code,
    Artifacts,
}

/// Every regular file below `root`, whatever an ignore file says.
pub fn list_files(root: &Path) -> anyhow::Result<Vec<File>> {
    let mut files = Vec::new();
    for entry in root
        .is_dir()
        .then(|| {
            ignore::WalkBuilder::new(root)
                .standard_filters(false)
                .build()
        })
        .into_iter()
        .flatten()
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

/// Whether a rule of Claude Code's `permissions.allow` lets any command, `sudo` or a recursive deletion run.
fn is_unsafe(rule: &str) -> bool {
    let Some(rest) = rule
        .trim()
        .strip_prefix("Bash")
        .filter(|rest| rest.is_empty() || rest.starts_with('('))
    else {
        return false;
    };
    let words: Vec<&str> = rest
        .split(['(', ')', ':', ' ', ';', '&', '|'])
        .filter(|word| !word.is_empty())
        .collect();
    let is_recursive = |flag: &&str| {
        *flag == "--recursive"
            || (flag.starts_with('-') && !flag.starts_with("--") && flag.contains(['r', 'R']))
    };
    let deletes = |at: usize| {
        words[at + 1..].iter().any(is_recursive)
            || words[at + 1..] == ["*"]
            || words[at].ends_with('*')
    };
    let program = |word: &str| {
        word.trim_end_matches('*')
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_owned()
    };
    words
        .iter()
        .all(|word| program(word).is_empty() && !word.contains('/'))
        || (0..words.len())
            .any(|at| program(words[at]) == "sudo" || (program(words[at]) == "rm" && deletes(at)))
}

impl Folder {
    fn text(&self, name: &str) -> Option<Vec<u8>> {
        let path = Some(self.root.join(name)).filter(|path| path.is_file())?;
        let mut bytes = Vec::new();
        fs::File::open(path)
            .ok()?
            .take(limits::STUDY_TEXT_BYTES)
            .read_to_end(&mut bytes)
            .ok()
            .map(|_| bytes)
    }

    fn unsafe_rules(&self, name: &str) -> Vec<String> {
        let Some(bytes) = self.text(&format!(".claude/{name}")) else {
            return Vec::new();
        };
        let Ok(settings) = serde_json::from_slice::<Value>(&bytes) else {
            return vec!["text that is not JSON".to_owned()];
        };
        let rules = settings["permissions"]["allow"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .filter(|rule| is_unsafe(rule));
        let bypass = settings["permissions"]["defaultMode"]
            .as_str()
            .filter(|mode| *mode == "bypassPermissions");
        rules.chain(bypass).map(str::to_owned).collect()
    }

    /// Uploads `code/`, and gives its tree. An empty one stands for none.
    pub fn upload_code(&self, client: &Client) -> anyhow::Result<Hash> {
        if !self.root.join(CODE).is_dir() {
            return client.upload_bytes(muster_proto::files::Tree::default().encode());
        }
        let code = snapshot::take_alone(&self.root.join(CODE))?;
        client.upload(&code.blobs).map(|()| code.hash)
    }

    pub fn survey(&self, client: &Client, depth: Depth) -> anyhow::Result<by_hand::Project> {
        let reports = REPORTS.iter().filter_map(|name| {
            Some((
                (*name).to_owned(),
                String::from_utf8_lossy(&self.text(name)?).into_owned(),
            ))
        });
        let mut seen = by_hand::Project {
            root: self.root.to_string_lossy().into_owned(),
            reports: reports.collect(),
            ..Default::default()
        };
        match depth {
            Depth::Reports => {}
            Depth::Code => {
                seen.plan = self
                    .text(PLAN)
                    .map(|plan| client.upload_bytes(plan))
                    .transpose()?;
                seen.code = Some(self.upload_code(client)?);
            }
            Depth::Artifacts => {
                seen.artifacts = list_files(&self.root.join(ARTIFACTS))?
                    .into_iter()
                    .map(|it| (it.path.to_string(), it.sha256))
                    .collect();
                let receipts = list_files(&self.root.join(RECEIPTS))?
                    .into_iter()
                    .map(|it| (format!("{RECEIPTS}/{}", it.path), it.sha256));
                seen.copies = receipts
                    .chain(
                        self.text(IDEA)
                            .map(|idea| (IDEA.to_owned(), Hash::of(&idea))),
                    )
                    .collect();
                seen.unsafe_rules = ["settings.json", "settings.local.json"]
                    .iter()
                    .flat_map(|name| self.unsafe_rules(name))
                    .collect();
            }
        }
        Ok(seen)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_rules_that_allow_anything_sudo_or_a_recursive_deletion_are_unsafe() {
        for rule in [
            "Bash",
            "Bash(*)",
            "Bash(:*)",
            "Bash(sudo:*)",
            "Bash(sudo apt *)",
            "Bash(rm -rf:*)",
            "Bash(rm -fR x)",
            "Bash(rm:*)",
            "Bash(/bin/rm *)",
            "Bash(rm*)",
        ] {
            assert!(super::is_unsafe(rule), "{rule}");
        }
        for rule in [
            "Read(*)",
            "BashOutput",
            "Bash(python3:*)",
            "Bash(rm out.txt)",
            "Bash(grep -r:*)",
            "Bash(./scripts/*)",
        ] {
            assert!(!super::is_unsafe(rule), "{rule}");
        }
    }
}
