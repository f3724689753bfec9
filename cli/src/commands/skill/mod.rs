//! `muster skill install`: writes a skill, in the Agent Skills format, that teaches a coding agent to use muster.
//!
//! Its references are pages of the manual, so they describe the release that wrote them. The hash of each file is
//! recorded, by which a later release tells a user's edits from its own older text.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use muster_proto::files::to_json;
use muster_proto::{Hash, Refusal, disk, text};
use serde_json::json;

use crate::{CommandResult, Global, show};

/// The skill's name, which the format requires its folder to have too.
const NAME: &str = "muster";
/// The file that has the hash of each file as it was installed.
const HASHES_FILE: &str = ".installed.json";
const SKILL: &str = include_str!("SKILL.md");

macro_rules! reference {
    ($page:literal) => {
        (
            concat!("references/", $page),
            include_str!(concat!("../../../../docs/", $page)),
        )
    };
}

/// The skill's files, each with its path in the skill's folder.
const FILES: [(&str, &str); 16] = [
    ("SKILL.md", SKILL),
    reference!("analysis.md"),
    reference!("campaigns.md"),
    reference!("commands.md"),
    reference!("engine.md"),
    reference!("files.md"),
    reference!("keep-rules.md"),
    reference!("metrics.md"),
    reference!("plans.md"),
    reference!("projects.md"),
    reference!("data.md"),
    reference!("proposers.md"),
    reference!("roles.md"),
    reference!("search.md"),
    reference!("studies.md"),
    reference!("task-graphs.md"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the skill to DIR/muster, or bring it up to date
    #[command(after_help = "Examples:
  muster skill install                     # for Claude Code, in this project
  muster skill install ~/.claude/skills    # for Claude Code, in every project
  muster skill install .agents/skills      # for Codex")]
    Install {
        /// The directory in which the agent looks for skills
        #[arg(default_value = ".claude/skills")]
        dir: PathBuf,
        /// Replace files that you have edited
        #[arg(long)]
        force: bool,
    },
}

pub fn run(global: &Global, command: &Command) -> CommandResult {
    let Command::Install { dir, force } = command;
    let folder = dir.join(NAME);
    let files = FILES.map(|(path, text)| (path, without_dead_links(path, text)));
    let written = install(&folder, &files, *force)?;
    if global.json {
        show::json(&json!({"dir": folder.to_string_lossy(), "written": written}))?;
    } else if written.is_empty() {
        outln!("the skill in {} is up to date", folder.display())?;
    } else {
        outln!(
            "wrote {} to {}",
            text::count(written.len(), "file"),
            folder.display()
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Whether a link in the skill's file `from` leads anywhere once the skill is installed.
fn is_live(from: &str, target: &str) -> bool {
    let page = target.split('#').next().unwrap_or_default();
    let place = Path::new(from).with_file_name(page);
    page.is_empty()
        || page.contains("://")
        || FILES.iter().any(|(path, _)| Path::new(path) == place)
}

/// Returns the text of the skill's file `path`, with each link to a page that is not installed as plain text.
fn without_dead_links(path: &str, text: &str) -> String {
    let mut out = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("](") {
        if let Some((start, label)) = before.rsplit_once('[')
            && let Some((target, remainder)) = after.split_once(')')
            && !is_live(path, target)
        {
            out += start.trim_end_matches('!');
            out += label;
            rest = remainder;
        } else {
            out += before;
            out += "](";
            rest = after;
        }
    }
    out + rest
}

/// Writes those of `files` that differ from what is in `folder`, and returns their paths. If a user has edited one
/// of them, it writes nothing, unless `force` is set.
fn install<'a>(
    folder: &Path,
    files: &[(&'a str, String)],
    force: bool,
) -> anyhow::Result<Vec<&'a str>> {
    let recorded = fs::read(folder.join(HASHES_FILE)).unwrap_or_default();
    let recorded: BTreeMap<String, Hash> = serde_json::from_slice(&recorded).unwrap_or_default();
    let mut hashes = BTreeMap::new();
    let mut outdated = Vec::new();
    let mut edited = Vec::new();
    for &(path, ref text) in files {
        let place = folder.join(path);
        let found = disk::if_found(fs::read(&place))
            .with_context(|| format!("cannot read {}", place.display()))?;
        let found = found.map(|bytes| Hash::of(&bytes));
        let hash = Hash::of(text.as_bytes());
        hashes.insert(path, hash);
        if found != Some(hash) {
            outdated.push((path, text));
            if found.is_some() && found.as_ref() != recorded.get(path) {
                edited.push(path);
            }
        }
    }
    if !edited.is_empty() && !force {
        return Err(Refusal::wrong_state(
            format!(
                "{} has files that muster did not write as they are: {}",
                folder.display(),
                text::some_of(edited, 5)
            ),
            "move your edits to a file of your own, or replace them with --force",
        )
        .into());
    }
    for (path, text) in &outdated {
        write(&folder.join(path), text.as_bytes())?;
    }
    write(&folder.join(HASHES_FILE), &to_json(&hashes))?;
    Ok(outdated.into_iter().map(|(path, _)| path).collect())
}

fn write(place: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let parent = place.parent().unwrap_or(place);
    fs::create_dir_all(parent)
        .and_then(|()| fs::write(place, bytes))
        .with_context(|| format!("cannot write {}", place.display()))
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use muster_proto::plan::roles::Roles;
    use muster_proto::plan::{self, Options, campaign, document};

    use super::*;

    /// Returns the text of each code block of the skill that is in `language`.
    fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
        SKILL
            .split("```")
            .skip(1)
            .step_by(2)
            .filter_map(move |block| block.strip_prefix(language))
    }

    #[test]
    fn every_command_in_the_skill_is_one_that_muster_takes() {
        let prose = SKILL.split("```").step_by(2);
        let quoted = prose.flat_map(|text| text.split('`').skip(1).step_by(2));
        let lines = blocks("sh").flat_map(str::lines).chain(quoted);
        let commands: Vec<&str> = lines.filter(|line| line.starts_with("muster ")).collect();
        assert!(commands.len() > 30);
        for command in commands {
            let without_comment = command.split('#').next().unwrap();
            // A text in double quotes is one word.
            let parts = without_comment.split('"').enumerate();
            let line: String = parts
                .map(|(at, part)| if at % 2 == 0 { part } else { "text" })
                .collect();
            if let Err(error) = crate::Cli::try_parse_from(line.split_whitespace()) {
                assert_eq!(
                    error.kind(),
                    clap::error::ErrorKind::DisplayHelp,
                    "{command}: {error}"
                );
            }
        }
    }

    #[test]
    fn the_plan_the_campaign_and_the_roles_in_the_skill_can_be_read() {
        let files: Vec<_> = blocks("yaml")
            .map(|text| document::parse(text.as_bytes(), false).unwrap())
            .collect();
        let [plan, campaign, roles] = &files[..] else {
            panic!("the skill has {} files", files.len());
        };
        let options = Options {
            default_name: "plan".to_owned(),
            ..Options::default()
        };
        plan::resolve(plan, &options).unwrap();
        campaign::read(campaign, "campaign").unwrap();
        Roles::read(roles).unwrap().0.check_for_study().unwrap();
    }

    #[test]
    fn the_skill_has_the_front_matter_of_its_format_and_links_to_its_own_files() {
        let front =
            document::parse(SKILL.split("---\n").nth(1).unwrap().as_bytes(), false).unwrap();
        let field = |key| front.get(key).unwrap().as_text().unwrap();
        assert_eq!(field("name"), NAME);
        assert!((1..=1024).contains(&field("description").len()));
        for after in SKILL.split("](").skip(1) {
            let target = after.split([')', '#']).next().unwrap();
            assert!(FILES.iter().any(|(path, _)| *path == target), "{target}");
        }
    }

    #[test]
    fn a_link_to_a_page_that_is_not_installed_becomes_plain_text() {
        let kept = "[a](plans.md#x) [b](#y) [c](https://example.org/c)";
        let text = format!("[1] {kept} [the ledger](ledger.md#z), [d](../examples/d).");
        assert_eq!(
            without_dead_links("references/roles.md", &text),
            format!("[1] {kept} the ledger, d.")
        );
        for (path, text) in FILES {
            for after in without_dead_links(path, text).split("](").skip(1) {
                assert!(
                    is_live(path, after.split(')').next().unwrap()),
                    "{path}: {after}"
                );
            }
        }
    }

    #[test]
    fn a_newer_release_replaces_its_own_text_but_writes_nothing_beside_an_edit() {
        let folder = tempfile::tempdir().unwrap();
        let install = |text: &str| {
            install(
                folder.path(),
                &[("a", text.into()), ("b", text.into())],
                false,
            )
        };
        install("1").unwrap();
        assert_eq!(install("2").unwrap(), ["a", "b"]);
        fs::write(folder.path().join("b"), "mine").unwrap();
        assert!(install("3").is_err());
        assert_eq!(fs::read(folder.path().join("a")).unwrap(), b"2");
    }
}
