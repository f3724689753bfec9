//! `muster study`: starts a study, shows it, and keeps its project folder up to date.

use std::path::{Path, PathBuf};

use muster_client::Client;
use muster_client::project::{Folder, Idea};
use muster_client::snapshot;
use muster_proto::api::Changed;
use muster_proto::study::{CODE, DEFAULT_CYCLES, IDEA, Start, View, documents};
use muster_proto::{Hash, Refusal};

use super::{answer, report_change, word};
use crate::roles_file::RolesFile;
use crate::show::job::here;
use crate::{Global, Outcome, plan_args, show};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take an idea through a pilot, a main experiment, critics and a blind review
    Start(StartArgs),
    /// Bring a study's project folder up to date, and restore what was edited there
    Sync(SyncArgs),
}

#[derive(clap::Args)]
#[command(after_help = "Example:
  muster study start idea.md --roles roles.yaml --project-root my-study --wait")]
pub struct StartArgs {
    /// What is to be found out, in Markdown. Its front matter may list `constraints`
    idea: PathBuf,
    /// Who plans, codes and judges, and what the experiment runs
    #[arg(long, value_name = "FILE")]
    roles: PathBuf,
    /// A folder that gets the plan, the code, the reports and the results. It begins with any code/ there
    #[arg(long, value_name = "DIR")]
    project_root: Option<PathBuf>,
    /// It may have the cycles 0 to N-1
    #[arg(long, value_name = "N", default_value_t = DEFAULT_CYCLES, value_parser = clap::value_parser!(u32).range(1..=100))]
    max_cycles: u32,
    /// Follow it until it is closed or blocked
    #[arg(long)]
    wait: bool,
    /// Check the idea and the roles, but start nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct SyncArgs {
    /// A study's job [default: the folder's own]
    #[arg(value_parser = word)]
    job: Option<String>,
    /// The folder [default: the job's own, or the current one]
    #[arg(long, value_name = "DIR")]
    project_root: Option<PathBuf>,
}

pub fn run(global: &Global, command: &Command) -> Outcome {
    match command {
        Command::Start(args) => start(global, args),
        Command::Sync(args) => sync(global, args),
    }
}

fn start(global: &Global, args: &StartArgs) -> Outcome {
    let idea = plan_args::read(&args.idea, "idea", "name a Markdown file")?;
    let constraints = documents::constraints(&idea)?;
    let file = RolesFile::read(&args.roles)?;
    file.roles
        .check_for_study()
        .map_err(|error| error.in_file(&file.name))?;
    if args.dry_run {
        let read =
            serde_json::json!({"job": null, "constraints": constraints, "roles": file.roles});
        return answer(global, &read, || {
            Ok(show::study::cast(&file.roles, &constraints)?)
        });
    }
    let client = global.connect()?;
    let folder = args
        .project_root
        .as_deref()
        .map(Folder::create)
        .transpose()?;
    let started = match folder {
        Some(folder) if folder.link().is_some() => take_up(&client, folder, args, &idea, &file)?,
        folder => begin(&client, folder, args, idea, file)?,
    };
    let job = started.job;
    if args.wait {
        tell!("{job}: a study of {}", args.idea.display());
        show::notes(&started.notes);
        return super::wait::until_rest(global, &client, job, None, &started.notes);
    }
    report_change(
        global,
        &started,
        &format!(
            "{job}: a study of {}\nnext: muster wait {job}",
            args.idea.display()
        ),
    )
}

fn other_than(root: &Path, what: &str) -> Refusal {
    Refusal::wrong_state(
        format!("the project {} has {what}", root.display()),
        "give the same as before, or use another --project-root",
    )
}

/// Starting a project's study again changes nothing.
fn take_up(
    client: &Client,
    folder: Folder,
    args: &StartArgs,
    idea: &[u8],
    file: &RolesFile,
) -> anyhow::Result<Changed> {
    let mut project = folder.open(client)?;
    let job = project.link.job;
    let root = project.folder.root.clone();
    let view: View = client.get(&format!("/jobs/{job}/study"), &[])?;
    match () {
        () if view.by_hand => Err(other_than(
            &root,
            &format!("the study {job}, which `muster engine` drives"),
        ))?,
        () if view.idea != Some(Hash::of(idea)) => Err(other_than(
            &root,
            &format!("the study {job}, of another idea"),
        ))?,
        () if view.max_cycles != args.max_cycles => Err(other_than(
            &root,
            &format!("the study {job}, with --max-cycles {}", view.max_cycles),
        ))?,
        () => drop(project.sync(client, muster_client::project::Refresh::New)?),
    }
    let changed = (project.link.roles_file != Some(file.hash)).then(|| {
        format!(
            "it keeps its roles; `muster retry {job} --roles {}` replaces them",
            file.name
        )
    });
    Ok(Changed {
        job,
        units: 0,
        notes: ["this project's study has been started before".to_owned()]
            .into_iter()
            .chain(changed)
            .collect(),
    })
}

fn begin(
    client: &Client,
    folder: Option<Folder>,
    args: &StartArgs,
    idea: Vec<u8>,
    file: RolesFile,
) -> anyhow::Result<Changed> {
    let root = folder.as_ref().map(|folder| folder.root.clone());
    if let Some(root) = root
        .as_ref()
        .filter(|root| std::fs::read(root.join(IDEA)).is_ok_and(|there| there != idea))
    {
        return Err(other_than(root, "another idea.md").into());
    }
    let code = root
        .iter()
        .chain(&file.folder)
        .map(|folder| folder.join(CODE))
        .find(|code| code.is_dir());
    let code = code
        .map(|code| snapshot::take_standalone(&code))
        .transpose()?;
    code.iter()
        .try_for_each(|code| client.upload(&code.blobs))?;
    let roles_file = Some(file.hash);
    let start = Start {
        name: plan_args::name_after(root.as_ref().unwrap_or(&args.idea), "study"),
        idea: Some(client.upload_bytes(idea.clone())?),
        roles: Some(file.upload(client, root.as_deref())?),
        code: code.map(|code| code.hash),
        max_cycles: Some(args.max_cycles),
        folder: root.map(|root| root.to_string_lossy().into_owned()),
        shell: crate::submission::shell(client),
        ..Start::default()
    };
    let started: Changed = client.post("/studies", &start)?;
    folder
        .map(|folder| {
            folder.bind(
                client,
                started.job,
                roles_file,
                Some(Idea {
                    path: &args.idea,
                    bytes: &idea,
                }),
            )
        })
        .transpose()?;
    Ok(started)
}

fn sync(global: &Global, args: &SyncArgs) -> Outcome {
    let client = global.connect()?;
    let status = args
        .job
        .as_ref()
        .map(|job| client.status(job))
        .transpose()?;
    let own = status
        .as_ref()
        .and_then(|status| status.folder.as_ref())
        .map(PathBuf::from)
        .filter(|folder| folder.is_dir());
    let root = match (args.project_root.clone().or(own), &status) {
        (Some(root), _) => root,
        (None, None) => ".".into(),
        (None, Some(status)) => {
            return Err(Refusal::bad_input(
                format!("{} has no project folder on this machine", status.job),
                "name one with --project-root",
            )
            .into());
        }
    };
    let mut project = match status.map(|status| status.job) {
        Some(job) => {
            client.get::<View>(&format!("/jobs/{job}/study"), &[])?;
            let folder = Folder::create(&root)?;
            match folder.link().map(|link| link.job) {
                Some(other) if other != job => {
                    return Err(other_than(&root, &format!("the study {other}")).into());
                }
                Some(_) => folder.open(&client)?,
                None => folder.bind(&client, job, None, None)?,
            }
        }
        None => Folder::lock(&root)?.open(&client)?,
    };
    let view = project.sync(&client, muster_client::project::Refresh::Everything)?;
    let root = project.folder.root.to_string_lossy();
    answer(
        global,
        &serde_json::json!({"job": view.job, "project_root": root, "study": view.summary}),
        || Ok(say!("{} is up to date with {}", here(&root), view.job)?),
    )
}
