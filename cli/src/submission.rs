//! Submits a checked plan: uploads its snapshot, and posts the plan to the coordinator. For the local pool it also
//! sends this shell's environment variables, umask and resource limits.

use muster_client::Client;
use muster_client::git::Git;
use muster_client::snapshot::Snapshot;
use muster_proto::api::{ChangeReply, Submission};
use muster_proto::attention::AlertThresholds;
use muster_proto::files::to_json;
use muster_proto::plan::{self, Outline, Plan};
use muster_proto::receipt::Revision;
use muster_proto::secrets::SecretRow;
use muster_proto::wire::{SHELL_LIMITS, ShellEnv};
use muster_proto::{Hash, Refusal, features, limits, text};
use muster_worker::keeper::ShellLimits;

/// A plan that has passed every check, with its code.
pub struct PreparedPlan {
    pub plan: Plan,
    pub outlines: Vec<Outline>,
    pub snapshot: Option<Snapshot>,
}

/// Returns this shell's environment, umask and limits, which a local pool's units get. A cluster's units do not.
pub fn shell(client: &Client) -> Option<ShellEnv> {
    if !client.is_local() {
        return None;
    }
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let mut shell: ShellEnv = variables
        .filter(|(name, _)| !plan::is_pool_variable(name))
        .collect();
    shell.insert(SHELL_LIMITS.to_owned(), ShellLimits::own().encode());
    Some(shell)
}

/// Refuses units whose secrets are neither stored nor set in this shell, if they can come from nowhere else.
pub fn check_secrets<'a>(
    client: &Client,
    specs: impl Iterator<Item = &'a plan::Spec>,
) -> Result<(), Refusal> {
    if !client.is_local() {
        return Ok(());
    }
    for name in specs.flat_map(|spec| &spec.secrets) {
        if std::env::var(name).unwrap_or_default().trim().is_empty() && !is_stored(client, name) {
            return Err(Refusal::bad_input(
                format!("the secret {name} is not set"),
                format!("export it in this shell, or store it with `muster secret set {name}`"),
            ));
        }
    }
    Ok(())
}

/// Whether the caller has stored this secret. An older pool has no such route, and stores none.
fn is_stored(client: &Client, name: &str) -> bool {
    let stored = client.get::<Vec<SecretRow>>("/secrets", &[]);
    stored.is_ok_and(|rows| rows.iter().any(|row| row.name == name))
}

/// Refuses what needs a feature that the coordinator lacks. An older one would ignore it in silence.
pub fn check_features(
    client: &Client,
    needed: impl IntoIterator<Item = &'static str>,
) -> Result<(), Refusal> {
    let mut needed = needed.into_iter().peekable();
    if needed.peek().is_none() {
        return Ok(());
    }
    let pool = client.pool_info()?;
    let Some(lacking) = needed.find(|feature| !pool.features.contains(*feature)) else {
        return Ok(());
    };
    let remedy = if pool.local {
        "run `muster stop`; the next command starts the local pool with this release"
    } else {
        "upgrade the coordinator"
    };
    Err(Refusal::wrong_state(
        format!("the pool runs a release of muster that does not know `{lacking}`"),
        remedy,
    ))
}

/// A snapshot that the pool has, and where it came from. The default is for a plan without code.
#[derive(Default)]
pub struct UploadedCode {
    pub snapshot: Option<Hash>,
    pub folder: Option<String>,
    pub git: Option<Revision>,
}

impl UploadedCode {
    /// Uploads the files of `snapshot` that the pool lacks.
    pub fn upload(client: &Client, snapshot: Option<&Snapshot>) -> anyhow::Result<UploadedCode> {
        let Some(snapshot) = snapshot else {
            return Ok(UploadedCode::default());
        };
        client.upload(&snapshot.blobs)?;
        Ok(UploadedCode {
            snapshot: Some(snapshot.hash),
            folder: Some(snapshot.folder.to_string_lossy().into_owned()),
            git: Git::of_user(&snapshot.folder).revision(),
        })
    }
}

/// Uploads a plan, and posts it to `route`.
pub fn post(
    client: &Client,
    route: &str,
    plan: &Plan,
    code: UploadedCode,
) -> anyhow::Result<ChangeReply> {
    check_secrets(client, plan.specs())?;
    check_features(
        client,
        plan.specs().flat_map(features::needed_of_coordinator),
    )?;
    check_features(client, plan.search.as_ref().map(|_| features::SEARCH))?;
    let sets_idle_gpu = plan.attention.idle_gpu_ms != AlertThresholds::default().idle_gpu_ms;
    check_features(client, sets_idle_gpu.then_some(features::IDLE_GPU))?;
    let bytes = to_json(plan);
    if bytes.len() as u64 > limits::RESOLVED_PLAN_BYTES {
        let message = format!(
            "with all its cells spelt out the plan is {}",
            text::bytes(bytes.len() as u64)
        );
        return Err(Refusal::bad_input(message, "split it into several jobs").into());
    }
    let plan = client.upload_bytes(bytes)?;
    Ok(client.post(
        route,
        &Submission {
            plan,
            snapshot: code.snapshot,
            folder: code.folder,
            git: code.git,
            shell: shell(client),
        },
    )?)
}

impl PreparedPlan {
    /// Makes a new job of the plan, and starts its trace.
    pub fn submit(&self, client: &Client) -> anyhow::Result<ChangeReply> {
        muster_net::otlp::trace_submission(|traceparent| {
            client.join_trace(traceparent);
            self.send(client, "/jobs")
        })
    }

    /// Uploads the code and the plan, and posts them to `route`.
    pub fn send(&self, client: &Client, route: &str) -> anyhow::Result<ChangeReply> {
        let send = || {
            let code = UploadedCode::upload(client, self.snapshot.as_ref())?;
            post(client, route, &self.plan, code)
        };
        // A `gc` between the upload and the submission takes the files away again.
        send().or_else(|error| match error.downcast_ref::<Refusal>() {
            Some(refusal) if refusal.code == muster_proto::Code::EvidenceMissing => send(),
            _ => Err(error),
        })
    }

    /// Returns a phrase such as `9 units, with a snapshot of 12 files (48 KiB)`.
    pub fn describe(&self) -> String {
        let units = text::count(
            self.outlines.iter().map(Outline::count).sum::<u64>(),
            "unit",
        );
        match &self.snapshot {
            Some(snapshot) => format!(
                "{units}, with a snapshot of {} ({})",
                text::count(snapshot.tree.files.len(), "file"),
                text::bytes(snapshot.bytes)
            ),
            None => units,
        }
    }
}
