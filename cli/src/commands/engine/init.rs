//! `muster engine init`: starts a study that the user's own agent drives.

use std::path::PathBuf;

use muster_client::project::{Evidence, Folder, Idea};
use muster_proto::api::Changed;
use muster_proto::disk::if_found;
use muster_proto::study::by_hand::{QUEUE_FILE, Reply, Verb};
use muster_proto::study::{IDEA, Start};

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
        let file = args.roles.as_deref().map(RolesFile::read).transpose()?;
        let folder = Folder::create(&self.args.project_root)?;
        let root = folder.root.clone();
        let link = folder.link();
        let roles_file = file.as_ref().map(|file| file.hash);
        let idea_path = root.join(IDEA);
        let text = if_found(std::fs::read(&idea_path))?;
        let idea = text
            .clone()
            .map(|text| client.upload_bytes(text))
            .transpose()?;
        // The files beside a roles file may have changed since, and the study keeps those that it has.
        let file = file.filter(|_| {
            link.as_ref()
                .is_none_or(|link| link.roles_file != roles_file)
        });
        let roles = file
            .map(|file| file.upload(client, Some(&root)))
            .transpose()?;
        let max_cycles = args.max_cycles;
        let trust_reports = args.trust_reports;
        let mut project = if link.is_some() {
            folder.open(client)?
        } else {
            let start = Start {
                name: crate::plan_args::name_after(&root, "study"),
                idea,
                roles,
                code: Some(folder.upload_code(client)?),
                max_cycles,
                by_hand: true,
                trust_reports,
                adopt: if_found(std::fs::read(root.join(QUEUE_FILE)))?
                    .map(|queue| String::from_utf8_lossy(&queue).into_owned()),
                folder: Some(root.to_string_lossy().into_owned()),
                shell: None,
            };
            let job = client.post::<Changed>("/studies", &start)?.job;
            if roles.is_none() && !trust_reports {
                tell!(
                    "note: no review can pass yet; run `init` again with --roles FILE, or with --trust-reports"
                );
            }
            folder.bind(
                client,
                job,
                roles_file,
                text.as_deref().map(|bytes| Idea {
                    path: &idea_path,
                    bytes,
                }),
            )?
        };
        project.check_exports()?;
        let reply = self.ask_in(
            &mut project,
            Verb::Init {
                idea,
                max_cycles,
                roles,
                trust_reports,
            },
            Evidence::Reports,
        )?;
        project.link.roles_file = roles_file
            .filter(|_| reply.exit == 0)
            .or(project.link.roles_file);
        project.save().map(|()| reply)
    }
}
