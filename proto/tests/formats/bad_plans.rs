//! Plans that are refused, and what the user is told.

use crate::load;

/// Each is the text after `units:`, the line at fault, and words of the message or the remedy.
const UNITS: &[(&str, u32, &str)] = &[
    (
        "- id: a\n  run: x\n  timout: 1s",
        4,
        "did you mean `timeout`?",
    ),
    (
        "- id: a\n  run: x\n  run: y",
        4,
        "given twice, first on line 3",
    ),
    (
        "- id: a\n  run: x\n- id: a\n  run: y",
        4,
        "another unit of the job has this id",
    ),
    ("- id: a b\n  run: x", 2, "not a name"),
    ("- run: x", 2, "has no `id`"),
    ("- id: a", 2, "add `run: COMMAND`"),
    (
        "- id: prep\n  run: x\n- id: b\n  run: x\n  needs: [perp]",
        6,
        "did you mean `prep`?",
    ),
    (
        "- {id: z, run: x, needs: a}\n- {id: a, run: x, needs: b}\n- {id: b, run: x, needs: a}",
        3,
        "a → b → a",
    ),
    ("- {id: a, run: x, each: a}", 2, "a → a"),
    (
        "- id: a\n  matrix: {seed: [1]}\n  run: x {{sede}}",
        4,
        "did you mean `seed`?",
    ),
    ("- id: a\n  run: x {{lr}}", 3, "give the unit a `matrix`"),
    (
        "- id: a\n  matrix: {s: [1]}\n  run: [x, {{s}}]",
        4,
        "put quotes around",
    ),
    ("- id: a\n  run: {{s}} x", 3, "put quotes around"),
    ("- id: a\n  run: echo a: b", 3, "put quotes around"),
    ("- id: a\n\trun: x", 3, "not tabs"),
    ("- id: a\n  run: x\n  timeout: 90", 4, "give it a unit"),
    ("- id: a\n  run: x\n  vram: 8", 4, "or write `auto`"),
    ("- id: a\n  run: x\n  cpus: 0.5", 4, "a whole number from 1"),
    (
        "- id: a\n  run: x\n  when: always",
        4,
        "use done or finished",
    ),
    (
        "- id: a\n  run: x\n  outputs: [../x]",
        4,
        "not inside the working folder",
    ),
    (
        "- id: a\n  run: x\n  metrics: {loss: '(a'}",
        4,
        "unclosed group",
    ),
    (
        "- id: a\n  run: x\n  env: {CUDA_VISIBLE_DEVICES: 0}",
        4,
        "`gpus` asks for GPUs",
    ),
    (
        "- id: a\n  run: x\n  exclude: []",
        4,
        "indent it under `matrix`",
    ),
    (
        "- id: a\n  run: x\n  matrix:\n    n: []",
        5,
        "has no values",
    ),
    (
        "- id: a\n  run: x\n  matrix:\n    n: range(5,1)",
        5,
        "has no values",
    ),
    (
        "- id: a\n  run: x\n  matrix:\n    n: uniform(0,1)",
        5,
        "add `sample",
    ),
    (
        "- id: a\n  run: x\n  matrix:\n    n: [1e-3]\n    exclude: [{n: 0.001}]",
        6,
        "write it as the list does: 1e-3",
    ),
    (
        "- id: a\n  run: x\n  matrix:\n    a: [1]\n    b: [1, 2]\n    zip: [[a, b]]",
        7,
        "differ in length",
    ),
    (
        "- id: a\n  run: x\n  matrix: {a: range(100000), b: range(100000), c: range(100000), d: range(100000)}",
        4,
        "too large",
    ),
    (
        "- {id: a, run: x, matrix: {n: range(600000)}}\n- {id: b, run: x, each: a}",
        1,
        "1200000 units",
    ),
    (
        "- {id: a, run: x}\n- {id: b, run: x, each: a}",
        3,
        "write `needs: [a]`",
    ),
    (
        "- {id: a, run: x, stop_early: {metric: m, goal: min}}",
        2,
        "give it a `matrix`",
    ),
    (
        "- id: a\n  matrix: {n: ['a[$(x)]']}\n  run: echo $(( {{n}} ))",
        4,
        "not a whole number",
    ),
    (
        "- id: a\n  matrix: {n: [1]}\n  run: \"cat <<'E'\\n{{n}}\\nE\"",
        4,
        "quoted here-document",
    ),
    (
        "- {id: a, run: x, gpus: 0, vram: auto}",
        2,
        "remove one of them",
    ),
    (
        "- {id: a, run: x, matrix: {n: [range(3)]}}",
        2,
        "remove the brackets",
    ),
    ("- {id: a, run: x}\nsetup: pip install x", 3, "setup: {run:"),
    ("  a: {run: x}", 2, "begin each unit with"),
    (
        "- {id: a, run: x}\n---\nunits: []",
        4,
        "second YAML document",
    ),
];

#[test]
fn each_is_refused_with_its_line_and_a_remedy() {
    let wrong = |&(units, line, words): &(&str, u32, &str)| match load(format!("units:\n{units}\n"))
    {
        Err(error)
            if error.line == line
                && error.to_string().contains(words)
                && !error.remedy.is_empty() =>
        {
            None
        }
        other => Some(format!("{units:?}: {:?}", other.map(drop))),
    };
    assert_eq!(UNITS.iter().filter_map(wrong).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn json_has_lines_too() {
    let error =
        load("{\"units\": [\n{\"id\": \"a\",\n\"run\": \"x\",\n\"id\": \"b\"}]}").unwrap_err();
    assert_eq!(
        (error.line, &error.message[..]),
        (4, "`id` is given twice, first on line 2")
    );
}

#[test]
fn what_is_not_a_plan_is_named() {
    let aliases: String = (1..12)
        .map(|n| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)))
        .collect();
    for (bytes, words) in [
        (b"# nothing\n".to_vec(), "empty"),
        (b"name: caf\xe9\n".to_vec(), "save it as UTF-8"),
        (b"name: x\n".to_vec(), "no units"),
        (b"```yaml\nname: x\n```\n".to_vec(), "Markdown"),
        ("name:\u{a0}x\nunits: []\n".into(), "no-break spaces"),
        (
            b"print('hello')\n".to_vec(),
            "expected lines of `key: value`",
        ),
        (
            format!("units: {}{}", "[".repeat(99), "]".repeat(99)).into_bytes(),
            "nests deeper",
        ),
        (
            format!("x-0: &a0 lol\n{aliases}").into_bytes(),
            "aliases expand",
        ),
    ] {
        let error = load(&bytes).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
