//! Tests which workers take a unit with an `image`, and that a job keeps to the image which its first attempt found.

use muster_proto::image::Image;
use muster_proto::machine::Machine;
use muster_proto::{WorkerName, features};

use crate::sim::*;

const PLAN: &str = "units: [{id: a, run: x, image: tiny, matrix: {n: [1, 2]}}]";

fn with_runtimes(runtimes: &[&str]) -> Machine {
    Machine {
        features: features::of_worker(),
        container_runtimes: runtimes.iter().map(|name| name.to_string()).collect(),
        ..cpus(4)
    }
}

#[test]
fn a_unit_with_an_image_waits_for_a_worker_that_can_run_it() {
    let isolating = Machine {
        isolated: true,
        ..with_runtimes(&["docker"])
    };
    for (machine, why) in [
        (cpus(4), "does not know `image`"),
        (with_runtimes(&[]), "no podman, docker or apptainer"),
        (isolating, "runs with --isolate"),
    ] {
        let mut sim = Sim::new([("w", machine)]);
        assert!(sim.submit(PLAN)[0].contains(why), "{why}");
        assert!(sim.claim("w").is_empty());
    }
}

#[test]
fn the_first_image_that_is_found_holds_for_every_cell() {
    let mut sim = Sim::new([("w", with_runtimes(&["podman"]))]);
    sim.submit(PLAN);
    assert_eq!(sim.claim("w").len(), 2);
    let worker: WorkerName = "w".parse().unwrap();
    let held = &sim.workers["w"].held;
    let [first, second] = [held[0].0.token, held[1].0.token];
    let image = |digest: &str| {
        Some(Image {
            name: "tiny".to_owned(),
            digest: digest.to_owned(),
            source: None,
        })
    };
    let mut pin = |token, found| sim.input(|queue| queue.pin_image(&worker, token, found));
    assert_eq!(pin(first, None).unwrap(), None);
    assert!(pin(first, image("--privileged")).is_err());
    assert_eq!(pin(first, image("sha256:1")).unwrap(), image("sha256:1"));
    assert_eq!(pin(second, image("sha256:2")).unwrap(), image("sha256:1"));
    assert_eq!(pin(second, None).unwrap(), image("sha256:1"));
}
