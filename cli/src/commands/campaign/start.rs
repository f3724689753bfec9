//! `muster campaign start`: reads a campaign file, takes a snapshot, and submits both.

use std::path::{Path, PathBuf};

use muster_client::Client;
use muster_client::git::Git;
use muster_client::snapshot::{self, Snapshot};
use muster_proto::api::Changed;
use muster_proto::campaign::view::{Request, Start};
use muster_proto::campaign::{Rules, history};
use muster_proto::files::{InnerPath, Tree, to_json};
use muster_proto::plan::campaign::{self, Harness, matcher};
use muster_proto::plan::{Code, document};
use muster_proto::{Hash, Refusal, text};

use crate::commands::{Job, answer, report_change, wait};
use crate::{Global, Outcome, plan_args, roles_file, show};

/// The newest of the lessons from other tools' logs.
const HISTORY: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// The campaign's file, in YAML or JSON
    file: PathBuf,
    /// An earlier log to learn from: karpathy's results.tsv, ar.jsonl, or pi-autoresearch's
    #[arg(long, value_name = "FILE")]
    history: Vec<PathBuf>,
    /// Follow it until it ends, or needs a person
    #[arg(long)]
    wait: bool,
    /// Check the file and print how it was read, but start nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
}

struct Prepared {
    rules: Rules,
    harness: Harness,
    snapshot: Snapshot,
}

fn prepare(path: &Path) -> Result<Prepared, Refusal> {
    let name = path.display().to_string();
    let bytes = plan_args::read(path, "campaign", "docs/campaigns.md shows one")?;
    let root = document::parse(&bytes, path.extension().is_some_and(|it| it == "json"));
    let default_name = plan_args::name_after(path, "campaign");
    let (rules, mut harness, code) = root
        .and_then(|root| campaign::read(&root, &default_name))
        .map_err(|error| error.in_file(&name))?;
    let Code::Folder(folder) = code else {
        return Err(Refusal::bad_input(
            format!("{name}: a campaign changes code, so `code` cannot be `none`"),
            "name a folder",
        ));
    };
    let beside = Path::new(".").join(path.with_file_name(""));
    let mut snapshot = snapshot::take(&beside.join(folder))?;
    let is_output = harness.is_output();
    snapshot
        .tree
        .files
        .retain(|file| !is_output(file.path.as_str()));
    let is_named = matcher(&harness.evaluate.outputs);
    let shadow = snapshot
        .tree
        .files
        .iter()
        .find(|it| harness.score.is_some() && is_named(it.path.as_str()));
    show::notes(shadow.map(|it| {
        format!(
            "{} is in the snapshot, so `score` sees that copy; a trial's is in $MUSTER_IN/evaluate",
            it.path
        )
    }));
    plan_args::check_setup_files(&harness.plan, Some(&snapshot), &name)?;
    let own = [
        Some(path.to_owned()),
        Some(beside.join(&harness.instructions)).filter(|it| it.is_file()),
    ];
    harness.own_files = own
        .into_iter()
        .filter_map(|path| {
            Some(
                InnerPath::below(&snapshot.folder, &path?.canonicalize().ok()?)
                    .ok()?
                    .to_string(),
            )
        })
        .collect();
    if !harness.instructions.is_empty() {
        let read = roles_file::read_prompt(path, &harness.instructions);
        harness.instructions = read.map_err(|why| {
            Refusal::bad_input(
                format!("{name}: `instructions`: {why}"),
                "name a text file beside it",
            )
        })?;
    }
    let is_absent = |glob: &&String| {
        !snapshot
            .tree
            .files
            .iter()
            .map(|file| file.path.as_str())
            .any(matcher(std::slice::from_ref(glob)))
    };
    if let Some(glob) = harness.held_out.iter().find(is_absent) {
        return Err(Refusal::bad_input(
            format!("{name}: the held-out `{glob}` is not in the snapshot"),
            "check its name, and that .gitignore and .musterignore do not exclude it",
        ));
    }
    let unmatched = harness
        .protected
        .iter()
        .chain(&harness.editable)
        .filter(is_absent)
        .map(|glob| format!("`{glob}` matches no file of the snapshot"));
    show::notes(
        unmatched
            .chain(snapshot.warnings.iter().take(5).cloned())
            .collect::<Vec<_>>(),
    );
    harness.file = path
        .canonicalize()
        .ok()
        .map(|path| path.to_string_lossy().into_owned());
    harness.commit = Git::of_user(&snapshot.folder)
        .run(&["rev-parse", "--verify", "HEAD"])
        .ok();
    Ok(Prepared {
        rules,
        harness,
        snapshot,
    })
}

impl Prepared {
    /// Gives the harness, and the code less its held-out files.
    fn upload(mut self, client: &Client) -> anyhow::Result<(Hash, Hash)> {
        crate::submission::check_secrets(client, self.harness.specs())?;
        client.upload(&self.snapshot.blobs)?;
        let mut code = self.snapshot.tree;
        let is_held_out = matcher(&self.harness.held_out);
        let files: Vec<_> = code
            .files
            .extract_if(.., |file| is_held_out(file.path.as_str()))
            .collect();
        self.harness.held_out_files = (!files.is_empty())
            .then(|| {
                client.upload_bytes(
                    Tree {
                        files,
                        ..Tree::default()
                    }
                    .encode(),
                )
            })
            .transpose()?;
        Ok((
            client.upload_bytes(to_json(&self.harness))?,
            client.upload_bytes(code.encode())?,
        ))
    }
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let mut prepared = prepare(&args.file)?;
    for path in &args.history {
        let remedy = "name a results.tsv, an ar.jsonl or a log of pi-autoresearch";
        let lessons = history::read(&plan_args::read(path, "history", remedy)?);
        prepared.harness.history.extend(
            lessons
                .map_err(|why| Refusal::bad_input(format!("{}: {why}", path.display()), remedy))?,
        );
    }
    let Prepared {
        rules,
        harness,
        snapshot,
    } = &mut prepared;
    harness
        .history
        .drain(..harness.history.len().saturating_sub(HISTORY));
    let goal = serde_json::json!(rules.goal);
    let about = format!(
        "{} {} by the rule `{}`, {} at a time, in {}",
        goal.as_str().unwrap_or_default(),
        show::plain(&rules.metric),
        rules.keep,
        rules.parallel,
        text::count(snapshot.tree.files.len(), "file")
    );
    if args.dry_run {
        (harness.file, harness.commit, harness.own_files) = Default::default();
        return answer(
            global,
            &serde_json::json!({"job": null, "rules": rules, "harness": harness}),
            || Ok(say!("{about}\nnothing was started")?),
        );
    }
    let name = show::plain(&harness.plan.name);
    let has_proposer = harness.propose.is_some();
    let client = global.connect()?;
    let rules = rules.clone();
    let folder = Some(snapshot.folder.to_string_lossy().into_owned());
    let (harness, code) = prepared.upload(&client)?;
    let started: Changed = client.post(
        "/campaigns",
        &Start {
            rules,
            harness,
            code,
            folder,
            shell: crate::submission::shell(&client),
        },
    )?;
    let job = started.job;
    if args.wait {
        tell!("{job} ({name}): {about}");
        show::notes(&started.notes);
        return wait::until_rest(global, &client, job, None, &started.notes);
    }
    let next = if has_proposer {
        format!("muster wait {job}")
    } else {
        format!("muster campaign add {job} DIR")
    };
    report_change(
        global,
        &started,
        &format!("{job} ({name}): {about}\nnext: {next}"),
    )
}

pub fn harness_of(
    client: &Client,
    view: &muster_proto::campaign::view::View,
    segment: usize,
) -> anyhow::Result<Harness> {
    Ok(serde_json::from_slice(
        &client.blob(view.segments[segment].harness)?,
    )?)
}

pub fn rebaseline(global: &Global, of: &Job, file: Option<PathBuf>) -> Outcome {
    let client = global.connect()?;
    let view = super::view(&client, of)?;
    let old = harness_of(&client, &view, view.segments.len() - 1)?;
    let mut prepared = file
        .or(old.file.map(PathBuf::from).filter(|path| path.is_file()))
        .map(|path| prepare(&path))
        .transpose()?;
    match &mut prepared {
        Some(new)
            if (&new.rules.metric, new.rules.goal) != (&view.rules.metric, view.rules.goal) =>
        {
            return Err(Refusal::bad_input(
                "the file has another `metric` than the campaign",
                format!(
                    "start a new campaign for that, and end this one with `muster cancel {}`",
                    view.job
                ),
            )
            .into());
        }
        Some(new) => {
            new.harness.history = old.history;
            new.harness.commit = old.commit;
            show::notes((new.rules != view.rules).then(|| {
                "the campaign keeps its own `keep`, `budget`, `parallel` and `approval`".to_owned()
            }));
        }
        None => show::notes([
            &"its file is not on this machine, so its harness stays as it is".to_owned(),
        ]),
    }
    let new = prepared
        .map(|prepared| prepared.upload(&client))
        .transpose()?;
    super::print_reply(
        global,
        view.job,
        &super::ask(&client, view.job, &Request::Rebaseline(new), true)?,
    )
}
