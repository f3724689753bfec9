//! Reads a roles file, with its prompts and the files beside it, and uploads them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use muster_client::Client;
use muster_client::project;
use muster_client::snapshot::{self, Scope};
use muster_proto::files::to_json;
use muster_proto::plan::roles::{PROMPT_BYTES, Roles};
use muster_proto::plan::{SnapshotSource, document};
use muster_proto::{Hash, Refusal};

use crate::plan_args;
use crate::submission::check_secrets;

/// A roles file that has been read and checked, with the text of its prompts.
pub struct RolesFile {
    pub roles: Roles,
    /// The hash of the file's own text.
    pub hash: Hash,
    /// The folder of the files that its units get.
    pub folder: Option<PathBuf>,
    /// The file's path, for messages.
    pub name: String,
}

/// Reads the prompt in the file `name`, which is relative to the folder of the file `beside`.
pub fn read_prompt(beside: &Path, name: &str) -> Result<String, String> {
    let text = std::fs::read_to_string(beside.with_file_name("").join(name))
        .map_err(|error| format!("cannot read {name}: {error}"))?;
    let is_fit = !text.trim().is_empty() && text.len() <= PROMPT_BYTES && !text.contains('\0');
    if is_fit {
        Ok(text)
    } else {
        Err(format!("{name} is empty, or longer than 16 KiB"))
    }
}

impl RolesFile {
    /// Reads the roles file at `path`, and the prompts that it names.
    pub fn read(path: &Path) -> Result<RolesFile, Refusal> {
        let name = path.display().to_string();
        let bytes = plan_args::read(path, "roles file", "docs/studies.md shows one")?;
        let root = document::parse(
            &bytes,
            path.extension()
                .is_some_and(|extension| extension == "json"),
        );
        let (mut roles, code) = root
            .and_then(|root| Roles::read(&root))
            .map_err(|error| error.in_file(&name))?;
        for (task, prompt) in &mut roles.prompts {
            *prompt = read_prompt(path, prompt).map_err(|why| {
                Refusal::bad_input(
                    format!("{name}: the prompt of `{task}`: {why}"),
                    "name a text file beside it",
                )
            })?;
        }
        let folder = match code {
            SnapshotSource::None => None,
            SnapshotSource::Folder(folder) => {
                Some(Path::new(".").join(path.with_file_name("")).join(folder))
            }
        };
        Ok(RolesFile {
            roles,
            hash: Hash::of(&bytes),
            folder,
            name,
        })
    }

    /// Uploads the roles with their files, and returns the roles' hash. What a study has written into a project's
    /// folder is left out, or a blind reviewer would get it.
    pub fn upload(mut self, client: &Client, project_root: Option<&Path>) -> anyhow::Result<Hash> {
        let agents = self.roles.roles.values().flatten().map(|role| &role.spec);
        check_secrets(
            client,
            agents.chain(
                self.roles
                    .experiments
                    .iter()
                    .flatten()
                    .map(|experiment| &experiment.spec),
            ),
        )?;
        let root = project_root.and_then(|root| root.canonicalize().ok());
        let scope = Scope {
            standalone: false,
            leaves_out: Some(Arc::new(move |path: &Path| {
                project::belongs_to_a_study(path, root.as_deref())
            })),
        };
        if let Some(folder) = &self.folder {
            let support = snapshot::take_with(folder, scope)?;
            crate::show::notes(support.warnings.iter().take(5));
            client.upload(&support.blobs)?;
            self.roles.support = Some(support.hash);
        }
        client.upload_bytes(to_json(&self.roles))
    }
}
