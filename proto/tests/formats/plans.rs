//! Reading plan files.

use muster_proto::plan::{Plan, inline};

use crate::*;

#[test]
fn the_resolved_format_is_pinned() {
    let plan = load(golden("plan.yaml")).unwrap();
    assert_eq!(
        serde_json::to_string_pretty(&plan).unwrap(),
        golden("plan.resolved.json").trim_end()
    );
    assert_eq!(
        Plan::decode(golden("plan.resolved.json").as_bytes()).unwrap(),
        plan
    );
}

#[test]
fn how_a_file_was_saved_changes_nothing() {
    let clean = golden("plan.yaml");
    let utf16 = |pair: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{clean}")
            .encode_utf16()
            .flat_map(pair)
            .collect::<Vec<u8>>()
    };
    let variants = [
        format!("\u{feff}{clean}").into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        format!("\u{feff}---\n{clean}\n\n...\n")
            .replace('\n', "\r\n")
            .into_bytes(),
        clean
            .trim_end()
            .replace("units:", "units:   # what to run\n\n  # first")
            .into_bytes(),
        format!("{clean}---\n").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for (at, variant) in variants.iter().enumerate() {
        assert_eq!(load(variant), load(&clean), "variant {at}");
    }
}

#[test]
fn anchors_and_merge_keys_are_expanded() {
    let anchored = "x-base: &base {run: x, cpus: 2, retries: 1}\nunits:\n- {id: a, <<: *base}\n- {<<: [*base], id: b, cpus: 3}";
    let plain =
        "units: [{id: a, run: x, cpus: 2, retries: 1}, {id: b, run: x, cpus: 3, retries: 1}]";
    assert_eq!(load(anchored).unwrap(), load(plain).unwrap());
}

#[test]
fn values_stay_as_typed_in_yaml_and_in_json() {
    let typed = [
        "v=1e-4",
        "v=3e6",
        "v=no",
        "v=007",
        "v=18446744073709551615",
        "v=3.10",
        "v=null",
        "v=[64,1.50]",
    ];
    assert_eq!(
        matrix(r#"{v: [1e-4, 3e6, no, "007", 18446744073709551615, 3.10, null, [64, 1.50]]}"#),
        typed
    );
    let json = "{\"units\": [{\"id\": \"t\", \"run\": \"\\ud83d\\ude00\",\n\t\"matrix\":
        {\"v\": [1e-4, 3e6, \"no\", \"007\", 18446744073709551615, 3.10, null, [64, 1.50]]}}]}";
    assert_eq!(cells(&load(json).unwrap()), typed);
}

#[test]
fn the_last_key_varies_fastest_and_zipped_keys_vary_together() {
    assert_eq!(
        matrix("{a: [1, 2], b: 'range(0,4,2)'}"),
        ["a=1 b=0", "a=1 b=2", "a=2 b=0", "a=2 b=2"]
    );
    assert_eq!(
        matrix("{a: [1, 2], s: [x, y], b: [3, 4], zip: [[a, b]]}"),
        ["a=1 b=3 s=x", "a=1 b=3 s=y", "a=2 b=4 s=x", "a=2 b=4 s=y"]
    );
}

#[test]
fn a_call_with_commas_needs_no_quotes_inside_braces() {
    assert_eq!(
        matrix("{a: range(1,3), b: range(0, 3, 3)}"),
        ["a=1 b=0", "a=2 b=0"]
    );
}

#[test]
fn vram_implies_a_gpu_unless_the_unit_itself_says_none() {
    let gpus = |plan: &str| load(plan).unwrap().units[0].spec.ask.gpus;
    assert_eq!(
        gpus("defaults: {gpus: 0}\nunits: [{id: a, run: x, vram: 8GiB}]"),
        1
    );
    assert_eq!(
        gpus("defaults: {gpus: 2}\nunits: [{id: a, run: x, vram: 8GiB}]"),
        2
    );
    assert_eq!(
        gpus("defaults: {vram: auto}\nunits: [{id: a, run: x, gpus: 0}]"),
        0
    );
}

#[test]
fn include_extends_the_cells_that_it_agrees_with_or_else_adds_one() {
    let cells = matrix(
        "{model: [s, l], opt: [sgd, adam], exclude: [{model: l, opt: sgd}],
          include: [{lr: 1}, {lr: 2, opt: adam}, {model: l, warm: 9}, {model: xl}, {model: xl, opt: sgd}]}",
    );
    assert_eq!(
        cells,
        [
            "model=s opt=sgd lr=1",
            "model=s opt=adam lr=2",
            "model=l opt=adam lr=2 warm=9",
            "model=xl",
            "model=xl opt=sgd"
        ]
    );
    assert_eq!(
        matrix("{include: [{a: 1}, {a: 2, b: 3}]}"),
        ["a=1", "a=2 b=3"]
    );
}

#[test]
fn a_sample_follows_its_seed_and_never_repeats_a_listed_cell() {
    let drawn = |seed| {
        matrix(&format!(
            "{{a: range(4), b: range(4), exclude: [{{a: 0}}], sample: {{count: 10, seed: {seed}}}}}"
        ))
    };
    let distinct: std::collections::BTreeSet<_> = drawn(1).into_iter().collect();
    assert!(distinct.len() == 10 && distinct.iter().all(|cell| !cell.starts_with("a=0")));
    assert!(drawn(1) == drawn(1) && drawn(1) != drawn(2));
    assert_eq!(
        matrix("{a: range(999999), b: range(999999), sample: {count: 3}}").len(),
        3
    );
}

#[test]
fn distributions_have_their_shapes() {
    let drawn = |distribution: &str| -> Vec<f64> {
        let cells = matrix(&format!("{{v: {distribution}, sample: {{count: 2000}}}}"));
        let mut values: Vec<f64> = cells
            .iter()
            .map(|cell| cell[2..].parse().unwrap())
            .collect();
        values.sort_by(f64::total_cmp);
        values
    };
    for (distribution, least, median, most) in [
        ("'uniform(2,4)'", 2.0, 2.9..3.1, 4.0),
        ("'loguniform(1e-5,1e-1)'", 1e-5, 7e-4..1.4e-3, 1e-1),
        (
            "{distribution: log_uniform, min: -4, max: 0}",
            0.018,
            0.11..0.16,
            1.0,
        ),
        (
            "{distribution: inv_log_uniform, min: 0, max: 4}",
            0.018,
            0.11..0.16,
            1.0,
        ),
        ("'normal(10,1)'", 5.0, 9.9..10.1, 15.0),
        ("'lognormal(0,1)'", 0.0, 0.9..1.1, 200.0),
    ] {
        let values = drawn(distribution);
        assert!(
            values[0] >= least && median.contains(&values[1000]) && values[1999] <= most,
            "{distribution}: {}",
            values[1000]
        );
    }
    let distinct = |distribution| {
        drawn(distribution)
            .chunk_by(|a, b| a == b)
            .map(|same| same[0])
            .collect::<Vec<_>>()
    };
    assert_eq!(distinct("'randint(1,3)'"), [1.0, 2.0, 3.0]);
    assert_eq!(
        distinct("{distribution: q_uniform, min: 0, max: 0.3, q: 0.1}"),
        [0.0, 0.1, 0.2, 0.3]
    );
}

#[test]
fn a_million_cells_take_a_few_kilobytes() {
    let plan = load("units: [{id: t, run: x, matrix: {a: range(1000), b: range(1000)}}]").unwrap();
    assert!(serde_json::to_vec(&plan).unwrap().len() < 20_000);
    assert_eq!(
        plan.units[0].cells.as_ref().unwrap().params(999_998)["b"],
        "998"
    );
}

#[test]
fn the_form_with_no_file_is_a_plan_like_any_other() {
    let strings = |words: &[&str]| {
        words
            .iter()
            .map(|word| word.to_string())
            .collect::<Vec<_>>()
    };
    let root = inline::document(
        &strings(&["python3", "t.py", "{{lr}}"]),
        &strings(&["lr=1e-3,'a,b',[1,2]", "seed=range(2)"]),
        false,
    );
    let options = Options {
        default_name: "test".to_owned(),
        ..Options::default()
    };
    let written = r#"units: [{id: run, run: [python3, t.py, "{{lr}}"], matrix: {lr: [1e-3, "a,b", "[1,2]"], seed: [0, 1]}}]"#;
    assert_eq!(
        plan::resolve(&root.unwrap(), &options).unwrap().plan,
        load(written).unwrap()
    );
}

#[test]
fn units_share_their_settings_in_a_packed_plan_only_if_those_are_written_the_same() {
    let plan = load(
        "units:
          - {id: a, run: one, metrics: {x: (1), y: (2)}}
          - {id: b, run: two, metrics: {y: (2), x: (1)}}
          - {id: c, run: three, metrics: {x: (1), y: (2)}}",
    );
    let packed = std::sync::Arc::new(plan.unwrap()).packed();
    let settings = |at: usize| std::sync::Arc::as_ptr(&packed.units[at].spec);
    assert!(settings(0) == settings(2) && settings(0) != settings(1));
    let commands = packed.units.iter().map(|it| it.command().to_string());
    assert_eq!(Vec::from_iter(commands), ["one", "two", "three"]);
}

#[test]
fn each_command_is_checked_although_its_settings_have_been() {
    for command in ["''", "'x {{n}}'", &"x".repeat(70_000)] {
        let text = format!("units:\n- {{id: a, run: x}}\n- {{id: b, run: {command}}}");
        assert_eq!(load(text).unwrap_err().line, 3);
    }
}

#[test]
fn an_entry_that_repeats_the_last_ones_settings_is_resolved_as_if_it_stood_alone() {
    let plan = load(
        "units:
          - {id: a, run: one, env: {X: 1}}
          - {id: b, run: [two], env: {X: 1}}
          - {id: c, run: three, env: {X: 2}}
          - {id: d, run: four, env: {X: 2}, needs: a}
          - {id: e, run: five, env: {X: 2}, needs: b}",
    );
    let summary = |it: &plan::Block| {
        let needs = it.needs.concat();
        format!("{} {} {} {needs}", it.id, it.command(), it.spec.env["X"])
    };
    assert_eq!(
        Vec::from_iter(plan.unwrap().units.iter().map(summary)),
        [
            "a one 1 ",
            "b two 1 ",
            "c three 2 ",
            "d four 2 a",
            "e five 2 b"
        ]
    );

    let units = "units: [{id: a, run: one}, {id: b, run: two}, {id: c, run: null}]";
    let plan = load(format!("defaults: {{needs: b, run: usual}}\n{units}")).unwrap();
    let needs = plan.units.iter().map(|it| it.needs.concat());
    assert_eq!(Vec::from_iter(needs), ["b", "", "b"]);
    let plan = load(format!("defaults: {{run: usual}}\n{units}")).unwrap();
    assert_eq!(plan.units[2].command().to_string(), "usual");
    assert!(load("units: [{id: a, run: one}, {id: 'b c', run: two}]").is_err());
}
