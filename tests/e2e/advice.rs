//! What a new user is told after a slip: a unit left out, a token in `env`, an environment in the wrong folder.

use crate::support::*;

#[test]
fn a_unit_may_be_left_out_if_only_one_makes_sense() {
    let pool = Sandbox::new();
    pool.submit(&format!(
        "units: [{{id: a, run: 'echo >> $MARKS/starts; {GATE}'}}, {{id: b, needs: [a], run: 'exit 3'}}]"
    ));
    pool.await_marks("starts", 1);
    pool.ok("why last").says("j1/b is pending");
    assert_eq!(pool.ok("exec last -- printenv MUSTER_UNIT").out, "a\n");
    pool.open_gate();
    pool.wait(1);
    pool.ok("why last").says("j1/b is failed");
    pool.run("exec last -- true")
        .exits(5)
        .says("j1 has no running unit");
    pool.run("receipt last")
        .exits(2)
        .says("several units: a, b");
    pool.finish("units: [{id: only, run: 'true'}]");
    assert_eq!(pool.json("receipt last")["unit"], "only");
}

#[test]
fn a_token_in_env_is_pointed_to_secrets_and_not_printed() {
    let pool = Sandbox::new();
    let ran = pool
        .ok("submit --env HF_TOKEN=hf_0123456789abcdef -- true")
        .says("`muster secret set HF_TOKEN`");
    assert!(!ran.err.contains("hf_0123456789abcdef"));
}

#[test]
fn the_pools_calls_for_attention_only_count_good_jobs_and_repeated_failures() {
    let pool = Sandbox::new();
    pool.finish("units: [{id: a, run: 'true'}]");
    pool.submit("units: [{id: a, matrix: {n: [1, 2, 3, 4]}, run: 'exit {{n}}'}]");
    pool.wait(1);
    let all = pool.ok("events --attention --json").out.lines().count();
    let ran = pool
        .ok("events --attention")
        .says("1 job ended well")
        .says("j2 has 1 more failure");
    assert_eq!(ran.out.lines().count(), all - 2);
}

#[test]
fn an_environment_that_setup_makes_in_its_working_folder_is_pointed_out() {
    let pool = Sandbox::new();
    // The first unit builds the environment, and the second finds it ready.
    for (command, code) in [(".venv/bin/python", 1), ("'true'", 0)] {
        pool.submit(&format!(
            "setup: {{run: 'mkdir .venv && touch .venv/pyvenv.cfg'}}\nunits: [{{id: a, run: {command}}}]"
        ));
        pool.wait(code)
            .says("made the environment .venv in its working folder")
            .says("$MUSTER_ENV");
    }
}
