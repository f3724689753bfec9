//! Tests which worker a person's secret is sealed to, and that no other key can take that worker's place.

use std::sync::Arc;

use muster_engine::queue::{PersonalSecrets, SecretsToSeal};
use muster_proto::Hash;
use muster_proto::ids::SealingKey;
use muster_proto::wire::{Grant, Intent, Sync};

use crate::sim::*;

const OWN: Option<SealingKey> = Some(SealingKey([1; 32]));
const OTHER: Option<SealingKey> = Some(SealingKey([2; 32]));
const PLAN: &str = "units: [{id: a, run: x, secrets: [KEY]}]";

/// Returns a pool whose one worker has no key yet, and in which the admin has set `KEY` with `token`.
fn pool_with_secret(token: Option<Hash>) -> Sim {
    let mut sim = Sim::new([("w", cpus(1))]);
    let names = ["KEY".to_owned()].into();
    let own = ("admin".to_owned(), PersonalSecrets { token, names });
    sim.queue.set_secret_names(Arc::new([own].into()));
    sim
}

/// Returns the next request under the worker's name, with this key. The worker's environment lacks the secret.
fn request(sim: &mut Sim, key: Option<SealingKey>) -> Sync {
    Sync {
        key,
        lacks_secrets: ["KEY".to_owned()].into(),
        ..sim.request("w")
    }
}

/// Returns the grants in the reply, which the worker does not get.
fn grants(sim: &mut Sim, key: Option<SealingKey>) -> Vec<Grant> {
    let request = request(sim, key);
    sim.deliver("w", request).unwrap().grants
}

fn to_seal(sim: &Sim, grant: &Grant) -> Option<SecretsToSeal> {
    sim.queue.secrets_to_seal(&"w".parse().unwrap(), grant)
}

#[test]
fn a_persons_secret_waits_for_a_worker_with_a_key_and_is_sealed_to_that() {
    let mut sim = pool_with_secret(None);
    sim.submit(PLAN);
    assert!(grants(&mut sim, None).is_empty());
    sim.assert_why(J1, "a", "cannot receive admin's secret KEY");
    let granted = grants(&mut sim, OWN);
    let expected = SecretsToSeal {
        names: vec!["KEY".to_owned()],
        key: OWN.unwrap(),
    };
    assert_eq!(to_seal(&sim, &granted[0]), Some(expected));
}

#[test]
fn a_secret_that_another_token_of_that_name_has_set_is_not_given() {
    let mut sim = pool_with_secret(Some(Hash::of(b"a revoked token")));
    sim.submit(PLAN);
    assert!(grants(&mut sim, OWN).is_empty());
    sim.assert_why(J1, "a", "admin has not run `muster secret set KEY`");
}

#[test]
fn a_request_with_a_workers_name_and_another_key_never_gets_that_workers_grant() {
    let mut sim = pool_with_secret(None);
    sim.submit(PLAN);
    let granted = grants(&mut sim, OWN)[0].token;
    let impostor = request(&mut sim, OTHER);
    let refusal = sim.deliver("w", impostor).unwrap_err();
    assert!(refusal.message.contains("another worker is called w"));
    assert_eq!(grants(&mut sim, OWN)[0].token, granted);

    // It can say in the worker's name that the worker has no key. That ends the lease.
    assert!(grants(&mut sim, None).is_empty());
    assert!(
        grants(&mut sim, OTHER)
            .iter()
            .all(|grant| grant.token != granted)
    );
    // Nor does the worker now claim a unit whose secrets are sealed to the other key.
    let own = request(&mut sim, OWN);
    assert!(sim.deliver("w", own).is_err());
}

#[test]
fn a_key_that_takes_the_name_of_a_worker_that_has_left_ends_its_leases() {
    let mut sim = pool_with_secret(None);
    sim.submit(PLAN);
    let claim = request(&mut sim, OWN);
    let granted = sim.exchange("w", claim).grants[0].token;
    let leave = Sync {
        intent: Intent::Leave,
        ..request(&mut sim, OWN)
    };
    sim.deliver("w", leave).unwrap();
    let impostor = Sync {
        holds: Vec::new(),
        ..request(&mut sim, OTHER)
    };
    let reply = sim.deliver("w", impostor).unwrap();
    assert!(reply.grants.iter().all(|grant| grant.token != granted));
    assert_eq!(sim.queue.leased_unit(&"w".parse().unwrap(), granted), None);
}

#[test]
fn a_worker_that_gains_a_key_in_an_upgrade_keeps_its_leases() {
    let mut sim = Sim::new([("w", cpus(1))]);
    sim.submit("units: [{id: a, run: x}]");
    let granted = sim.sync("w").grants[0].token;
    let upgraded = Sync {
        incarnation: 2,
        ..request(&mut sim, OWN)
    };
    assert!(sim.deliver("w", upgraded).unwrap().stop.is_empty());
    assert!(
        sim.queue
            .leased_unit(&"w".parse().unwrap(), granted)
            .is_some()
    );
}
