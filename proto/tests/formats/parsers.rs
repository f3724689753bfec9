//! Properties of the parsers. Each gets sound input with random edits, which reaches further than noise does.

use muster_proto::campaign::history;
use muster_proto::files::{Tree, to_json};
use muster_proto::invite::Invite;
use muster_proto::ledger::{Entry, Event};
use muster_proto::plan::roles::Roles;
use muster_proto::plan::{self, Options, Plan, campaign, document, inline, marionette};
use muster_proto::role::last_object;
use muster_proto::study::documents;
use muster_proto::trace::Trace;
use muster_proto::wire::{self, Request};
use muster_proto::{Hash, text};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::json;

use crate::{golden, load, matrix};

const SIGNS: &str = "[ ] { } {{ }} ( ) , : - . = ' \" \\ # & * &a *a <<: ? | > ! $ / .. ~ null é \u{feff} \0 \n \t \r \n-";
const VALUES: &str = "0 -1 1e999 1e-99999 nan .inf 4294967296 18446744073709551615 0s 9999y [] {} range(0) log_uniform(0,1)";
const SWEEP: &str = "program: t.py
method: random
run_cap: 5
metric: {name: acc, goal: maximize}
early_terminate: {type: hyperband, max_iter: 27, s: 2, eta: 3}
command: ['${env}', python, '${program}', '${args_json}']
parameters:
  a: {values: [x, y], probabilities: [0.9, 0.1]}
  b: {distribution: q_log_uniform_values, min: 1, max: 64, q: 2}
  c: {distribution: normal, mu: 0, sigma: 1}
  d: {parameters: {e: {min: 1, max: 3}}}
";
const MATRIX: &str = "units:
- {id: a, matrix: {x: 'range(0,1,0.25)', y: [1, 2, 3, 4], z: [p, q], zip: [[x, y]], exclude: [{z: p, y: 1}], include: [{x: 9, y: 9, z: r}]}, run: 'e {{x}}'}
- {id: b, matrix: {r: 'log_uniform(1e-4,1)', sample: {count: 3, seed: 1}}, stop_early: {metric: m, goal: min, after: 2}, vram: 8GiB, timeout: 90s, run: [e, '{{r}}']}
";

fn example(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../examples/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Eight variants of one of `samples`. An edit puts in a sign, cuts a few bytes, or replaces a word by an odd value.
fn edited(
    samples: impl IntoIterator<Item = impl Into<String>>,
) -> impl Strategy<Value = Vec<Vec<u8>>> {
    let word = |words: &'static str| select(words.split(' ').collect::<Vec<_>>());
    let edits = prop::collection::vec(
        (any::<Index>(), 0..6_usize, word(SIGNS), word(VALUES)),
        0..4,
    );
    let samples: Vec<String> = samples.into_iter().map(Into::into).collect();
    let variant = (select(samples), edits).prop_map(|(sample, edits)| {
        let mut bytes = sample.into_bytes();
        for (place, kind, sign, value) in edits {
            let at = place.index(bytes.len() + 1);
            let number = bytes[at..]
                .iter()
                .position(u8::is_ascii_digit)
                .map_or(at, |ahead| at + ahead);
            let end = |from: usize| {
                from + bytes[from..]
                    .iter()
                    .take_while(|it| it.is_ascii_alphanumeric())
                    .count()
            };
            let (range, new) = match kind {
                0 => (at..at, sign),
                1 => (at..bytes.len().min(at + value.len()), ""),
                2 => (at..end(at), value),
                _ => (number..end(number), value),
            };
            bytes.splice(range, new.bytes());
        }
        bytes
    });
    prop::collection::vec(variant, 8)
}

/// A plan that is accepted can be stored, read back, and accepted by the pool.
fn assert_sound(result: Result<Plan, plan::PlanError>) {
    match result {
        Err(error) => assert!(
            !error.message.is_empty() && !error.remedy.is_empty(),
            "{error:?}"
        ),
        Ok(plan) => {
            let stored = Plan::decode(&to_json(&plan)).unwrap();
            assert!(stored == plan && stored.check(&[]).is_ok(), "{plan:?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_plan_or_a_sweep_is_refused_with_a_remedy_or_is_sound(files in edited([&golden("plan.yaml"), SWEEP, MATRIX])) {
        files.iter().for_each(|bytes| assert_sound(load(bytes)));
    }

    #[test]
    fn so_is_a_command_line(lines in edited(["t.py lr=0.1,0.2 +a.b=choice(x,'y,z') n=range(1,9,2) l=[1,2],[3] ~d"])) {
        for line in lines {
            let words: Vec<String> = String::from_utf8_lossy(&line).split(' ').map(str::to_owned).collect();
            for root in [inline::document(&words, &[], true), inline::document(&words[..1], &words[1..words.len().min(2)], false)] {
                let options = Options { default_name: "x".to_owned(), ..Options::default() };
                assert_sound(root.and_then(|root| plan::resolve(&root, &options)).map(|it| it.plan));
            }
        }
    }

    #[test]
    fn so_is_a_task_file(files in edited([r#"[{"task_id": "a1", "objective": "x", "priority": 1}, {"task_id": "b2", "objective": "y", "depends_on": ["a1"], "validation_command": "true"}]"#])) {
        let roles = Roles::read(&document::parse(b"roles: {agent: {run: x}}", false).unwrap()).unwrap().0;
        for root in files.iter().filter_map(|bytes| document::parse(bytes, true).ok()) {
            assert_sound(marionette::import(&root, &roles, "x", &[]).map(|it| it.0));
        }
    }

    #[test]
    fn a_campaign_or_roles_file_is_read_or_refused_with_a_remedy(
        files in edited(["campaign/campaign.yaml", "autoresearch/campaign.yaml", "study/roles.yaml", "roles/openai-compatible.yaml"].map(example))
    ) {
        for root in files.iter().filter_map(|bytes| document::parse(bytes, false).ok()) {
            let errors = [campaign::read(&root, "x").err(), Roles::read(&root).err()];
            prop_assert!(errors.iter().flatten().all(|it| !it.remedy.is_empty()) && errors.iter().any(Option::is_some));
        }
    }

    #[test]
    fn json_is_read_as_yaml_reads_it(key in "[ -~]{1,9}", texts in prop::collection::vec("[ -~é\n\t]{0,20}", 0..5), number: i64) {
        let text = json!({"a key of its own": number, key: texts}).to_string();
        let as_yaml = document::parse(format!("--- {text}").as_bytes(), false);
        prop_assert_eq!(document::parse(text.as_bytes(), true).unwrap(), as_yaml.unwrap());
    }

    #[test]
    fn a_range_of_hundredths_has_the_values_of_whole_numbers(start in -300..300_i32, span in 1..500_i32, step in 1..90_usize) {
        let cells = matrix(&format!("{{n: 'range({start}e-2,{}e-2,{step}e-2)'}}", start + span));
        let values: Vec<f64> = cells.iter().map(|cell| cell[2..].parse().unwrap()).collect();
        prop_assert_eq!(values, (start..start + span).step_by(step).map(|it| f64::from(it) / 100.0).collect::<Vec<_>>());
    }

    #[test]
    fn an_answer_is_found_after_any_prose(prose in r#"[a-c {}\[\]":,\\\n]{0,60}"#, summary in "[ -~\n]{0,30}") {
        // That reads as a field of a broken object.
        prop_assume!(!(prose.contains('{') && prose.trim_end().ends_with("\":")));
        let answer = json!({"summary": summary, "more": {"n": 1}});
        prop_assert_eq!(last_object(format!("{prose}\n{answer}\nDone.").as_bytes()), Some(answer));
    }

    #[test]
    fn what_is_read_of_a_message_or_an_event_is_written_and_read_the_same(
        frames in edited(golden("wire.jsonl").lines().map(|line| format!("\u{1}{line}\nraw"))),
        lines in edited(golden("ledger.jsonl").lines()),
    ) {
        for (request, bytes) in frames.iter().filter_map(|frame| wire::decode::<Request>(frame).ok()) {
            let frame = wire::encode(&request, bytes);
            prop_assert_eq!(wire::decode::<Request>(&frame).map(|(again, bytes)| wire::encode(&again, bytes)).unwrap(), frame);
        }
        for entry in lines.iter().filter_map(|line| serde_json::from_slice::<Entry>(line).ok()) {
            let written = to_json(&entry.event);
            prop_assert_eq!(to_json(&serde_json::from_slice::<Event>(&written).unwrap()), written);
        }
    }

    #[test]
    fn no_list_of_files_leads_out_of_its_folder(lists in edited([format!(r#"{{"files":[{{"path":"a1/2/b3","size":1,"sha256":"{}"}}]}}"#, Hash::of(b""))])) {
        for file in lists.iter().filter_map(|bytes| Tree::decode(bytes).ok()).flat_map(|tree| tree.files) {
            prop_assert!(file.path.as_str().split('/').all(|part| !["", ".", ".."].contains(&part) && !part.contains('\0')));
        }
    }

    #[test]
    fn a_plans_aims_and_a_history_are_read_or_refused_with_a_reason(files in edited([
        "---\nhypothesis: h\nsuccess_criteria:\n- {metric: m, op: '>=', threshold: 0.9}\n---\n# Plan",
        "commit\tval_bpb\tmemory_gb\tstatus\tdescription\na1\t0.99\t44.0\tkeep\tbaseline\nb2\t0.0\t0.0\tcrash\twider\n",
        "{\"type\": \"config\", \"metricName\": \"m\"}\n{\"status\": \"keep\", \"metric\": 1.5, \"description\": \"x\"}\n",
    ])) {
        for bytes in files {
            prop_assert!(documents::aims(&bytes).map_or_else(|why| !why.is_empty(), |it| it.criteria.iter().all(|it| it.threshold.is_finite())));
            prop_assert!(history::read(&bytes).map_or_else(|why| !why.is_empty(), |it| it.iter().all(|it| it.len() < 500)));
        }
    }

    #[test]
    fn short_forms_that_are_read_are_written_and_read_the_same(texts in edited([
        &format!("muster://worker.w1:p4ss@host:4222/default/{}", Hash::of(b""))[..],
        "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        "1h 30m",
        "8GiB",
    ])) {
        for given in texts.iter().map(|bytes| String::from_utf8_lossy(bytes)) {
            if let Ok(shown) = given.parse::<Invite>().map(|it| it.to_string()) {
                prop_assert_eq!(shown.parse::<Invite>().unwrap().to_string(), shown);
            }
            if let Some(trace) = Trace::from_traceparent(&given) {
                prop_assert_eq!(Trace::from_traceparent(&trace.traceparent(trace.parent.unwrap())), Some(trace));
            }
            if let Ok(millis) = text::parse_duration(&given) {
                prop_assert_eq!(text::parse_duration(&format!("{}s {}ms", millis / 1000, millis % 1000)), Ok(millis));
            }
            prop_assert_ne!(text::parse_mib(&given), Ok(0));
        }
    }
}
