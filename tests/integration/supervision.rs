//! Crashes, hangs and failed starts, outside systemd.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::*;

fn restarts(status: &Value) -> [u64; 4] {
    COMPONENTS.map(|component| status["components"][component]["restarts"].as_u64().unwrap())
}

fn is_running(pid: Pid) -> bool {
    procfs::process::Process::new(pid.as_raw()).is_ok_and(|process| process.is_alive())
}

#[test]
fn whichever_child_is_killed_it_alone_is_restarted() {
    let mut cluster = Cluster::started();
    let mut expected = [0; 4];
    for (index, component) in COMPONENTS.into_iter().enumerate() {
        cluster.signal(component, Signal::SIGKILL);
        expected[index] = 1;
        let status = cluster
            .await_status("it is back", |status| restarts(status)[index] == 1 && status["state"] == "ready");
        assert_eq!(restarts(&status), expected);
        assert_eq!(status["components"][component]["last-exit"], "was killed by SIGKILL");
        cluster.kubectl(&format!("create configmap after-{component}")).ok();
    }
}

#[test]
fn a_hanging_etcd_is_restarted_and_its_dependents_are_not() {
    let mut cluster = Cluster::new();
    cluster.configure("supervisor.hang-timeout = \"8s\"");
    cluster.start();
    cluster.signal("etcd", Signal::SIGSTOP);
    let status =
        cluster.await_status("the hang shows", |status| status["components"]["etcd"]["state"] == "unready");
    assert_eq!(status["summary"], "degraded: waiting for etcd (no answer in 3 s)");
    assert_eq!(status["components"]["apiserver"]["reason"], "waiting for etcd");

    let status = cluster.await_status("it is back", |status| status["state"] == "ready");
    assert_eq!(restarts(&status), [1, 0, 0, 0]);
    assert_has(&cluster.log(), &["etcd has not responded for"]);
    cluster.kubectl("create configmap after").ok();
}

#[test]
fn a_killed_daemon_takes_its_children_along_and_loses_nothing() {
    let mut cluster = Cluster::started();
    cluster.kubectl("create configmap before").ok();
    let pids = COMPONENTS.map(|component| cluster.pid(component));
    cluster.end(Signal::SIGKILL);
    wait_until("the children are gone", || !pids.into_iter().any(is_running));
    assert_eq!(cluster.status()["state"], "stopped");
    cluster.start();
    cluster.kubectl("get configmap before").ok();
}

#[test]
fn a_second_daemon_is_refused_and_a_check_is_harmless() {
    let cluster = Cluster::started();
    let holder = format!("is in use by another localkube (pid {})", cluster.status()["pid"]);
    assert_has(&cluster.localkube(&["run"]).fails(1), &[&holder]);
    cluster.localkube(&["check"]).ok();
    cluster.configure("scheduler.args.bind-address = \"192.0.2.99\"");
    assert_has(&cluster.localkube(&["check"]).fails(78), &["192.0.2.99 is not an address of this host"]);
    assert_has(&cluster.localkube(&["status"]).ok(), &["ready: the API is at", "controller-manager  ready"]);
    assert_eq!(restarts(&cluster.status()), [0; 4]);
}

#[test]
fn a_late_child_that_refuses_fails_the_start_and_status_remembers_why() {
    let mut cluster = Cluster::new();
    cluster.configure("controller-manager.args.controllers = [\"*\", \"nosuch\"]");
    let log = cluster.localkube(&["run", "--quiet"]).fails(78);
    assert_in_order(
        &log,
        &[
            "stopped etcd",
            "kube-controller-manager 1.34.3 refused",
            "10-test.toml:1:39",
            "not in the list of known",
        ],
    );
    assert!(!log.contains("the cluster is ready"));
    let status = cluster.status();
    assert_eq!(status["state"], "failed");
    assert_has(status["error"].as_str().unwrap(), &["10-test.toml:1:39"]);

    cluster.configure("apiserver.prot = 1");
    cluster.localkube(&["run"]).fails(78);
    assert_has(cluster.status()["error"].as_str().unwrap(), &["did you mean `port`?"]);

    cluster.configure("");
    cluster.start();
    cluster.end(Signal::SIGTERM);
    assert_eq!(cluster.status()["state"], "stopped");
}

#[test]
fn the_last_lines_of_a_burst_are_in_the_report() {
    let cluster = Cluster::new();
    cluster.wrap_etcd("seq 200000; printf 'the last words' >&2; exit 3");
    let log = cluster.localkube(&["run"]).fails(1);
    assert_in_order(
        &log,
        &[
            "exited with status 3",
            "before it was ready: the last words",
            "last log lines",
            "199999",
            "200000",
        ],
    );
    assert!(!log.contains("kube-apiserver exited") && !log.contains("kube-controller-manager"), "{log}");
}

#[test]
fn a_start_that_times_out_says_what_it_waited_for() {
    let cluster = Cluster::new();
    cluster.configure("supervisor.start-timeout = \"5s\"");
    cluster.wrap_etcd("trap '' TERM; sleep 1000 & echo $! >../helper; echo pondering; wait");
    assert_has(
        &cluster.localkube(&["run"]).fails(1),
        &["etcd made no progress for 5.0 s: not listening", "pondering"],
    );
    let helper = Pid::from_raw(fs::read_to_string(cluster.path("helper")).unwrap().trim().parse().unwrap());
    wait_until("what the child left behind is gone", || !is_running(helper));
}

#[test]
fn systemd_is_notified_of_each_step_by_the_daemon_alone() {
    let mut cluster = Cluster::new();
    cluster.configure("etcd.env.GOGC = 50");
    let path = cluster.path("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let read_until = |last: &str| {
        let (mut told, mut buffer) = (String::new(), [0; 4096]);
        while !told.contains(last) {
            let length = socket.recv(&mut buffer).unwrap();
            told += std::str::from_utf8(&buffer[..length]).unwrap();
        }
        told
    };
    cluster.spawn(&[("NOTIFY_SOCKET", path.to_str().unwrap()), ("ETCD_NAME", "inherited")]);

    let told = read_until("READY=1");
    cluster.kubectl("get serviceaccount default").ok();
    let story = [
        "STATUS=starting: waiting for etcd",
        "EXTEND_TIMEOUT_USEC=",
        "waiting for kube-apiserver (health check",
        "STATUS=ready",
    ];
    assert_in_order(&told, &story);
    let environment = fs::read_to_string(format!("/proc/{}/environ", cluster.pid("etcd"))).unwrap();
    let names: Vec<_> =
        environment.split_terminator('\0').map(|pair| pair.split_once('=').unwrap().0).collect();
    assert_eq!(names, ["GOGC", "PATH"]);

    cluster.end(Signal::SIGTERM);
    assert_has(&read_until("STATUS=stopped"), &["STOPPING=1", "STATUS=stopping: waiting for kube-apiserver"]);
}

#[test]
fn without_the_default_service_account_the_cluster_is_not_ready() {
    let mut cluster = Cluster::new();
    cluster.configure("controller-manager.args.controllers = [\"*\", \"-serviceaccount\"]");
    cluster.spawn(&[]);
    let expected =
        "starting: waiting for kube-controller-manager (the default service account does not exist)";
    cluster.await_status("only the account is missing", |status| status["summary"] == expected);
    cluster.kubectl("create serviceaccount default").ok();
    cluster.await_status("it is ready", |status| status["state"] == "ready");
}
