//! `muster engine init`: starts a study that the user's own agent drives.

use std::path::PathBuf;

use muster_client::project::{Evidence, Folder, Idea};
use muster_proto::api::ChangeReply;
use muster_proto::disk::if_found;
use muster_proto::study::by_hand::{QUEUE_FILE, Reply, Verb};
use muster_proto::study::{IDEA, Start};
use muster_proto::{Hash, JobId};

use super::Engine;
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
}

impl Engine<'_> {
    pub(super) fn init(&self, args: &Args) -> anyhow::Result<Reply> {
        let client = &self.client;
        let roles_file = args.roles.as_deref().map(RolesFile::read).transpose()?;
        let roles_file_hash = roles_file.as_ref().map(|file| file.hash);
        let folder = Folder::create(&self.args.project_root)?;
        let link = folder.link();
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
            let source = idea_text.as_deref().map(|bytes| Idea {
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
        let start = Start {
            name: crate::plan_args::name_after(root, "study"),
            idea,
            roles,
            code: Some(folder.upload_code(&self.client)?),
            max_cycles: args.max_cycles,
            by_hand: true,
            trust_reports: args.trust_reports,
            adopt: queue.map(|queue| String::from_utf8_lossy(&queue).into_owned()),
            folder: Some(root.to_string_lossy().into_owned()),
            shell: None,
        };
        let started: ChangeReply = self.client.post("/studies", &start)?;
        if roles.is_none() && !args.trust_reports {
            errln!(
                "note: no review can pass yet; run `init` again with --roles FILE, or with --trust-reports"
            );
        }
        Ok(started.job)
    }
}
