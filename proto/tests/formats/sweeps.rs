//! Turning other tools' sweeps into a matrix.

mod hydra;

use muster_proto::features;
use muster_proto::plan::{Command, Goal, LoadedPlan, inline, wandb};

use crate::*;

fn argv(plan: &Plan, cell: u64) -> Vec<String> {
    let block = &plan.units[0];
    let spec = &plan.units[0].spec;
    let Command::Exec(words) = &spec.run else {
        panic!("a sweep's command is a list")
    };
    let variable = |name: &str| (name == "ROOT").then(|| "/data".to_owned());
    spec.wandb.as_ref().unwrap().argv(
        words,
        &block.cells.as_ref().unwrap().params(cell),
        "python",
        "FILE",
        variable,
    )
}

const GRID: &str = "program: train.py
method: grid
project: anything
parameters:
  lr: {values: [1e-3, 0.1]}
  layers: {min: 1, max: 2}
  amp: {value: false}
  tag: {value: '007'}
  opt: {parameters: {name: {value: sgd}}}
";

#[test]
fn a_grid_gets_the_agents_default_command() {
    let plan = load(GRID).unwrap();
    assert_eq!(cells(&plan).len(), 4);
    assert_eq!(
        argv(&plan, 1),
        [
            "/usr/bin/env",
            "python",
            "train.py",
            "--lr=1e-3",
            "--layers=2",
            "--amp=False",
            "--tag=007",
            "--opt={'name': 'sgd'}"
        ]
    );
    assert_eq!(
        cells(&load(format!("{GRID}run_cap: 3")).unwrap()),
        cells(&plan)[..3]
    );
    assert_eq!(
        load(format!("\u{feff}{}", GRID.replace('\n', " # note\r\n"))).unwrap(),
        plan
    );
}

#[test]
fn every_macro_is_expanded() {
    let with = |word: &str| {
        argv(&load(format!("method: grid\nparameters: {{a: {{value: 1}}, on: {{value: true}}, off: {{value: false}}}}\ncommand: ['{word}']")).unwrap(), 0).join(" ")
    };
    assert_eq!(with("${args_no_hyphens}"), "a=1 on=True off=False");
    assert_eq!(with("${args_no_equals}"), "--a 1 --on True --off False");
    assert_eq!(with("${args_no_boolean_flags}"), "--a=1 --on");
    assert_eq!(with("${args_append_hydra}"), "+a=1 +on=True +off=False");
    assert_eq!(
        with("${args_override_hydra}"),
        "++a=1 ++on=True ++off=False"
    );
    assert_eq!(
        with("${args_json}"),
        r#"{"a": 1, "on": true, "off": false}"#
    );
    assert_eq!(with("${args_json_file}"), "FILE");
    assert_eq!(with("--root=${envvar:ROOT}/x"), "--root=/data/x");
}

#[test]
fn a_random_sweep_needs_an_end_and_follows_its_probabilities() {
    let sweep = "program: t.py\nmethod: random\nparameters: {a: {values: [x, y], probabilities: [0.9, 0.1]}}";
    assert!(load(sweep).unwrap_err().remedy.contains("--count"));
    let drawn = cells(
        &load_with(
            sweep,
            Options {
                count: Some(1000),
                ..Options::default()
            },
        )
        .unwrap(),
    );
    assert!((860..940).contains(&drawn.iter().filter(|cell| *cell == "a=x").count()));
}

#[test]
fn hyperband_becomes_rungs() {
    let rule = |fields: &str| {
        let plan = load(format!(
            "{GRID}metric: {{name: acc, goal: maximize}}\nearly_terminate: {{type: hyperband, {fields}}}"
        ))
        .unwrap();
        plan.units[0].spec.stop_early.clone().unwrap()
    };
    assert_eq!(
        (&rule("min_iter: 3").rungs[..4], rule("min_iter: 3").goal),
        (&[3, 9, 27, 81][..], Goal::Maximize)
    );
    assert_eq!(rule("max_iter: 27, s: 2").rungs, [3, 9]);
    assert_eq!(
        rule("max_iter: 100, s: 9, eta: 2").rungs,
        [1, 3, 6, 12, 25, 50]
    );
    assert_eq!(
        rule("max_iter: 1_000, s: 2, min_iter: 5").rungs,
        [111, 333],
        "`max_iter` comes first"
    );
    assert_eq!(rule("max_iter: 50, min_iter: 5").rungs[..2], [5, 15]);
    assert_eq!(
        rule("min_iter: 1, eta: 1.5").rungs[..6],
        [1, 2, 3, 5, 7, 11]
    );
}

/// A sweep file with the notes on it. `command` is what follows `--`.
fn read(text: &str, command: &[&str]) -> Result<LoadedPlan, PlanError> {
    let (root, notes) = wandb::parse(text.as_bytes(), false)?;
    let mut options = Options {
        default_name: "test".to_owned(),
        ..Options::default()
    };
    if !command.is_empty() {
        let words: Vec<String> = command.iter().map(|word| word.to_string()).collect();
        options.unit.push(("run", inline::command(&words)));
    }
    let mut loaded = plan::resolve(&root, &options)?;
    loaded.warnings.extend(notes);
    Ok(loaded)
}

/// What `wandb.config` holds in each cell of a grid over these parameters.
fn configs(parameters: &str) -> Vec<serde_json::Value> {
    let plan = load(format!(
        "program: t.py\nmethod: grid\nparameters: {parameters}"
    ))
    .unwrap();
    let launch = plan.units[0].spec.wandb.as_ref().unwrap();
    let cells = plan.units[0].cells.as_ref().unwrap();
    (0..cells.count())
        .map(|cell| serde_json::from_str(&launch.json(&cells.params(cell))).unwrap())
        .collect()
}

#[test]
fn values_have_the_types_of_yaml_1_1_alone_and_inside_a_list() {
    use serde_json::json;
    for (typed, meant) in [
        ("yes", json!(true)),
        ("On", json!(true)),
        ("True", json!(true)),
        ("OFF", json!(false)),
        ("no", json!(false)),
        ("'no'", json!("no")),
        ("yEs", json!("yEs")),
        ("n", json!("n")),
        ("Null", json!(null)),
        ("~", json!(null)),
        ("None", json!("None")),
        ("25_000", json!(25000)),
        ("'25_000'", json!("25_000")),
        ("-1_0.5", json!(-10.5)),
        ("+3", json!(3)),
        ("010", json!(8)),
        ("089", json!("089")),
        ("0x1F", json!(31)),
        ("0b101", json!(5)),
        ("0o17", json!("0o17")),
        ("1:30", json!(90)),
        ("1:30.5", json!(90.5)),
        ("1:75", json!("1:75")),
        (".5", json!(0.5)),
        ("2.", json!(2.0)),
        ("5e-1", json!(0.5)),
        ("inf", json!("inf")),
        ("3.1.4", json!("3.1.4")),
        ("été", json!("été")),
    ] {
        let found = configs(&format!(
            "{{a: {{value: {typed}}}, b: {{value: [{{c: {typed}}}]}}}}"
        ));
        assert_eq!(found, [json!({"a": meant, "b": [{"c": meant}]})], "{typed}");
    }
    let alike = configs("{a: {values: [1, '1', yes, 'true', null, 'null']}}");
    let alike: Vec<_> = alike.iter().map(|config| config["a"].clone()).collect();
    assert_eq!(json!(alike), json!([1, "1", true, "true", null, "null"]));
    assert_eq!(
        configs("{a: {min: 1_000, max: 1_001}}"),
        [json!({"a": 1000}), json!({"a": 1001})]
    );
}

#[test]
fn only_a_sweep_with_infinity_needs_a_new_worker() {
    let plan = load(GRID.replace("false", "off")).unwrap();
    assert_eq!(features::needed_by(&plan.units[0].spec).count(), 0);
    let plan = load("program: t.py\nmethod: grid\nparameters: {clip: {value: -.inf}}").unwrap();
    assert_eq!(features::needed_by(&plan.units[0].spec).count(), 1);
    let params = plan.units[0].cells.as_ref().unwrap().params(0);
    let launch = plan.units[0].spec.wandb.as_ref().unwrap();
    assert_eq!(launch.config_file(&params), r#"{"clip": {"value": -.inf}}"#);
    assert_eq!(launch.json(&params), r#"{"clip": -Infinity}"#);
    assert_eq!(argv(&plan, 0)[3], "--clip=-inf");
}

#[test]
fn a_command_after_the_file_gets_arguments_only_if_the_files_own_does() {
    let started = |head: &str, command: &[&str]| {
        let sweep = format!("{head}\nmethod: grid\nparameters: {{a: {{value: 1}}}}");
        read(&sweep, command).map(|loaded| argv(&loaded.plan, 0).join(" "))
    };
    assert_eq!(started("", &["python", "t.py"]).unwrap(), "python t.py");
    assert_eq!(
        started("", &["python", "t.py", "${args}"]).unwrap(),
        "python t.py --a=1"
    );
    assert_eq!(
        started("program: old.py", &["uv", "run", "t.py"]).unwrap(),
        "uv run t.py --a=1"
    );
    assert_eq!(
        started("command: ['${program}', '${args_no_hyphens}']", &["./t"]).unwrap(),
        "./t a=1"
    );
    assert_eq!(
        started("program: old.py", &["./t", "${args_json}"]).unwrap(),
        r#"./t {"a": 1}"#
    );
    assert_eq!(
        started("command: [t, yes, 1_000, '1_000']", &[]).unwrap(),
        "t True 1000 1_000"
    );
    assert!(
        started("", &[])
            .unwrap_err()
            .remedy
            .contains("-- python train.py")
    );
}

#[test]
fn what_wandb_only_warns_of_gets_a_note_and_the_same_cells() {
    let metric = "metric: {name: acc}\n";
    for (sweep, words) in [
        (
            format!("{GRID}notes: x"),
            "line 10: `notes` is not used here",
        ),
        (format!("{GRID}run_capp: 1"), "did you mean `run_cap`?"),
        (
            format!("{GRID}metric: {{name: acc, unit: x}}"),
            "`unit` is not used here",
        ),
        (
            format!("{GRID}metric: {{name: acc, goal: highest}}"),
            "lower values count as better",
        ),
        (format!("{GRID}metric: acc"), "`metric` has no `name`"),
        (
            format!("{GRID}{metric}early_terminate: {{type: hyperband, min_iter: 1, r: 2}}"),
            "`r` is not used",
        ),
        (
            format!("{GRID}{metric}early_terminate: {{type: hyperband, max_iter: 9}}"),
            "has no brackets",
        ),
        (
            format!("{GRID}{metric}early_terminate: {{type: envelope}}"),
            "no cell is stopped early",
        ),
        (
            format!("{GRID}command: [t, '${{HOME}}']"),
            "`${HOME}` is not a macro and is left out",
        ),
        (
            GRID.replace("{value: false}", "{value: false, help: x}"),
            "`help` is not used here",
        ),
        (
            GRID.replace("max: 2", "max: 2, default: 1"),
            "`default` is not used here",
        ),
        (GRID.replace("0.1]", "0.1, 0.1]"), "`lr` repeats a value"),
        (
            GRID.replace("parameters:\n", "parameters:\n  lr: {value: 9}\n"),
            "line 5: `lr` is given again",
        ),
    ] {
        let loaded = read(&sweep, &[]).unwrap();
        assert!(
            matches!(&loaded.warnings[..], [note] if note.contains(words)),
            "{:?}",
            loaded.warnings
        );
        assert_eq!(cells(&loaded.plan), cells(&load(GRID).unwrap()));
    }
    let for_the_server =
        format!("{GRID}controller: {{type: local}}\nkind: sweep\nname: \"two\\nlines\"");
    let loaded = read(&for_the_server, &[]).unwrap();
    assert_eq!(
        (loaded.warnings.len(), loaded.plan.name.as_str()),
        (0, "two")
    );
    assert!(
        read("units: []\nunits: []", &[])
            .unwrap_err()
            .message
            .contains("given twice")
    );
}

#[test]
fn a_script_gets_the_names_that_a_matrix_cannot_have() {
    let found =
        configs("{'batch size': {value: 1}, a.b: {value: 2}, a: {parameters: {b: {value: 3}}}}");
    assert_eq!(
        found,
        [serde_json::json!({"batch size": 1, "a.b": 2, "a": {"b": 3}})]
    );
}

#[test]
fn a_grid_over_steps_stops_before_its_maximum() {
    let plan = load(
        "program: t.py\nmethod: grid\nparameters: {a: {distribution: q_uniform, min: 0, max: 6, q: 2}}",
    );
    assert_eq!(cells(&plan.unwrap()), ["a=0", "a=2", "a=4"]);
}

#[test]
fn a_beta_distribution_has_its_mean() {
    let sweep = "program: t.py\nmethod: random\nrun_cap: 1_000\nparameters: {p: {distribution: beta, a: 2, b: 6}}";
    let drawn = cells(&load(sweep).unwrap());
    let mean = drawn
        .iter()
        .map(|cell| cell[2..].parse::<f64>().unwrap())
        .sum::<f64>()
        / 1000.0;
    assert!((0.23..0.27).contains(&mean), "{mean}");
}

#[test]
fn what_cannot_be_run_is_refused_by_name() {
    for (sweep, words) in [
        (
            GRID.replace("grid", "bayes"),
            "line 2: a Bayesian sweep has no end; add `run_cap: 20`",
        ),
        (
            GRID.replace("max: 2", "max: 2.5"),
            "a grid cannot list every value of `layers`",
        ),
        (
            GRID.replace("{value: false}", "false"),
            "`amp` does not say what it takes",
        ),
        (
            format!("{GRID}command: ['${{argz}}']"),
            "did you mean `args`?",
        ),
        (
            format!("{GRID}early_terminate: {{type: hyperband, min_iter: 1}}"),
            "no metric",
        ),
    ] {
        let error = load(&sweep).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn hydra_sweeps_become_axes_and_other_overrides_stay() {
    let resolve = |line: &str| {
        let root = inline::document(
            &line.split(' ').map(String::from).collect::<Vec<_>>(),
            &[],
            true,
        )?;
        plan::resolve(
            &root,
            &Options {
                default_name: "test".to_owned(),
                ..Options::default()
            },
        )
        .map(|loaded| loaded.plan)
    };
    let plan = resolve(
        "python3 -m app -m db/x=a,b +seed=range(2) dims=[1,2] ~old name='a,b' ++w=choice([1,2],3)",
    )
    .unwrap();
    assert_eq!(
        cells(&plan)[..3],
        [
            "db/x=a seed=0 w=[1,2]",
            "db/x=a seed=0 w=3",
            "db/x=a seed=1 w=[1,2]"
        ]
    );
    let words = "python3 -m app db/x={{db/x}} +seed={{seed}} dims=[1,2] ~old name='a,b' ++w={{w}}";
    assert_eq!(
        plan.units[0].spec.run,
        Command::Exec(words.split(' ').map(String::from).collect())
    );
    assert!(
        resolve("python3 app.py db=glob(*)")
            .unwrap_err()
            .message
            .contains("`glob` is not supported")
    );
}
