//! `muster study`: starts a study, shows it, and keeps its project folder up to date.

use std::path::{Path, PathBuf};

use muster_client::Client;
use muster_client::project::Refresh;
use muster_client::project::{Folder, Idea, Project};
use muster_client::snapshot;
use muster_proto::api::{ChangeReply, JobStatus};
use muster_proto::study::{CODE, DEFAULT_CYCLES, IDEA, Start, View, documents};
use muster_proto::{Hash, JobId, Refusal};

use super::{parse_job, print_result, report_change};
use crate::budget_args::BudgetArgs;
use crate::roles_file::RolesFile;
use crate::show::display_folder;
use crate::submission;
use crate::{CommandResult, Global, plan_args, show};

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
    #[command(flatten)]
    limits: BudgetArgs,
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
    #[arg(value_parser = parse_job)]
    job: Option<String>,
    /// The folder [default: the job's own, or the current one]
    #[arg(long, value_name = "DIR")]
    project_root: Option<PathBuf>,
}

pub fn run(global: &Global, command: &Command) -> CommandResult {
    match command {
        Command::Start(args) => start(global, args),
        Command::Sync(args) => sync(global, args),
    }
}

fn start(global: &Global, args: &StartArgs) -> CommandResult {
    let idea = plan_args::read(&args.idea, "idea", "name a Markdown file")?;
    let constraints = documents::constraints(&idea)?;
    let file = RolesFile::read(&args.roles)?;
    file.roles
        .check_for_study()
        .map_err(|error| error.in_file(&file.name))?;
    if args.dry_run {
        let read =
            serde_json::json!({"job": null, "constraints": constraints, "roles": file.roles});
        return print_result(global, &read, || {
            Ok(show::study::print_roles(&file.roles, &constraints)?)
        });
    }
    let client = global.connect()?;
    let folder = args
        .project_root
        .as_deref()
        .map(Folder::create)
        .transpose()?;
    let started = match folder {
        Some(folder) if folder.link().is_some() => {
            start_again(&client, folder, args, &idea, &file)?
        }
        folder => start_new(&client, folder, args, idea, file)?,
    };
    let job = started.job;
    if args.wait {
        errln!("{job}: a study of {}", args.idea.display());
        show::notes(&started.notes);
        return super::wait::wait_and_print(global, &client, job, None, &started.notes);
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

fn project_differs(root: &Path, what: &str) -> Refusal {
    Refusal::wrong_state(
        format!("the project {} has {what}", root.display()),
        "give the same as before, or use another --project-root",
    )
}

/// Checks that the study which a project already has is the one that is asked for. It changes nothing in the pool.
fn start_again(
    client: &Client,
    folder: Folder,
    args: &StartArgs,
    idea: &[u8],
    file: &RolesFile,
) -> anyhow::Result<ChangeReply> {
    let mut project = folder.open(client)?;
    let job = project.link.job;
    let root = project.folder.root.clone();
    let view: View = client.get(&format!("/jobs/{job}/study"), &[])?;
    let difference = if view.by_hand {
        Some("which `muster engine` drives".to_owned())
    } else if view.idea != Some(Hash::of(idea)) {
        Some("of another idea".to_owned())
    } else if view.max_cycles != args.max_cycles {
        Some(format!("with --max-cycles {}", view.max_cycles))
    } else {
        None
    };
    if let Some(difference) = difference {
        return Err(project_differs(&root, &format!("the study {job}, {difference}")).into());
    }
    project.sync(client, Refresh::New)?;
    let mut notes = vec!["this project's study has been started before".to_owned()];
    if args.limits.budget().or(view.summary.budget) != view.summary.budget {
        notes.push(format!(
            "it keeps its budget; `muster retry {job}` with --max-tokens or --max-cost changes it"
        ));
    }
    if project.link.roles_file != Some(file.hash) {
        notes.push(format!(
            "it keeps its roles; `muster retry {job} --roles {}` replaces them",
            file.name
        ));
    }
    Ok(ChangeReply {
        job,
        units: 0,
        notes,
    })
}

fn start_new(
    client: &Client,
    folder: Option<Folder>,
    args: &StartArgs,
    idea: Vec<u8>,
    file: RolesFile,
) -> anyhow::Result<ChangeReply> {
    let root = folder.as_ref().map(|folder| folder.root.clone());
    if let Some(root) = &root
        && std::fs::read(root.join(IDEA)).is_ok_and(|there| there != idea)
    {
        return Err(project_differs(root, "another idea.md").into());
    }
    let code = root
        .iter()
        .chain(&file.folder)
        .map(|folder| folder.join(CODE))
        .find(|code| code.is_dir());
    let code = code
        .map(|code| snapshot::take_standalone(&code))
        .transpose()?;
    if let Some(code) = &code {
        client.upload(&code.blobs)?;
    }
    let roles_file = Some(file.hash);
    let start = Start {
        name: plan_args::name_after(root.as_ref().unwrap_or(&args.idea), "study"),
        idea: Some(client.upload_bytes(idea.clone())?),
        roles: Some(file.upload(client, root.as_deref())?),
        code: code.map(|code| code.hash),
        max_cycles: Some(args.max_cycles),
        folder: root.map(|root| root.to_string_lossy().into_owned()),
        shell: submission::shell(client),
        budget: args.limits.budget(),
        ..Start::default()
    };
    let started: ChangeReply = client.post("/studies", &start)?;
    if let Some(folder) = folder {
        let idea = Idea {
            path: &args.idea,
            bytes: &idea,
        };
        folder.bind(client, started.job, roles_file, Some(idea))?;
    }
    Ok(started)
}

fn sync(global: &Global, args: &SyncArgs) -> CommandResult {
    let client = global.connect()?;
    let mut project = match super::job_names::find_if_named(&client, args.job.as_deref())? {
        Some(status) => {
            let root = match &args.project_root {
                Some(root) => root.clone(),
                None => own_folder(&status)?,
            };
            open_or_link(&client, status.job, &root)?
        }
        None => {
            let root = args.project_root.as_deref().unwrap_or(Path::new("."));
            Folder::lock(root)?.open(&client)?
        }
    };
    let view = project.sync(&client, Refresh::Everything)?;
    let root = project.folder.root.to_string_lossy();
    let summary = serde_json::json!({"job": view.job, "project_root": root, "study": view.summary});
    print_result(global, &summary, || {
        Ok(outln!(
            "{} is up to date with {}",
            display_folder(&root),
            view.job
        )?)
    })
}

/// Returns the folder in which a study was started, which must be on this machine.
fn own_folder(status: &JobStatus) -> Result<PathBuf, Refusal> {
    match status.folder.as_ref().map(PathBuf::from) {
        Some(folder) if folder.is_dir() => Ok(folder),
        _ => Err(Refusal::bad_input(
            format!("{} has no project folder on this machine", status.job),
            "name one with --project-root",
        )),
    }
}

/// Opens `root` as the project of the study `job`, and makes it that if it has no study.
fn open_or_link(client: &Client, job: JobId, root: &Path) -> anyhow::Result<Project> {
    // A job that is no study is refused before a folder is made for it.
    client.get::<View>(&format!("/jobs/{job}/study"), &[])?;
    let folder = Folder::create(root)?;
    match folder.link() {
        Some(link) if link.job != job => {
            Err(project_differs(root, &format!("the study {}", link.job)).into())
        }
        Some(_) => Ok(folder.open(client)?),
        None => folder.bind(client, job, None, None),
    }
}
