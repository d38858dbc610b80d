//! Commands that need no running cluster.

use std::net::TcpListener;
use std::process::Command;

use crate::support::*;

#[test]
fn every_command_that_reads_the_configuration_refuses_a_typo() {
    let cluster = Cluster::new();
    cluster.configure("[apiserver]\nprot = 1\nport = true\n");
    for command in [&["check"][..], &["doctor"], &["plan"], &["config", "show"], &["run"], &[]] {
        let outcome = cluster.localkube(command);
        assert_eq!(outcome.stdout, "");
        assert_has(
            &outcome.fails(78),
            &["10-test.toml:2:1", "did you mean `port`?", "10-test.toml:3", "expected a port"],
        );
    }
    let report = cluster.localkube(&["check", "--json"]).json();
    assert_eq!((&report["ok"], report["problems"].as_array().unwrap().len()), (&false.into(), 2));
    assert!(!cluster.path("state").exists());
}

#[test]
fn the_help_of_test_lists_only_its_options_and_the_others_are_still_accepted() {
    let help = Outcome::of(Command::new(LOCALKUBE).args(["test", "--help"])).ok();
    let options = help.lines().filter_map(|line| {
        line.trim_start().trim_start_matches("-h, ").strip_prefix("--")?.split(' ').next()
    });
    let mut options = Vec::from_iter(options);
    options.sort();
    assert_eq!(
        options.join(" "),
        "apply bin-dir config controllers extra-config fake-nodes feature-gates help image insecure keep \
         kubernetes-version nodes scheduler share-port"
    );
    let hidden = [
        "test",
        "--quiet",
        "--role=all",
        "--state-dir=x",
        "--dns-domain=a.test",
        "--bin-dir=/none",
        "--",
        "true",
    ];
    assert_has(
        &Outcome::of(Command::new(LOCALKUBE).args(hidden)).fails(78),
        &["--role", "--state-dir", "/none"],
    );
}

#[test]
fn wrong_usage_exits_2() {
    for args in [&[][..], &["start"], &["check", "--nope"]] {
        assert_has(&Outcome::of(Command::new(LOCALKUBE).args(args)).fails(2), &["Usage:"]);
    }
    assert_has(&Outcome::of(Command::new(LOCALKUBE).arg("start")).fails(2), &["systemctl start localkube"]);
}

#[test]
fn check_plan_and_show_report_and_change_nothing() {
    let cluster = Cluster::new();
    cluster.configure(
        "[apiserver]\nargs.secure-port = 16443\nenv.TOKEN = \"hunter2\"\nlimits.memory = \"2GiB\"\n",
    );
    assert_has(&cluster.localkube(&["check"]).ok(), &["ok: etcd 3.5", "kube-scheduler 1.34.3"]);

    let plan = cluster.localkube(&["plan", "--json"]).json();
    let apiserver = &plan["components"]["apiserver"];
    assert_eq!(apiserver["probe"], format!("https://{}:16443/readyz", cluster.address));
    assert_eq!(apiserver["argv"][0], cluster.kubernetes.join("kube-apiserver").to_str().unwrap());
    assert_eq!(apiserver["limits"]["memory-bytes"], 2_u64 << 30);
    assert_eq!(
        (&plan["network"]["api-ip"], &plan["network"]["dns-ip"]),
        (&"10.96.0.1".into(), &"10.96.0.10".into())
    );
    assert!(plan["sans"].as_array().unwrap().contains(&cluster.address.to_string().into()));
    let text = cluster.localkube(&["plan"]).ok();
    assert_has(&text, &["--secure-port=16443", "TOKEN"]);
    assert!(!format!("{plan}{text}").contains("hunter2"));

    let shown = cluster.localkube(&["config", "show", "--role", "all"]).ok();
    assert_in_order(
        &shown,
        &["role = \"all\"", "# --role", "[apiserver.args]", "secure-port = 16443", "10-test.toml:2"],
    );
    assert_eq!(cluster.localkube(&["config", "show", "--json"]).json()["etcd.port"]["origin"], "default");
    assert!(!cluster.path("state").exists());
}

#[test]
fn each_missing_binary_is_named_with_the_way_to_get_it() {
    let cluster = Cluster::new();
    cluster.configure("bin-dirs = []");
    // The installer's folder would answer on a machine where localkube is installed.
    let hide = r#"d=/usr/local/lib/localkube; [ ! -d $d ] || mount -t tmpfs none $d; PATH= exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-ec", hide, "-", LOCALKUBE, "check", "--config"]);
    let report = Outcome::of(command.arg(cluster.path("localkube.toml"))).fails(78);
    assert_has(
        &report,
        &["etcd was not found", "etcd-server", "kube-scheduler was not found", "packaging/install.sh"],
    );
}

#[test]
fn the_binary_says_which_flags_it_has() {
    let cluster = Cluster::of("1.24.3", "3.4");
    // Deprecated, and so left out of --help, but still accepted.
    cluster.configure("apiserver.args.master-service-namespace = \"default\"");
    cluster.localkube(&["check"]).ok();

    cluster.configure("apiserver.args.audit-log-maxag = 5\netcd.args.snapshot-cont = 5\n");
    let expected = [
        "kube-apiserver 1.24.3 has no flag --audit-log-maxag",
        "`audit-log-maxage`?",
        "10-test.toml:2",
        "`snapshot-count`?",
    ];
    assert_has(&cluster.localkube(&["check"]).fails(78), &expected);
}

#[test]
fn a_port_that_is_taken_is_refused_with_its_holder() {
    let cluster = Cluster::new();
    let _holder = TcpListener::bind((cluster.address, Cluster::PORT)).unwrap();
    let report = cluster.localkube(&["run"]).fails(78);
    assert_has(
        &report,
        &["port 18443 is taken by", &format!("(pid {})", std::process::id()), "localkube.toml:4"],
    );
    assert!(!report.contains("started etcd"));
}

#[test]
fn clients_say_when_there_is_no_cluster() {
    let cluster = Cluster::new();
    let status = cluster.localkube(&["status", "--json"]);
    assert_eq!(status.code, Some(1));
    assert_eq!(status.json()["state"], "stopped");
    assert_has(&cluster.localkube(&["doctor"]).fails(1), &["no daemon is running", "systemctl start"]);
    assert_has(&cluster.localkube(&["kubeconfig"]).fails(1), &["no cluster has been started"]);
    assert_has(&cluster.kubectl("get ns").fails(1), &["no cluster has been started"]);
}

#[test]
fn the_timing_follows_the_chain_that_the_start_waited_for() {
    let cluster = Cluster::started();
    let timing = cluster.status()["timing"].clone();
    let stages = timing["stages"].as_array().unwrap();
    let chain: Vec<_> = stages.iter().filter(|stage| stage["critical"] == true).collect();
    let names: Vec<_> = chain.iter().map(|stage| stage["name"].as_str().unwrap()).collect();
    assert!(
        matches!(
            names[..],
            ["the plan", .., "keys and files", "apiserver", "controller-manager" | "scheduler"]
        ),
        "{names:?}"
    );
    assert!(
        chain.windows(2).all(|pair| pair[0]["ended"].as_f64() <= pair[1]["began"].as_f64()),
        "{timing:#}"
    );
    assert!(stages.iter().all(|stage| stage["ended"].as_f64() <= timing["seconds"].as_f64()));
    let text = cluster.localkube(&["status", "--timing"]).ok();
    assert_in_order(&text, &["the last start took", "etcd", "apiserver", "bootstrap-roles", "scheduler"]);
    // This wait can be too short for the text.
    let apiserver = chain.iter().find(|stage| stage["name"] == "apiserver").unwrap();
    assert_eq!(apiserver["waits"][0]["reason"], "waiting for etcd");
}
