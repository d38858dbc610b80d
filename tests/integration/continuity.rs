//! The API answers every request while the apiserver or the daemon is replaced.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use crate::support::*;

const SOURCE: &str = "127.0.0.9";

struct Client(Child, std::io::Lines<BufReader<ChildStdout>>);

impl Client {
    fn start(cluster: &Cluster, scheme: &str, port: u16, connections: &str) -> Self {
        let mut command = Command::new(source("tests/node/steady-client"));
        command.arg(format!("{scheme}://{}:{port}", cluster.address)).arg(cluster.path("state"));
        let mut child = command
            .args(["10", connections, SOURCE])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "started");
        Self(child, lines)
    }

    #[track_caller]
    fn assert_no_failure(mut self) {
        assert!(self.0.wait().unwrap().success());
        let report: Value = serde_json::from_str(&self.1.next().unwrap().unwrap()).unwrap();
        assert_eq!(report["failures"], json!([]));
        assert!(report["sent"].as_u64() > Some(10), "{report}");
    }
}

#[test]
fn a_new_apiserver_takes_over_only_when_it_is_ready() {
    let mut cluster = Cluster::new();
    let (policy, audit) = (cluster.path("policy.yaml"), cluster.path("audit.log"));
    let rules = json!([{ "level": "Metadata", "resources": [{ "resources": ["configmaps"] }] }]);
    fs::write(
        &policy,
        json!({ "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules }).to_string(),
    )
    .unwrap();
    let settings = |log: &std::path::Path, more: &str| {
        format!("[apiserver.args]\naudit-policy-file = {policy:?}\naudit-log-path = {log:?}\n{more}")
    };
    cluster.configure(&settings(&audit, ""));
    cluster.start();
    let (first, client) = (cluster.pids(), Client::start(&cluster, "https", Cluster::PORT, "new"));

    cluster.configure(&settings("/sys/audit.log".as_ref(), ""));
    assert_has(&cluster.localkube(&["reload"]).fails(78), &["/sys/audit.log", "has served all the time"]);
    assert_eq!(cluster.pids(), first);

    cluster.configure(&settings(&audit, "event-ttl = '2h'"));
    let reloaded = cluster.localkube(&["reload"]);
    assert_eq!(
        (reloaded.stderr.clone(), reloaded.ok()),
        (String::new(), "reloaded, and restarted apiserver".to_owned())
    );
    assert_has(
        &fs::read_to_string(format!("/proc/{}/cmdline", cluster.pid("apiserver"))).unwrap(),
        &["--event-ttl=2h"],
    );
    assert!(kill(first[1], None).is_err(), "the old apiserver is still there");

    // As when they expire together.
    for name in ["etcd", "etcd-peer", "apiserver-etcd-client", "front-proxy-client"] {
        fs::write(cluster.path(&format!("state/generated/{name}.crt")), "").unwrap();
    }
    cluster.await_status("the certificates are renewed", |status| {
        status["components"]["apiserver"]["restarts"] == 2
    });
    assert_eq!(cluster.localkube(&["reload"]).ok(), "reloaded, with no restart");
    client.assert_no_failure();
    let last = cluster.pids();
    assert_eq!([last[0], last[2], last[3]], [first[0], first[2], first[3]]);
    let text = fs::read_to_string(&audit).unwrap();
    let events = text.lines().filter(|line| line.contains("steady-client"));
    let addresses = events.map(|line| serde_json::from_str::<Value>(line).unwrap()["sourceIPs"].to_string());
    assert_eq!(BTreeSet::from_iter(addresses), [json!([SOURCE]).to_string()].into());

    cluster.configure(&settings(&audit, "permit-port-sharing = false"));
    assert_has(&cluster.localkube(&["plan"]).ok(), &["the API would pause, because"]);
    assert_has(&cluster.localkube(&["reload"]).stderr, &["the API pauses", "`permit-port-sharing`"]);
    assert_eq!(cluster.status()["state"], "ready");
}

#[test]
fn a_new_daemon_takes_over_the_components_or_leaves_them_to_the_old() {
    let mut cluster = Cluster::new();
    let (program, staged) = (cluster.path("localkube"), cluster.path("staged"));
    let install = |contents: &[u8]| {
        // Another test's fork may hold a file that this process writes, which could then not be run.
        fs::write(&staged, contents).unwrap();
        Outcome::of(Command::new("install").arg(&staged).arg(&program)).ok();
    };
    let real = fs::read(stripped_localkube()).unwrap();
    install(&real);
    cluster.daemon_program.clone_from(&program);
    let plain = cluster.plain_settings();
    cluster.configure(&format!("scheduler.args.v = 2\n{plain}"));
    cluster.start();
    let (before, daemon) = (cluster.pids(), cluster.status()["pid"].clone());
    let is_current = || fs::read_link(format!("/proc/{daemon}/exe")).unwrap() == program;
    let client = Client::start(&cluster, "https", Cluster::PORT, "kept");

    install(b"#!/bin/sh\necho 'error: not this state' >&2; exit 78");
    assert_has(&cluster.localkube(&["status"]).stdout, &["localkube has been replaced"]);
    assert_has(&cluster.localkube(&["reload"]).fails(1), &["the old daemon keeps running", "not this state"]);
    install(&real);
    fs::write(cluster.path("state/format"), "99").unwrap();
    assert_has(&cluster.localkube(&["reload"]).fails(1), &["the old daemon keeps running", "99"]);
    fs::write(cluster.path("state/format"), "1").unwrap();
    assert!(!is_current());

    // A request to the daemon's own listener waits for the new daemon.
    let reload = cluster.command(&["reload"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the handover begins", || cluster.log().contains("handing over"));
    assert_eq!(cluster.plain("/version", &[], None).0, 200);
    let reloaded = reload.wait_with_output().unwrap();
    assert_eq!(String::from_utf8_lossy(&reloaded.stdout), "reloaded, with no restart\n");
    assert_has(&String::from_utf8_lossy(&reloaded.stderr), &["has taken over"]);
    assert_eq!((is_current(), cluster.pids()), (true, before));
    assert!(!cluster.localkube(&["status"]).stdout.contains("replaced"));
    assert_has(&cluster.localkube(&["run"]).fails(1), &[&daemon.to_string()]);

    // The second handover has one component that the daemon has spawned, and three that it has adopted.
    cluster.signal("controller-manager", Signal::SIGKILL);
    cluster.await_status("it is restarted", |status| {
        status["components"]["controller-manager"]["restarts"] == 1 && status["state"] == "ready"
    });
    let before = cluster.pids();
    install(&real);
    cluster.configure("apiserver.prot = 1");
    assert_has(&cluster.localkube(&["reload"]).fails(78), &["did you mean `port`?", "has taken over"]);
    assert_eq!((is_current(), cluster.pids()), (true, before));
    assert_eq!(cluster.status()["components"]["controller-manager"]["restarts"], 1);
    assert_eq!(cluster.plain("/version", &[], None).0, 200);
    cluster.kubectl("run logged --image none").ok();
    wait_until("the scheduler's line is logged", || cluster.log().contains("default/logged"));
    client.assert_no_failure();

    cluster.end(Signal::SIGKILL);
    wait_until("the components are gone", || {
        before.iter().all(|pid| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty())
    });
}
