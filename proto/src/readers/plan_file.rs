//! The fields of a plan file, as users write them.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::{Schema, SchemaGenerator, json_schema};

use super::document::{Node, Value};
use super::fields::{
    At, FromNode, Mib, Millis, Name, Need, NodeCount, Positive, fields, given, required,
};
use super::matrix::Matrix;
use super::search::SearchFields;
use super::{PlanError, Result};
use crate::formats::attention::{Action, AlertThresholds, Notify, ReviewTimeout};
use crate::formats::plan::{
    Aggregate, Command, Goal, GpuIds, Patch, Plan, Setup, Spec, StopEarly, Vram, When,
};

fields! {
    /// A muster plan: the units of one job.
    PlanFile ["units"] {
        /// The job's name. Default: the file's stem.
        name: String,
        /// The folder to snapshot, relative to the plan; `none` for no snapshot. Default: the plan's own.
        code: String,
        /// Prepares an environment in $MUSTER_ENV, once on each worker for each content of `files`.
        setup: SetupFields,
        /// Unit fields for every unit.
        defaults: UnitFields,
        /// The most units of this job that run at once.
        max_parallel: Positive,
        /// The most GPUs that this job uses at once.
        max_gpus: Positive,
        /// A command, or the URL of a webhook, that gets each event which needs a person.
        notify: Notify,
        /// After how long a silent unit, or a job in which nothing happens, calls for a person.
        attention: AttentionFields,
        /// The most units that follow-ups may add to the job. Default: 1000.
        max_follow_ups: Positive,
        /// What to run.
        units: Units,
    }
}

fields! {
    /// How to prepare an environment.
    SetupFields ["run"] {
        /// The command that fills $MUSTER_ENV.
        run: Command,
        /// Globs of the files on which the environment depends.
        files: Vec<String>,
        /// A script that is sourced before each unit, as for conda.
        activate: String,
    }
}

fields! {
    /// One unit, or a matrix of them.
    UnitFields [] {
        /// Its name. Cells are named ID.0, ID.1, and so on.
        id: Name,
        /// Workers take units by type. Default: run.
        r#type: Name,
        /// Text goes to `sh -c`; a list is executed as it is. {{name}} stands for a parameter.
        run: Command,
        /// The units that must be done first. A matrix's id means all its cells. JOB/ID names one of another job.
        needs: Vec<Need>,
        /// `finished` also accepts needed units that failed or were cancelled.
        when: When,
        /// One cell for each cell of that unit, with its parameters, needing only that cell.
        each: Need,
        /// Parameters to cross, with `include`, `exclude`, `zip` and `sample`.
        matrix: Matrix,
        /// Chooses each cell of the matrix from the results of those before it.
        search: SearchFields,
        /// The container image in which it and `setup` run, under Podman, Docker or Apptainer.
        image: String,
        /// Environment variables.
        env: IndexMap<String, String>,
        /// Variables that are taken from the worker's environment, masked in logs, and never stored.
        secrets: Vec<String>,
        /// On how many workers it runs at once, each with the `cpus`, `memory` and `gpus` asked for. Default: 1.
        nodes: NodeCount,
        /// The slots that it takes. Default: 1.
        cpus: Positive,
        /// The memory that it is promised, and past which it is stopped.
        memory: Mib,
        /// How many GPUs it gets. Default: 0, or 1 if `vram` is given.
        gpus: u16,
        /// Its share of each GPU: a size, or `auto` to measure it. Default: the whole GPU.
        vram: Vram,
        /// Labels that the worker must have. `gpu` is matched against the GPU's model.
        requires: Requires,
        /// Data sets that the pool stores or the worker declares. They appear in $MUSTER_DATA.
        data: Vec<Name>,
        /// A failure of any line of `run`, or of any part of a pipe, fails the unit. Default: false.
        strict: bool,
        /// Its command gets a terminal, for `muster attach`, and has no log. Default: false.
        interactive: bool,
        /// How long a unit that is being stopped has between TERM and KILL. Default: the worker's --grace.
        grace: Millis,
        /// How long one attempt may run.
        timeout: Millis,
        /// How often a failure is tried again. Default: 0.
        retries: u16,
        /// Higher runs first. Default: 0.
        priority: i32,
        /// Lets it use idle GPUs past its owner's share and quota. It is handed back when a better claim waits. Default: false.
        preemptible: bool,
        /// Globs in the working folder to keep as artifacts, beside all of $MUSTER_OUT. Default: what it writes there.
        outputs: Vec<String>,
        /// Globs of artifacts that are hashed, but stay on the worker until they are asked for.
        bulky: Vec<String>,
        /// For each metric, a regular expression with the groups `value` (or else its first) and `step`.
        metrics: IndexMap<String, String>,
        /// Takes metrics from W&B, TensorBoard, MLflow, the Hugging Face Trainer and Lightning. Default: true.
        capture: bool,
        /// For each metric, which of its values stands in the results. Default: last.
        summary: IndexMap<String, Aggregate>,
        /// Stops the cells that fall behind, by asynchronous successive halving.
        stop_early: StopEarlyFields,
        /// An earlier receipt with the same code, command, parameters and inputs stands in.
        reuse: bool,
        /// A folder in the working folder that is handed to the next attempt, and kept when the unit is done.
        checkpoint: String,
        /// How often the checkpoint is uploaded while the unit runs.
        checkpoint_every: Millis,
        /// `index` puts indexes into CUDA_VISIBLE_DEVICES, for tools that cannot read UUIDs.
        gpu_ids: GpuIds,
        /// Units that share one of these names never run together, across all jobs.
        locks: Vec<String>,
        /// A label that joins units of several jobs into one line of inquiry.
        group: String,
        /// How long a request for a review waits, and what happens then. Default: for ever.
        review: ReviewFields,
    }
}

fields! {
    /// For a review that nobody answers.
    ReviewFields ["timeout"] {
        /// How long the unit stays frozen.
        timeout: Millis,
        /// The answer that it then gets. Default: abort.
        then: Action,
    }
}

fields! {
    /// When a person is called.
    AttentionFields [] {
        /// An attempt has printed nothing for this long. Default: 30m.
        idle: Millis,
        /// The same, for a second call. Default: 2h.
        stale: Millis,
        /// Nothing of the job has run for this long, though it could. Default: 2h.
        stuck: Millis,
        /// An attempt has held a GPU without using it for this long. Default: 30m.
        idle_gpu: Millis,
    }
}

/// A URL or a command, or either under the key `url` or `run`.
impl FromNode for Notify {
    fn from_node(node: &Node) -> Result<Self> {
        let is_url = |text: &&str| text.starts_with("http://") || text.starts_with("https://");
        let wrong = || {
            PlanError::new(
                node.line,
                "`notify` is neither a URL nor a command",
                "write `notify: https://…`, or `notify: COMMAND`",
            )
        };
        match &node.value {
            Value::Map(fields) => match &fields[..] {
                [only] if only.key == "run" => Command::from_node(&only.node).map(Notify::Run),
                [only] if ["url", "webhook"].contains(&&only.key[..]) => only
                    .node
                    .as_text()
                    .filter(is_url)
                    .map(|url| Notify::Url(url.to_owned()))
                    .ok_or_else(wrong),
                _ => Err(wrong()),
            },
            _ => node.as_text().filter(is_url).map_or_else(
                || Command::from_node(node).map(Notify::Run),
                |url| Ok(Notify::Url(url.to_owned())),
            ),
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [Command::schema(generator), {"type": "object", "minProperties": 1, "maxProperties": 1}]})
    }
}

impl PlanFile {
    /// Writes the fields that hold for a whole job, where they are given, over those of `plan`.
    pub fn move_into(&mut self, plan: &mut Plan) -> Result<()> {
        plan.name = given(self.name.take()).unwrap_or(std::mem::take(&mut plan.name));
        for (field, cap) in [
            (&mut self.max_parallel, &mut plan.max_parallel),
            (&mut self.max_gpus, &mut plan.max_gpus),
            (&mut self.max_follow_ups, &mut plan.max_follow_ups),
        ] {
            *cap = given(field.take()).map(|it| it.0).or(*cap);
        }
        plan.notify = given(self.notify.take()).or(plan.notify.take());
        if let Some(AttentionFields {
            idle,
            stale,
            stuck,
            idle_gpu,
            ..
        }) = given(self.attention.take())
        {
            let AlertThresholds {
                idle_ms,
                stale_ms,
                stuck_ms,
                idle_gpu_ms,
            } = &mut plan.attention;
            for (field, period) in [
                (idle, idle_ms),
                (stale, stale_ms),
                (stuck, stuck_ms),
                (idle_gpu, idle_gpu_ms),
            ] {
                *period = given(field).map_or(*period, |it| it.0);
            }
        }
        if let Some(setup) = given(self.setup.take()) {
            let run = required(setup.run, setup.line, "`setup`", "run")?;
            plan.setup = Some(Setup {
                run,
                files: given(setup.files).unwrap_or_default(),
                activate: given(setup.activate),
            });
        }
        Ok(())
    }
}

fields! {
    /// Cells are compared at step `after`, then at `after` times `eta`, and so on.
    StopEarlyFields ["metric", "goal"] {
        /// The metric by which cells are compared.
        metric: String,
        /// Which way is better.
        goal: Goal,
        /// The first step at which a cell may be stopped. Default: 1.
        after: Positive,
        /// The best one in `eta` goes on. Default: 3.
        eta: Positive,
    }
}

/// A stand-in for the list of `units`. Its entries are read one at a time, since there may be very
/// many.
#[derive(Clone, Debug)]
pub struct Units;

impl FromNode for Units {
    fn from_node(node: &Node) -> Result<Self> {
        match &node.value {
            Value::List(_) => Ok(Units),
            _ => Err(PlanError::new(
                node.line,
                "`units` is not a list",
                "begin each unit with `- id: NAME`",
            )),
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        let unit = UnitFields::schema(generator);
        json_schema!({"type": "array", "minItems": 1, "items": {"allOf": [unit], "required": ["id"]}})
    }
}

/// A unit's `requires`: for each label, the values that will do.
#[derive(Clone, Debug)]
pub struct Requires(BTreeMap<String, Vec<String>>);

/// A mapping, or a list of `key=value`.
impl FromNode for Requires {
    fn from_node(node: &Node) -> Result<Self> {
        if let Value::Map(_) = node.value {
            return Ok(Requires(IndexMap::from_node(node)?.into_iter().collect()));
        }
        let mut labels = BTreeMap::<String, Vec<String>>::new();
        for item in Vec::<String>::from_node(node)? {
            let remedy = || {
                format!(
                    "write `gpu={item}` for a GPU model, or `LABEL={item}` for a worker's label"
                )
            };
            let wrong =
                || PlanError::new(node.line, format!("`{item}` is not `key=value`"), remedy());
            let (key, value) = item.split_once('=').ok_or_else(wrong)?;
            labels
                .entry(key.to_owned())
                .or_default()
                .push(value.to_owned());
        }
        Ok(Requires(labels))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [IndexMap::<String, Vec<String>>::schema(generator), Vec::<String>::schema(generator)]})
    }
}

impl UnitFields {
    /// Takes out the fields that `retry --set` can change too.
    pub fn take_patch(&mut self) -> Patch {
        Patch {
            kind: given(self.r#type.take()).map(|name| name.0),
            run: given(self.run.take()),
            image: given(self.image.take()),
            env: given(self.env.take()).into_iter().flatten().collect(),
            secrets: given(self.secrets.take()).map(|names| names.into_iter().collect()),
            cpus: given(self.cpus.take()).map(|cpus| cpus.0),
            memory_mib: given(self.memory.take()).map(|size| size.0),
            gpus: given(self.gpus.take()).map(u32::from),
            vram: given(self.vram.take()),
            requires: given(self.requires.take()).map(|labels| labels.0),
            data: given(self.data.take())
                .map(|names| names.into_iter().map(|name| name.0).collect()),
            stored_data: Default::default(),
            timeout_ms: given(self.timeout.take()).map(|millis| millis.0),
            retries: given(self.retries.take()),
            priority: given(self.priority.take()),
            preemptible: given(self.preemptible.take()),
            outputs: given(self.outputs.take()),
            capture: given(self.capture.take()),
            summary: given(self.summary.take()).into_iter().flatten().collect(),
            checkpoint: given(self.checkpoint.take()),
            strict: given(self.strict.take()),
            grace_ms: given(self.grace.take()).map(|millis| millis.0),
            gpu_ids: given(self.gpu_ids.take()),
        }
    }

    /// Takes out the settings that are given, and writes them over those of `spec`.
    pub fn move_into(&mut self, spec: &mut Spec) -> Result<()> {
        if let (
            Some(At { value: 0, line }),
            Some(At {
                value: Vram::Mib(_) | Vram::Auto,
                ..
            }),
        ) = (&self.gpus, &self.vram)
        {
            return Err(PlanError::new(
                *line,
                "`vram` is given with `gpus: 0`",
                "remove one of them",
            ));
        }
        self.take_patch().apply(spec);
        spec.metrics
            .extend(given(self.metrics.take()).into_iter().flatten());
        spec.checkpoint_every_ms = given(self.checkpoint_every.take())
            .map(|it| it.0)
            .or(spec.checkpoint_every_ms);
        spec.ask.nodes = given(self.nodes.take()).map_or(spec.ask.nodes, |nodes| nodes.0);
        spec.reuse = given(self.reuse.take()).unwrap_or(spec.reuse);
        spec.interactive = given(self.interactive.take()).unwrap_or(spec.interactive);
        spec.group = given(self.group.take()).or(spec.group.take());
        if let Some(locks) = given(self.locks.take()) {
            spec.locks = locks.into_iter().collect();
        }
        if let Some(review) = given(self.review.take()) {
            let after_ms = required(review.timeout, review.line, "`review`", "timeout")?.0;
            spec.review = Some(ReviewTimeout {
                after_ms,
                then: given(review.then).unwrap_or(Action::Abort),
            });
        }
        if let Some(globs) = given(self.bulky.take()) {
            spec.bulky = globs;
        }
        if let Some(rule) = given(self.stop_early.take()) {
            let eta = given(rule.eta).map_or(3, |eta| eta.0);
            spec.stop_early = Some(Box::new(StopEarly {
                metric: required(rule.metric, rule.line, "`stop_early`", "metric")?,
                goal: required(rule.goal, rule.line, "`stop_early`", "goal")?,
                rungs: StopEarly::rungs_from(
                    given(rule.after).map_or(1, |after| after.0.into()),
                    eta,
                ),
                eta,
            }));
        }
        Ok(())
    }
}

/// The JSON Schema of a plan file.
pub fn schema() -> serde_json::Value {
    schemars::generate::SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<PlanFile>()
        .to_value()
}
