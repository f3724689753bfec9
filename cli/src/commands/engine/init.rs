//! `muster engine init`: starts a study that the user's own agent drives.

use std::path::{Path, PathBuf};

use muster_client::project::{self, Evidence, Folder, Idea};
use muster_proto::api::ChangeReply;
use muster_proto::disk::if_found;
use muster_proto::study::by_hand::{QUEUE_FILE, Reply, Verb};
use muster_proto::study::{BLIND, CRITIC, IDEA, RESULTS, REVIEW, Start};
use muster_proto::{Hash, JobId};

use super::Engine;
use crate::budget_args::BudgetArgs;
use crate::roles_file::RolesFile;

#[derive(clap::Args)]
pub struct Args {
    /// It may have the cycles 0 to N-1 [default: 3]
    #[arg(long, value_name = "N")]
    max_cycles: Option<u32>,
    /// A roles file with the judges that `judge` runs
    #[arg(long, value_name = "FILE")]
    roles: Option<PathBuf>,
    /// Let your own review.md, critic.md and blind_review.md count. The ledger marks them self-reported
    #[arg(long)]
    trust_reports: bool,
    /// Have each plan, each change of the code and each run pass a reviewer's gate
    #[arg(long)]
    gates: bool,
    /// Begin a new study in a folder that has an earlier one's results, but not its queue
    #[arg(long)]
    begin_again: bool,
    #[command(flatten)]
    limits: BudgetArgs,
}

/// Returns the files which show that a study has been at work in a folder.
fn traces_of_a_study(root: &Path) -> anyhow::Result<Vec<String>> {
    // A monitor writes these before the study begins.
    let of_monitor = ["notifications.log", "monitor_state.json"];
    let mut traces = Vec::new();
    for name in [REVIEW, CRITIC, BLIND, "workflow_events.jsonl"] {
        if root.join(name).metadata().is_ok_and(|file| file.len() > 0) {
            traces.push(name.to_owned());
        }
    }
    for file in project::list_files(&root.join(RESULTS))? {
        if file.size > 0 && !of_monitor.contains(&file.path.as_str()) {
            traces.push(format!("{RESULTS}{}", file.path));
        }
    }
    traces.truncate(20);
    Ok(traces)
}

impl Engine<'_> {
    /// Returns AutoResearch's refusal of a folder that has a study's results but has lost its queue.
    /// Only a command that came through the stand-in script is refused.
    fn refuse_lost_study(&self, root: &Path) -> anyhow::Result<Option<Reply>> {
        if self.args.through.is_none() || root.join(QUEUE_FILE).exists() {
            return Ok(None);
        }
        let traces = traces_of_a_study(root)?;
        if traces.is_empty() {
            return Ok(None);
        }
        let message = format!("the folder has files of an earlier study, and no {QUEUE_FILE}");
        let remedy = "use a new project folder; or a person can add --begin-again, to begin a new study here";
        let refusal = Reply::rejected(5, "incomplete_workflow_state", message, remedy);
        Ok(Some(
            refusal
                .with("history", traces)
                .with("missing", [QUEUE_FILE]),
        ))
    }

    pub(super) fn init(&self, args: &Args) -> anyhow::Result<Reply> {
        let client = &self.client;
        let roles_file = args.roles.as_deref().map(RolesFile::read).transpose()?;
        let roles_file_hash = roles_file.as_ref().map(|file| file.hash);
        let folder = Folder::create(&self.args.project_root)?;
        let link = folder.link();
        if link.is_none()
            && !args.begin_again
            && let Some(refusal) = self.refuse_lost_study(&folder.root)?
        {
            return Ok(refusal);
        }
        let idea_path = folder.root.join(IDEA);
        let idea_text = if_found(std::fs::read(&idea_path))?;
        let idea = idea_text
            .clone()
            .map(|text| client.upload_bytes(text))
            .transpose()?;
        // The files beside a roles file may have changed since it was given, and the study keeps those that it has.
        let has_these_roles = link
            .as_ref()
            .is_some_and(|link| link.roles_file == roles_file_hash);
        let roles = match roles_file {
            Some(file) if !has_these_roles => Some(file.upload(client, Some(&folder.root))?),
            _ => None,
        };
        let mut project = if link.is_some() {
            folder.open(client)?
        } else {
            let job = self.start_study(args, &folder, idea, roles)?;
            // AutoResearch writes the idea's provenance itself, in a form of its own.
            let source = idea_text
                .as_deref()
                .filter(|_| self.args.through.is_none())
                .map(|bytes| Idea {
                    path: &idea_path,
                    bytes,
                });
            folder.bind(client, job, roles_file_hash, source)?
        };
        project.check_exports()?;
        let verb = Verb::Init {
            idea,
            max_cycles: args.max_cycles,
            roles,
            trust_reports: args.trust_reports,
            gates: args.gates,
            budget: args.limits.budget(),
        };
        let reply = self.send_from(&mut project, verb, Evidence::Reports)?;
        if reply.exit == 0 && roles_file_hash.is_some() {
            project.link.roles_file = roles_file_hash;
        }
        project.save()?;
        Ok(reply)
    }

    /// Makes the study's job. It adopts a queue that another tool has left in the folder.
    fn start_study(
        &self,
        args: &Args,
        folder: &Folder,
        idea: Option<Hash>,
        roles: Option<Hash>,
    ) -> anyhow::Result<JobId> {
        let root = &folder.root;
        let queue = if_found(std::fs::read(root.join(QUEUE_FILE)))?;
        let trust_reports = args.trust_reports || (self.args.through.is_some() && roles.is_none());
        let start = Start {
            name: crate::plan_args::name_after(root, "study"),
            idea,
            roles,
            code: Some(folder.upload_code(&self.client)?),
            max_cycles: args.max_cycles,
            by_hand: true,
            trust_reports,
            gates: args.gates,
            budget: args.limits.budget(),
            adopt: queue.map(|queue| String::from_utf8_lossy(&queue).into_owned()),
            folder: Some(root.to_string_lossy().into_owned()),
            shell: None,
        };
        let started: ChangeReply = self.client.post("/studies", &start)?;
        if roles.is_none() && !trust_reports {
            errln!(
                "note: no review can pass yet; run `init` again with --roles FILE, or with --trust-reports"
            );
        }
        Ok(started.job)
    }
}
