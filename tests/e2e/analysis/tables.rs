//! One table of several jobs, and the flags that choose its rows and columns.

use serde_json::json;

use super::{finish, installed};
use crate::support::*;

/// Two jobs, in which the loss is the width followed by the seed. They spell one rate in two ways.
fn two_jobs() -> Sandbox {
    let pool = Sandbox::new();
    for cells in [
        "lr: [1e-3, 0.1], width: [2, 1], seed: [1, 2]",
        "lr: [0.001, 0.01], width: [2, 3], seed: [3]",
    ] {
        let run = "echo METRIC loss={{width}}{{seed}} acc=0.{{seed}}";
        let unit = format!("- {{id: t, matrix: {{{cells}, zip: [[lr, width]]}}, run: '{run}'}}");
        finish(&pool, &unit, 0);
    }
    pool
}

#[test]
fn several_jobs_make_one_table_whose_rows_and_columns_can_be_chosen() {
    let pool = two_jobs();
    assert_eq!(
        column(&pool.json("results j1,last"), "/job"),
        ["j1", "j1", "j1", "j1", "j2", "j2"]
    );
    assert!(pool.json("results j1")[0].get("job").is_none());
    assert_eq!(
        pool.ok("results j1,j2 --where lr<0.01 --where seed!=2 --format csv")
            .out,
        "job,unit,lr,width,seed,loss,acc,state\nj1,t.0,1e-3,2,1,21,0.1,done\nj2,t.0,1e-3,2,3,23,0.3,done\n"
    );
    assert_eq!(
        pool.ok("results j1,j2 t --where loss>11 --sort loss --best 2 --columns seed,loss,job")
            .out,
        "seed  loss  job\n2     12    j1\n1     21    j1\n"
    );
    pool.ok("results j1,j2 --where lr>1").says("no cell meets");
    pool.run("results j1,j2 --where los<1")
        .exits(2)
        .says("did you mean `loss`?");
    pool.run("results j1,j2 --where lr")
        .exits(2)
        .says("in quotes for the shell");
    pool.run("results j1,j2 --best 1")
        .exits(2)
        .says("add --sort");
    pool.run("results j1,j2 other")
        .exits(2)
        .says("no unit `other` in j1,j2");
    pool.run("results j1,j9").exits(2).says("j9");
}

#[test]
fn a_group_takes_its_cells_from_all_jobs_unless_it_is_by_job() {
    let pool = two_jobs();
    let best = pool.json("results j1,j2 --by lr --sort loss --columns acc --best 2");
    assert_eq!(column(&best, "/params/lr"), ["0.1", "1e-3"]);
    assert_eq!(
        (&best[1]["n"], &best[1]["jobs"]),
        (&json!(3), &json!(["j1", "j2"]))
    );
    assert_eq!(
        column(&pool.json("results j1,j2 --by job"), "/metrics/loss/mean"),
        ["16.5", "28.0"]
    );
    pool.ok("results j1,j2 --by lr --columns lr,loss --format latex").says(
        "\\begin{tabular}{rrr}\n\\toprule\nlr & n & loss \\\\\n\\midrule\n$1 \\times 10^{-3}$ & $3$ & $22.0 \\pm 1.0$ \\\\\n",
    );
    pool.run("results j1,j2 --by lr --columns seed,loss")
        .exits(2)
        .says("no one value of `seed`");
}

#[test]
fn a_join_gives_one_row_for_a_training_and_all_that_follows_it() {
    let pool = Sandbox::new();
    let units = "- {id: train, matrix: {n: [1, 2]}, run: 'echo METRIC loss={{n}}'}
- {id: eval, each: train, run: 'echo METRIC loss=1{{n}} acc=2{{n}}'}
- {id: test, each: eval, run: 'test {{n}} = 1 && echo METRIC f1=3{{n}}'}";
    finish(&pool, units, 1);
    assert_eq!(
        pool.ok("results last --join --format csv").out,
        "unit,n,loss,eval.loss,acc,f1,state\ntrain.0,1,1,11,21,31,done\ntrain.1,2,2,12,22,,failed\n"
    );
    let rows = pool.json("results last eval --join --where loss<2,acc>20");
    assert_eq!(column(&rows, "/joined"), [r#"["eval.0","test.0"]"#]);
    assert_eq!(
        column(&pool.json("results last --join --by n"), "/n"),
        ["1", "0"]
    );
    assert_eq!(pool.json("plot last --join --metric eval.loss")["cells"], 2);
}

const AWKWARD: [&str; 6] = [
    "a_b 5% & $x$ #1",
    r"{\input x}~^",
    "[1]",
    "*<a>|--b",
    "é β ± \"q\" `'",
    "plain",
];

fn job_with_awkward_names() -> Sandbox {
    let pool = Sandbox::new();
    let run = r#"echo 'METRIC "top_1 % & more"=0.{{seed}}'"#;
    let unit =
        json!({"id": "my_run", "matrix": {"the_name": AWKWARD, "seed": [1, 2, 4]}, "run": run});
    finish(&pool, &format!("- {unit}"), 0);
    pool
}

#[test]
fn latex_escapes_every_special_character() {
    job_with_awkward_names()
        .ok("results last --by the_name --format latex")
        .says(r"the\_name & n & top\_1 \% \& more \\")
        .says(r"a\_b 5\% \& \$x\$ \#1 & $3$ & $0.23 \pm 0.15$ \\")
        .says(r"\{\textbackslash{}input x\}\textasciitilde{}\textasciicircum{} &")
        .says("\n{[}1] &")
        .says(r"{*}\textless{}a\textgreater{}\textbar{}-{}-b &")
        .says(r"é $\beta$ $\pm$ \texttt{\char34}q");
}

#[test]
#[ignore = "needs TeX"]
fn latex_compiles_with_and_without_booktabs_and_prints_the_names() {
    let pool = job_with_awkward_names();
    let mut tables = String::new();
    for flags in [
        "",
        "--columns the_name,top*",
        "--by the_name",
        "--against the_name=plain",
    ] {
        tables += &pool.ok(&format!("results last --format latex {flags}")).out;
        tables += "\\newpage\n";
    }
    pool.write("tables.tex", tables);
    for preamble in ["", r"\usepackage{booktabs}"] {
        pool.write(
            "paper.tex",
            format!(r"\documentclass{{article}}{preamble}\begin{{document}}\input{{tables}}\end{{document}}"),
        );
        installed(
            &pool,
            "pdflatex",
            &["-halt-on-error", "-interaction=nonstopmode", "paper"],
        );
        installed(&pool, "pdftotext", &["-layout", "paper.pdf", "-"])
            .says("5% & $x$ #1")
            .says(r"{\input x}")
            .says("[1]")
            .says("*<a>|--b");
    }
}
