//! Tokens that expire, and changing all jobs of one person.

use crate::support::*;

#[test]
fn an_owners_jobs_are_held_resumed_and_cancelled_together() {
    let cluster = Cluster::new();
    let ada = cluster.new_token("ada", "member");
    let bob = cluster.new_token("bob", "member");
    cluster.write("plan.yaml", "units: [{id: a, run: 'true'}]");
    for token in [&ada, &bob, &ada] {
        cluster.run_as(token, "submit plan.yaml").exits(0);
    }
    let changed = |line: &str| column(&cluster.json(line)["jobs"], "/job");
    let states = || column(&cluster.json("status")["jobs"], "/state");
    cluster.run_as(&bob, "cancel --owner ada").exits(6);
    cluster
        .run("cancel --owner adda")
        .exits(2)
        .says("no job belongs");
    cluster.run("cancel j2 --owner ada").exits(2);
    cluster.run("cancel").exits(2);
    assert_eq!(changed("hold --owner ada"), ["j3", "j1"]);
    assert_eq!(states(), ["blocked", "running", "blocked"]);
    cluster
        .run_as(&ada, "resume --owner ada")
        .exits(0)
        .says("j1 goes on");
    assert_eq!(states(), ["running"; 3]);

    cluster.ok("hold j1");
    cluster
        .ok("token revoke ada")
        .says("secrets of ada are erased")
        .says("not stopped: j1")
        .says("j3")
        .says("muster cancel --owner ada");
    assert_eq!(changed("cancel --owner ada"), ["j3", "j1"]);
    assert_eq!(states(), ["cancelled", "running", "cancelled"]);
    cluster.ok("cancel --owner ada").says("no unfinished job");
}

#[test]
fn a_token_expires_also_across_a_restart_and_its_name_can_be_used_again() {
    let mut cluster = Cluster::new();
    cluster
        .run("token create old --expires 2001-01-01")
        .exits(2)
        .says("later --expires");
    cluster.run("token create old --expires soon").exits(2);
    let lasting = cluster.ok("token create bob --expires 90d").out;
    let brief = cluster.ok("token create ada --expires 4s").out;
    cluster.restart_coordinator();
    wait_until("it expires", || cluster.run_as(&brief, "status").code == 6);
    cluster
        .run_as(&brief, "status")
        .says("the token `ada` expired at")
        .says("ask an admin");
    cluster.run_as(&lasting, "status").exits(0);
    cluster.ok("token list").says("(expired)");
    let renewed = cluster.new_token("ada", "member");
    cluster.run_as(&renewed, "status").exits(0);
    cluster.run_as(&brief, "status").exits(6);
}
