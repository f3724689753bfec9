//! nats-servers that the coordinator does not run, configured by the files in `deploy/nats`.

use std::fs;
use std::net::TcpStream;
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::joining::{assert_denied, coordinators_part};
use crate::support::*;

/// `ca.pem`, and `cert.pem` for loopback with its `key.pem`.
pub fn make_certificates(folder: &Path) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "the tests' authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert = CertificateParams::new(["localhost".into(), "127.0.0.1".into()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    for (name, pem) in [
        ("ca.pem", authority.pem()),
        ("cert.pem", cert.pem()),
        ("key.pem", key.serialize_pem()),
    ] {
        fs::write(folder.join(name), pem).unwrap();
    }
}

fn start(
    pool: &Sandbox,
    name: &str,
    config: &str,
    port: &Port,
    variables: &[(&str, String)],
) -> Process {
    let folder = pool.path(name);
    fs::create_dir_all(&folder).unwrap();
    ["ca.pem", "cert.pem", "key.pem"]
        .iter()
        .for_each(|file| _ = fs::copy(pool.project.join(file), folder.join(file)).unwrap());
    let mut command = nats_server();
    command
        .args(["-c", config])
        .current_dir(folder)
        .envs(variables.iter().cloned());
    let process = Process::start(&mut command, &pool.path(&format!("{name}.log")));
    wait_until("nats-server listens", || {
        TcpStream::connect(("127.0.0.1", port.0)).is_ok()
    });
    process
}

#[test]
fn three_servers_with_tls_keep_a_worker_to_its_part_and_outlast_the_loss_of_one() {
    let pool = Sandbox::new();
    make_certificates(&pool.project);
    let ports = [(); 3].map(|()| (Port::free(), Port::free()));
    let routes = ports
        .iter()
        .map(|(_, route)| format!("\"nats://127.0.0.1:{}\"", route.0))
        .collect::<Vec<_>>()
        .join(",");
    let mut servers = [0, 1, 2].map(|at| {
        let variables = [
            ("SERVER_NAME", format!("n{at}")),
            ("CLIENT_LISTEN", format!("\"127.0.0.1:{}\"", ports[at].0.0)),
            ("ROUTE_LISTEN", format!("\"127.0.0.1:{}\"", ports[at].1.0)),
            ("ROUTES", format!("[{routes}]")),
            ("COORDINATOR_PASSWORD", "one".to_owned()),
            ("WORKER_PASSWORD", "two".to_owned()),
        ];
        start(
            &pool,
            &format!("n{at}"),
            &format!("{ROOT}/deploy/nats/cluster.conf"),
            &ports[at].0,
            &variables,
        )
    });
    let urls = |user: &str| {
        ports
            .iter()
            .map(|(port, _)| format!("tls://{user}@127.0.0.1:{}", port.0))
            .collect::<Vec<_>>()
            .join(",")
    };
    pool.write("worker.url", urls("worker:two") + "\n");
    let _coordinator = pool.serve(&format!(
        "--listen 127.0.0.1:0 --nats {} --nats-ca ca.pem",
        urls("coordinator:one")
    ));
    pool.run("invite").exits(5).says("muster worker --nats URL");
    let worker = |flags: &str| pool.elsewhere("w1", &format!("worker --name w1 {flags}"));
    Ran::of(&mut worker("--nats @worker.url"))
        .exits(6)
        .says("--nats-ca");
    Ran::of(&mut worker(&format!(
        "--nats {} --nats-ca ca.pem",
        urls("worker:one")
    )))
    .exits(6)
    .says("other credentials");
    let _worker = pool.join("w1", &mut worker("--nats @worker.url --nats-ca ca.pem"));
    let [publish, subscribe] = coordinators_part("default");
    assert_denied(
        &format!("tls://127.0.0.1:{}", ports[0].0.0),
        &pool.project.join("ca.pem"),
        ["worker", "two"],
        &publish,
        &subscribe,
    );

    pool.submit(&format!(
        "units: [{{id: a, matrix: {{n: range(8)}}, run: 'echo >> $MARKS/runs; {GATE}'}}]"
    ));
    pool.await_marks("runs", 4);
    servers[0].kill();
    pool.open_gate();
    pool.wait(0);
    assert_eq!(pool.marks("runs").len(), 8);
    assert!(
        !pool.read("../w1.log").contains("iolation"),
        "{}",
        pool.read("../w1.log")
    );
}

#[test]
fn a_client_certificate_and_an_nkey_are_credentials_too() {
    let pool = Sandbox::new();
    let port = Port::free();
    make_certificates(&pool.project);
    let user = nkeys::KeyPair::new_user();
    pool.write("seed.nk", user.seed().unwrap() + "\n");
    pool.write(
        "nats.conf",
        format!(
            "listen: \"127.0.0.1:{}\"\njetstream {{store_dir: nats}}\nauthorization {{users: [{{nkey: {}}}]}}\n\
             tls {{cert_file: cert.pem, key_file: key.pem, ca_file: ca.pem, verify: true, timeout: 10}}",
            port.0,
            user.public_key()
        ),
    );
    let _server = start(
        &pool,
        "nats",
        pool.project.join("nats.conf").to_str().unwrap(),
        &port,
        &[],
    );
    let flags = format!(
        "--nats tls://localhost:{} --nats-ca ca.pem --nats-cert cert.pem --nats-key key.pem",
        port.0
    );
    pool.run(&format!("coordinator --listen 127.0.0.1:0 {flags}"))
        .exits(6)
        .says("--nats-creds");
    pool.run(&format!(
        "coordinator --listen 127.0.0.1:0 {flags} --nats-creds ca.pem"
    ))
    .exits(2)
    .says("holds no credentials");
    let _coordinator = pool.serve(&format!(
        "--listen 127.0.0.1:0 {flags} --nats-creds seed.nk"
    ));
    let _worker = pool.join(
        "w1",
        &mut pool.elsewhere(
            "w1",
            &format!("worker --name w1 {flags} --nats-creds seed.nk"),
        ),
    );
    pool.finish("units: [{id: a, run: 'true'}]");
}
