//! The tables that `muster results` prints.

use serde_json::json;

use crate::support::*;

#[test]
fn groups_have_n_mean_std_and_an_interval_and_nan_never_ranks() {
    let pool = Sandbox::new();
    pool.finish(
        "units:
          - {id: prep, run: 'true'}
          - id: t
            matrix: {lr: [nan, '2', '1'], seed: [1, 2, 3]}
            run: if [ {{lr}}{{seed}} = nan1 ]; then echo METRIC loss=nan; else echo METRIC loss=$(echo {{lr}}{{seed}} | sed s/nan/0/); fi",
    );
    let groups = pool.json("results last --by lr --sort loss");
    assert_eq!(column(&groups, "/params/lr"), ["1", "2", "nan"]);
    let loss = &groups[0]["metrics"]["loss"];
    assert_eq!(
        (&groups[0]["n"], &loss["mean"], &loss["std"]),
        (&json!(3), &json!(12.0), &json!(1.0))
    );
    assert!((loss["ci95"].as_f64().unwrap() - 2.4841).abs() < 1e-3);
    assert_eq!(groups[2]["metrics"]["loss"]["mean"], json!(null));
    assert_eq!(
        column(
            &pool.json("results last --sort loss --desc"),
            "/metrics/loss"
        ),
        [
            "23.0", "22.0", "21.0", "13.0", "12.0", "11.0", "3.0", "2.0", "null"
        ]
    );
    pool.ok("results last --by lr --format csv")
        .says("lr,n,loss_mean,loss_std,loss_ci95\nnan,3,nan,");
    pool.run("results last --sort los")
        .exits(2)
        .says("did you mean `loss`?");
}

#[test]
fn users_text_stays_text_in_every_format() {
    let pool = Sandbox::new();
    pool.finish(
        r#"units: [{id: t, matrix: {v: ["=1+1", "-0.5", "a,\"b\"", "<b>|\e[2J\n"]}, run: 'true'}]"#,
    );
    let csv = pool.ok("results last --format csv").out;
    assert_eq!(
        csv,
        "unit,v,state\nt.0,'=1+1,done\nt.1,-0.5,done\nt.2,\"a,\"\"b\"\"\",done\nt.3,\"<b>|\x1b[2J\n\",done\n"
    );
    pool.ok("results last --format markdown")
        .says(r"| t.3  | \<b\>\|\\u{1b}\[2J\\n |");
    for command in ["results last", "units last", "receipt last t.3"] {
        assert!(!pool.ok(command).out.contains('\x1b'), "{command}");
    }
}

#[test]
fn a_table_hides_neither_a_clash_of_names_nor_the_difference_that_it_is_sorted_by() {
    let pool = Sandbox::new();
    pool.finish("units: [{id: t, matrix: {a: [1, 0.9999999]}, run: 'echo METRIC a={{a}}'}]");
    let table = pool.ok("results last --sort a").out;
    assert_eq!(
        table,
        "unit  a          metric:a   state\nt.1   0.9999999  0.9999999  done\nt.0   1          1          done\n"
    );
}
