//! Turning Hydra's multiruns into a matrix.

use std::collections::BTreeMap;

use muster_proto::plan::document::Node;
use muster_proto::plan::{LoadedPlan, hydra};

use crate::*;

const APP: &str =
    "import hydra\n@hydra.main(version_base=None, config_path='conf', config_name='config')\n";
const NAME: &str = "${oc.env:MUSTER_JOB}-${oc.env:MUSTER_UNIT}";

/// A snapshot, in which `linked` is a link.
struct Project(BTreeMap<String, String>);

impl hydra::Files for Project {
    fn paths(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    fn read(&self, path: &str) -> Option<String> {
        self.0.get(path).cloned()
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let names = self
            .0
            .keys()
            .filter_map(|path| path.strip_prefix(folder)?.strip_prefix('/'));
        names
            .filter(|name| !name.contains('/'))
            .map(str::to_owned)
            .collect()
    }

    fn is_link(&self, path: &str) -> bool {
        path == "linked"
    }
}

impl Project {
    /// `app.py` with this primary config.
    fn new(config: &str) -> Project {
        Project(BTreeMap::new())
            .with("app.py", APP)
            .with("conf/config.yaml", config)
    }

    fn with(mut self, path: &str, text: &str) -> Project {
        self.0.insert(path.to_owned(), text.to_owned());
        self
    }

    fn resolve_with(&self, line: &str, options: Options) -> Result<LoadedPlan, PlanError> {
        let words: Vec<String> = line.split(' ').map(String::from).collect();
        hydra::resolve(
            &words,
            &[],
            &Options {
                default_name: "test".to_owned(),
                ..options
            },
            self,
        )
    }

    fn resolve(&self, line: &str) -> Result<LoadedPlan, PlanError> {
        self.resolve_with(line, Options::default())
    }

    fn cells(&self, line: &str) -> Vec<String> {
        cells(&self.resolve(line).unwrap().plan)
    }

    fn command(&self, line: &str) -> String {
        self.resolve(line).unwrap().plan.units[0]
            .spec
            .run
            .to_string()
    }
}

fn sweeper(params: &str) -> String {
    format!("hydra: {{sweeper: {{params: {{{params}}}}}}}\n")
}

#[test]
fn a_launcher_keeps_its_own_words_and_only_hydras_flag_is_dropped() {
    let project = Project::new("")
        .with("pkg/app.py", APP)
        .with("pkg/conf/config.yaml", &sweeper("b: '3,4'"));
    for launcher in [
        "python -m pkg.app",
        "python -mpkg.app",
        "python -X dev -W ignore -um pkg.app",
        "uv run --with x==1 -m --frozen pkg.app",
        "poetry run python -m pkg.app",
        "conda run -n env python -m pkg.app",
        "accelerate launch -m --num_processes 2 pkg.app",
        "torchrun --rdzv-conf a=1,b=2 --nproc_per_node=2 -m pkg.app",
        "python -m torch.distributed.run --standalone -m pkg.app",
        "env -u X CUDA_DEVICES=0,1 python -m pkg.app",
        "srun -m block coverage run -m pkg.app",
        "python -m cProfile pkg/app.py",
    ] {
        for arguments in ["-m a=1,2", "a=1,2 -m", "--multirun a=1,2"] {
            let line = format!("{launcher} {arguments}");
            assert_eq!(
                project.cells(&line),
                ["b=3 a=1", "b=3 a=2", "b=4 a=1", "b=4 a=2"],
                "{line}"
            );
            assert!(
                project
                    .command(&line)
                    .starts_with(&format!("{launcher} b={{{{b}}}} a={{{{a}}}} ++")),
                "{line}"
            );
        }
        assert_eq!(
            project.cells(&format!("{launcher} -m -cn config")),
            ["b=3", "b=4"],
            "{launcher}"
        );
    }
}

#[test]
fn the_command_line_overrides_the_sweepers_parameters() {
    let project = Project::new(&sweeper("a: '1,2', +b: 'range(2)', c: [5, 6]"));
    let cells = |arguments: &str| project.cells(&format!("python app.py {arguments}"));
    assert_eq!(cells("-m"), ["a=1 b=0", "a=1 b=1", "a=2 b=0", "a=2 b=1"]);
    assert!(
        project
            .command("python app.py -m")
            .starts_with("python app.py a={{a}} +b={{b}} c=[5,6] ")
    );
    assert_eq!(cells("-m a=9"), ["b=0", "b=1"]);
    assert_eq!(cells("++b=1 a=7,8"), ["a=7", "a=8"]);
    assert_eq!(cells("-m ~hydra.sweeper.params.a"), ["b=0", "b=1"]);
    assert_eq!(
        cells("-m +b=1 hydra.sweeper.params.a='3,4'"),
        ["a=3", "a=4"]
    );
    assert_eq!(
        cells("-m +b=1 +hydra.sweeper.params={a:3,d:'x,y'}"),
        ["d=x", "d=y"]
    );
    assert_eq!(cells("-m hydra.sweeper.params=null d=1,2"), ["d=1", "d=2"]);

    let single = project.resolve("python app.py a=1").unwrap();
    assert_eq!(
        single.plan.units[0].spec.run.to_string(),
        "python app.py a=1"
    );
    assert!(single.warnings[0].contains("add --multirun"));
}

#[test]
fn a_mode_of_multirun_sweeps_and_does_not_reach_the_cells() {
    let project = Project::new("hydra: {mode: MULTIRUN, sweeper: {params: {a: '1,2'}}}");
    assert_eq!(project.cells("python app.py"), ["a=1", "a=2"]);
    assert_eq!(
        project.command("python app.py hydra.mode=RUN"),
        "python app.py hydra.mode=RUN"
    );
    let command = project.command("python app.py hydra.mode=MULTIRUN");
    assert!(
        command.contains("++hydra.mode=RUN") && !command.contains("MULTIRUN"),
        "{command}"
    );
}

#[test]
fn the_sweepers_parameters_are_found_through_defaults_lists() {
    let global = |params: &str| format!("# @package _global_\n{}", sweeper(params));
    let found = |config: &str, arguments: &str| {
        let project = Project::new(config)
            .with("conf/base.yaml", &sweeper("a: 'base,x'"))
            .with("conf/study/one.yaml", &global("a: 'one,x'"))
            .with("conf/study/two.yaml", &global("a: 'two,x'"))
            .with("conf/study/nested.yaml", &sweeper("a: 'nested,x'"))
            .with(
                "conf/paper/final.yaml",
                "# @package _global_\ndefaults: [{override /study: two}]",
            )
            .with("conf/hydra/mine.yaml", "sweeper: {params: {a: 'mine,x'}}")
            .with(
                "conf/hydra/sweeper/wide.yaml",
                "defaults: [basic]\nparams: {a: 'wide,x'}",
            )
            .with("conf/loop.yaml", "defaults: [loop, base]");
        project
            .cells(&format!("python app.py -m{arguments}"))
            .remove(0)
    };
    let own = sweeper("a: 'own,x'");
    assert_eq!(found("defaults: [base]", ""), "a=base");
    assert_eq!(found(&format!("defaults: [base]\n{own}"), ""), "a=own");
    assert_eq!(
        found(&format!("defaults: [_self_, base]\n{own}"), ""),
        "a=base"
    );
    assert_eq!(found("defaults: [{study: one}]", ""), "a=one");
    assert_eq!(
        found("defaults: [{optional study: null}]", " study=two"),
        "a=two"
    );
    assert_eq!(found("defaults: [{study: one}]", " +paper=final"), "a=two");
    assert_eq!(
        found("defaults: [{study: one}]", " +paper=final study=one"),
        "a=one"
    );
    assert_eq!(found(&own, " +study=one"), "a=one");
    assert_eq!(
        found(&own, " +study=nested"),
        "a=own",
        "its keys go under `study`"
    );
    assert_eq!(
        found("defaults: [{study@_global_: nested}]", ""),
        "a=nested"
    );
    assert_eq!(found("defaults: [{hydra: mine}]", ""), "a=mine");
    assert_eq!(
        found("defaults: [{override hydra/sweeper: wide}]", ""),
        "a=wide"
    );
    assert_eq!(found("defaults: [loop]", ""), "a=base");
    assert_eq!(
        found(&format!("rates: 4,5\n{}", sweeper("a: '${rates}'")), ""),
        "a=4"
    );
}

#[test]
fn the_configuration_is_found_however_the_app_names_it() {
    let found = |app: &str, line: &str| {
        let project = Project(BTreeMap::new())
            .with("src/pkg/train.py", &format!("import hydra\n{app}"))
            .with("src/pkg/__main__.py", "from .train import main")
            .with(
                "pyproject.toml",
                "[project.scripts]\nfit = \"pkg.train:main\"",
            )
            .with("configs/base.yaml", &sweeper("a: '1,2'"));
        project.resolve(line).unwrap().outlines[0].count()
    };
    let plain = "@hydra.main('../../configs', 'base.yaml')";
    for line in [
        "python src/pkg/train.py -m",
        "python -m pkg.train -m",
        "python -m pkg -m",
        "uv run fit -m",
    ] {
        assert_eq!(found(plain, line), 2, "{line}");
    }
    for app in [
        "# @hydra.main('x', 'y')\n@hydra.main(\n  config_name=\"base\",  # it's this\n  config_path=\"../../configs\",\n)",
        "NAME = 'base'\n@hydra.main(config_path=str(ROOT / 'configs'), config_name=NAME)",
        "ARGS = {'config_path': '../../configs', 'config_name': 'base'}\n@hydra.main(**ARGS)",
    ] {
        assert_eq!(found(app, "fit -m"), 2, "{app}");
    }
    for line in [
        "fit -m -cp ../../configs --config-name=base",
        "installed -m --config-dir configs -cn base",
    ] {
        assert_eq!(found("@hydra.main('x', 'y')", line), 2, "{line}");
    }
}

#[test]
fn an_app_whose_configuration_is_not_found_loses_no_run_in_silence() {
    let project = Project::new("");
    let whole = project.resolve("installed --multirun").unwrap();
    assert_eq!(
        whole.plan.units[0].spec.run.to_string(),
        "installed --multirun"
    );
    assert!(whole.warnings[0].contains("inside one unit"));
    assert!(
        project.resolve("installed -m a=1,2").unwrap().warnings[0]
            .contains("`hydra.sweeper.params` is not read")
    );
    assert!(
        project
            .resolve("installed db=glob(*)")
            .unwrap_err()
            .remedy
            .contains("--config-dir")
    );

    assert!(project.resolve("python app.py -m").unwrap().warnings[0].contains("this is one run"));
    let in_code =
        format!("{APP}ConfigStore.instance().store('config', {{'hydra': {{'sweeper': SWEEP}}}})");
    assert_eq!(
        Project(BTreeMap::new())
            .with("app.py", &in_code)
            .command("python app.py -m"),
        "python app.py -m"
    );

    let without_hydra = Project(BTreeMap::new()).with("plain.py", "import sys");
    assert_eq!(
        without_hydra.command("python plain.py a=1,2"),
        "python plain.py a={{a}}"
    );
}

#[test]
fn a_sweeper_that_chooses_its_own_runs_is_left_to_do_so() {
    let project = Project::new(&format!(
        "defaults: [{{override hydra/sweeper: optuna}}]\n{}",
        sweeper("a: 'interval(0,1)'")
    ));
    assert_eq!(project.command("python app.py -m"), "python app.py -m");
    assert!(project.resolve("python app.py -m").unwrap().warnings[0].contains("all one unit"));
    assert!(
        project.resolve("python app.py -m a=1,2").unwrap().warnings[0]
            .contains("`optuna` is not used")
    );
}

#[test]
fn a_glob_lists_the_options_of_its_group() {
    let project = Project::new("hydra: {searchpath: ['file://more']}")
        .with("conf/db/b.yaml", "")
        .with("conf/db/a.yaml", "")
        .with("conf/db/notes.txt", "")
        .with("conf/db/engine/x.yaml", "")
        .with("more/db/a2.yaml", "")
        .with(
            "schema.py",
            "store = ConfigStore.instance()\nstore.store(group='db', name='c', node=C)",
        );
    let cells = |sweep: &str| project.cells(&format!("python app.py {sweep}")).join(" ");
    assert_eq!(cells("db=glob(*)"), "db=a db=a2 db=b db=c");
    assert_eq!(cells("db=glob(*,exclude=a*)"), "db=b db=c");
    assert_eq!(cells("+db@copy=glob([a*,'c'],[a?])"), "db@copy=a db@copy=c");
    assert_eq!(cells("db/engine=glob(include=*)"), "db/engine=x");
    assert_eq!(
        project
            .resolve("python app.py db=glob(z*)")
            .unwrap_err()
            .remedy,
        "choose among a, a2, b, c"
    );
    assert!(
        project
            .resolve("python app.py bd=glob(*)")
            .unwrap_err()
            .message
            .contains("has no files")
    );
}

#[test]
fn functions_around_a_sweep_keep_its_values() {
    let project = Project::new("");
    let cells = |sweep: &str| project.cells(&format!("python app.py {sweep}")).join(" ");
    assert_eq!(cells("a=sort(10,9,1e2)"), "a=9 a=10 a=1e2");
    assert_eq!(cells("a=sort(sweep=choice(x,y),reverse=true)"), "a=y a=x");
    assert_eq!(cells("a=tag(log,shuffle(range(2)))"), "a=0 a=1");
    assert_eq!(cells("a=float(1,2) b=sort([2,1])"), "a=float(1) a=float(2)");
    assert!(
        project
            .resolve("python app.py a=interval(0,1)")
            .unwrap_err()
            .remedy
            .contains("uniform")
    );
}

#[test]
fn cells_are_numbered_where_the_project_reads_the_number() {
    let line = "python app.py a=x,y";
    let numbered = ["a=x hydra.job.num=0", "a=y hydra.job.num=1"];
    assert_eq!(Project::new("seed: ${hydra:job.num}").cells(line), numbered);
    assert_eq!(
        Project::new("")
            .with("seeds.py", "it = HydraConfig.get().job\nit.num")
            .cells(line),
        numbered
    );
    assert_eq!(
        Project::new("").cells(&format!("{line} +seed=${{hydra:job.id}}")),
        numbered
    );
    assert_eq!(
        Project::new("hydra:\n  sweep:\n    subdir: ${hydra.job.num}\n").cells(line),
        ["a=x", "a=y"]
    );
    assert!(
        Project::new("seed: ${hydra:job.num}")
            .command("python app.py -m")
            .contains("hydra.job.num=0")
    );
}

#[test]
fn a_folder_that_cells_could_share_gets_the_name_of_the_cell() {
    let added = |config: &str, arguments: &str, options: Options| {
        let line = format!("python app.py a=1,2{arguments}");
        let command = Project::new(config)
            .resolve_with(&line, options)
            .unwrap()
            .plan
            .units[0]
            .spec
            .run
            .to_string();
        let is_folder = |word: &&str| word.starts_with("hydra.");
        command
            .replace(NAME, "NAME")
            .split(' ')
            .filter(is_folder)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let in_sweep = "hydra.run.dir=${hydra.sweep.dir}/${hydra.sweep.subdir}";
    for (config, arguments, wanted) in [
        ("", "", format!("hydra.sweep.subdir=NAME {in_sweep}")),
        (
            "hydra: {run: {dir: /logs}}",
            "",
            format!("hydra.sweep.subdir=NAME {in_sweep}"),
        ),
        (
            "hydra: {sweep: {subdir: '${a}'}}",
            "",
            format!("hydra.sweep.subdir='${{a}}/NAME' {in_sweep}"),
        ),
        ("hydra: {run: {dir: .}}", "", String::new()),
        ("", " hydra.run.dir=out", "hydra.run.dir=out".to_owned()),
        (
            "",
            " hydra.run.dir=\"/logs\"",
            "hydra.run.dir='/logs/NAME'".to_owned(),
        ),
        (
            "",
            " hydra.run.dir=${root}/x",
            "hydra.run.dir='${root}/x/NAME'".to_owned(),
        ),
        (
            "",
            " hydra.run.dir=../x",
            "hydra.run.dir='../x/NAME'".to_owned(),
        ),
        (
            "",
            " hydra.run.dir=linked/x",
            "hydra.run.dir='linked/x/NAME'".to_owned(),
        ),
    ] {
        assert_eq!(
            added(config, arguments, Options::default()),
            wanted,
            "{config}{arguments}"
        );
    }
    let keeps_outputs = Options {
        unit: vec![("outputs", Node::text("outputs"))],
        ..Options::default()
    };
    assert_eq!(added("", "", keeps_outputs), "");
}
