use muster_proto::plan::{Command, Goal, inline};

use crate::*;

fn argv(plan: &Plan, cell: u64) -> Vec<String> {
    let (block, spec) = (&plan.units[0], &plan.units[0].spec);
    let Command::Exec(words) = &spec.run else { panic!("a sweep's command is a list") };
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
    assert_eq!(cells(&load(format!("{GRID}run_cap: 3")).unwrap()), cells(&plan)[..3]);
    assert_eq!(load(format!("\u{feff}{}", GRID.replace('\n', " # note\r\n"))).unwrap(), plan);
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
    assert_eq!(with("${args_override_hydra}"), "++a=1 ++on=True ++off=False");
    assert_eq!(with("${args_json}"), r#"{"a": 1, "on": true, "off": false}"#);
    assert_eq!(with("${args_json_file}"), "FILE");
    assert_eq!(with("--root=${envvar:ROOT}/x"), "--root=/data/x");
}

#[test]
fn a_random_sweep_needs_an_end_and_follows_its_probabilities() {
    let sweep = "program: t.py\nmethod: random\nparameters: {a: {values: [x, y], probabilities: [0.9, 0.1]}}";
    assert!(load(sweep).unwrap_err().remedy.contains("--count"));
    let drawn = cells(&load_with(sweep, Options { count: Some(1000), ..Options::default() }).unwrap());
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
}

#[test]
fn what_cannot_be_run_is_refused_by_name() {
    for (sweep, words) in [
        (GRID.replace("grid", "bayes"), "line 2: the method `bayes` is not supported"),
        (GRID.replace("max: 2", "max: 2.5"), "a grid cannot list every value of `layers`"),
        (GRID.replace("{value: false}", "false"), "`amp` does not say what it takes"),
        (format!("{GRID}command: ['${{argz}}']"), "did you mean `args`?"),
        (format!("{GRID}early_terminate: {{type: hyperband, min_iter: 1}}"), "no metric"),
    ] {
        let error = load(&sweep).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn hydra_sweeps_become_axes_and_other_overrides_stay() {
    let resolve = |line: &str| {
        let root = inline::document(&line.split(' ').map(String::from).collect::<Vec<_>>(), &[], true)?;
        plan::resolve(&root, &Options { default_name: "test".to_owned(), ..Options::default() })
            .map(|loaded| loaded.plan)
    };
    let plan =
        resolve("python3 -m app -m db/x=a,b +seed=range(2) dims=[1,2] ~old name='a,b' ++w=choice([1,2],3)")
            .unwrap();
    assert_eq!(cells(&plan)[..3], ["db/x=a seed=0 w=[1,2]", "db/x=a seed=0 w=3", "db/x=a seed=1 w=[1,2]"]);
    let words = "python3 -m app db/x={{db/x}} +seed={{seed}} dims=[1,2] ~old name='a,b' ++w={{w}}";
    assert_eq!(plan.units[0].spec.run, Command::Exec(words.split(' ').map(String::from).collect()));
    assert!(resolve("python3 app.py db=glob(*)").unwrap_err().message.contains("`glob` is not supported"));
}
