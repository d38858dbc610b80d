//! A cluster grows to three servers, loses them in every way, and shrinks again.

use serde_json::json;

use super::*;

const VIRTUAL_IP: &str = "192.0.2.100";

impl Host {
    /// Runs the line that `token` prints on `server`.
    #[track_caller]
    pub fn join(&self, server: &Host, options: &str) -> Outcome {
        self.sh(&server.sh(&format!("localkube token {options}")).ok())
    }

    /// `expected` is each member's name and state, and then how many more may fail.
    #[track_caller]
    pub fn await_servers(&self, expected: &str) {
        let summary =
            r#".servers | "<\([.members[] | .name, .state] | join(" ")) \(.["tolerated-failures"])>""#;
        self.await_output(&format!("localkube status --json | jq '{summary}'"), &format!("<{expected}>"));
    }

    fn leader(&self) -> String {
        let mut leader = None;
        wait_until("a server leads", || {
            leader = self.status()["servers"]["leader"].as_str().map(str::to_owned);
            leader.is_some()
        });
        leader.unwrap()
    }
}

#[test]
fn a_cluster_grows_to_three_servers_survives_their_loss_and_shrinks() {
    let lan = Lan::new();
    let [a, b, c, worker] = lan.hosts(["a", "b", "c", "worker"]);
    a.configure(&format!(
        "apiserver.virtual-ip = '{VIRTUAL_IP}'\nnetwork.dns-domain = 'lan.test'\nbackup.enabled = false"
    ));
    a.sh("systemctl start localkube").ok();
    worker.sh("echo 192.0.2.10 kube.example >>/etc/hosts").ok();
    worker.join(&a, "--address kube.example").ok();
    a.sh("kubectl label node a disk=yes; kubectl apply -f /var/src/node/peers.yaml").ok();
    a.peer_on("worker");

    grow(&a, &b, &c);
    for (server, address) in [(&a, "192.0.2.10"), (&b, "192.0.2.11"), (&c, "192.0.2.12")] {
        assert_has(&server.sh("localkube token 2>&1").ok(), &[&format!("the cluster at {address}:8443")]);
    }
    b.await_output(
        &format!("kubectl exec {} -- wget -qO- -T 3 http://keeper/note", b.peer_on("c")),
        "started",
    );
    c.await_output("kubectl top node a --no-headers", "Mi");
    b.sh("/var/src/node/make-image /var/other.tar localhost/other:1; localkube image import --all-nodes /var/other.tar").ok();
    [&a, &worker]
        .iter()
        .for_each(|host| assert_has(&host.sh("localkube image ls").ok(), &["localhost/other:1"]));
    for command in ["migrate-network", "rotate-signing-key"] {
        assert_has(
            &b.sh(&format!("localkube {command}")).stderr,
            &["while the cluster has other servers (a, c)"],
        );
    }
    a.upgrade_daemon();
    reloads_take_turns(&a, &b, &c);
    the_first_server_dies(&a, &b, &c, &worker);
    shrink(&a, &b, &c, &worker);
}

fn grow(a: &Host, b: &Host, c: &Host) {
    let writes =
        "n=0; until [[ -e /run/enough ]]; do kubectl create configmap w$((n++)) >/dev/null; sleep 0.3; done";
    a.sh(&format!("systemd-run -q -u writer bash -c '{}'", writes.replace('$', "$$"))).ok();
    let command = a.sh("localkube token --for server").ok();
    b.configure("\nnetwork.service-cidr = '10.97.0.0/16'");
    assert_has(
        &b.sh(&command).fails(78),
        &["10-test.toml:2", "`network.service-cidr` differs from the server a"],
    );

    // This passes every check and fails only at the start, when the server is already a learner.
    b.configure("apiserver.args.audit-log-path = '/sys/audit.log'\nbackup.enabled = false");
    assert_has(&b.sh(&command).fails(1), &["the join did not finish", "localkube leave"]);
    a.await_servers("a ready b joining 0");
    // The apiserver remembers a token for a few seconds, so either step may be the one that refuses.
    assert_has(
        &c.sh(&format!("if {command} 2>&1; then exit 1; fi; test ! -e /var/lib/localkube/pki")).ok(),
        &["used"],
    );
    b.configure("backup.enabled = false");
    b.sh("systemctl restart localkube").ok();
    a.await_servers("a ready b ready 0");
    a.await_output("localkube doctor", "with two servers, the loss of either stops the cluster");

    c.configure("backup.enabled = false");
    c.sh(&format!("echo {} | localkube join -", b.sh("localkube token --for server").ok())).ok();
    [a, b, c].iter().for_each(|server| server.await_servers("a ready b ready c ready 1"));
    a.sh("touch /run/enough; while systemctl -q is-active writer; do sleep 0.1; done; kubectl get configmap w3").ok();
    assert_eq!(a.journal("_SYSTEMD_UNIT=writer.service"), "");
}

fn reloads_take_turns(a: &Host, b: &Host, c: &Host) {
    std::thread::scope(|scope| {
        for server in [b, c] {
            server.write("/etc/localkube.toml.d/20.toml", "etcd.env.EDIT = 1");
            scope.spawn(|| server.sh("localkube reload").ok());
        }
    });
    let time = |server: &Host, text: &str| -> f64 {
        let line = format!("journalctl -t localkube -o short-unix -g '{text}' -n 1 | cut -d' ' -f1");
        server.sh(&line).ok().parse().unwrap()
    };
    let [one, other] =
        [b, c].map(|server| (time(server, "restarting etcd"), time(server, "^etcd is ready after")));
    assert!(one.1 < other.0 || other.1 < one.0, "{one:?} overlaps {other:?}");
    a.await_servers("a ready b ready c ready 1");
}

fn the_first_server_dies(a: &Host, b: &Host, c: &Host, worker: &Host) {
    // On a starved machine the lease may have moved by now.
    wait_until("the first server leads", || {
        a.sh(r#"kubectl -n kube-system patch lease localkube -p '{"spec": {"holderIdentity": "a"}}'"#).ok();
        b.leader() == "a"
    });
    b.claim_on("a", ["kept".to_owned()].into_iter());
    let kept = format!(
        "/var/lib/localkube/volumes/{}/note",
        b.sh("kubectl get pvc kept -o jsonpath={.spec.volumeName}").ok()
    );
    a.sh(&format!("echo kept >{kept}")).ok();
    a.tool("cut", &[]).ok();
    b.await_servers("a unreachable b ready c ready 0");
    worker.await_output("journalctl -t localkube", "this node now reaches the API at 192.0.2.1");
    worker.await_output(
        &format!("curl -sm 2 --cacert /var/lib/localkube/pki/ca.crt https://{VIRTUAL_IP}:8443/readyz"),
        "ok",
    );
    wait_until("another server leads", || b.leader() != "a");
    // Needs the scheduler, the controller-manager and the daemon's own controller.
    b.claim_on("c", ["after".to_owned()].into_iter());
    worker.sh("systemctl restart localkube").ok();

    b.write("/etc/localkube.toml.d/20.toml", "etcd.env.EDIT = 2");
    assert_has(&b.sh("localkube reload").fails(1), &["the server a is not ready", "nothing was changed"]);
    for command in ["localkube remove c", "localkube leave --force --yes"] {
        assert_has(&b.sh(command).fails(78), &["the cluster would stop, because a is not ready"]);
    }
    assert_has(&b.sh("localkube recover --yes").fails(1), &["the server c is running", "has a quorum"]);
    b.sh("localkube remove a").ok();
    c.await_servers("b ready c ready 0");

    a.tool("up", &[]).ok();
    a.await_output("localkube status", "the server a has been removed from its cluster");
    a.join(c, "--for server").ok();
    b.await_servers("a ready b ready c ready 1");
    assert_eq!(a.sh(&format!("cat {kept}")).ok(), "kept");
}

fn shrink(a: &Host, b: &Host, c: &Host, worker: &Host) {
    assert_has(&a.sh("localkube leave").fails(1), &["with the volumes", "--yes"]);
    assert_has(&a.sh("localkube uninstall --purge").fails(1), &["count on this one for their quorum"]);
    a.sh("mkdir /var/lib/localkube/disk; mount -t tmpfs none /var/lib/localkube/disk").ok();
    assert_has(&a.sh("localkube leave --yes").fails(1), &["a file system is mounted"]);
    a.sh("umount /var/lib/localkube/disk").ok();
    b.await_servers("a ready b ready c ready 1");
    a.sh("localkube leave --yes; test ! -e /etc/localkube.toml.d/90-join.toml; ! systemctl is-enabled localkube")
        .ok();
    b.await_servers("b ready c ready 0");
    b.sh("kubectl create configmap last").ok();
    c.tool("cut", &[]).ok();
    b.await_servers("b unready c unreachable null");
    b.await_output("localkube status", "localkube recover");
    let no_restorer = "unshare -m sh -c 'for tool in /usr/bin/etcd[cu]tl; do mount --bind /dev/null $tool; done; localkube recover --yes'";
    assert_has(&b.sh(no_restorer).stderr, &["a restore needs etcdutl"]);
    assert_eq!(b.property("ActiveState"), "active");
    b.sh("localkube recover --yes; kubectl get configmap last").ok();
    b.await_output("echo $(kubectl get nodes -o name).", "node/b node/worker.");
    assert_eq!(b.status()["servers"], json!(null));

    c.tool("up", &[]).ok();
    assert_has(&c.sh("localkube reset --yes; localkube leave").ok(), &["will not join again"]);
    c.sh("test ! -e /etc/localkube.toml.d/90-join.toml; ! systemctl is-enabled localkube").ok();

    worker.await_no_problem();
    worker.sh("localkube leave; test ! -e /var/lib/localkube").ok();
    assert_eq!(b.sh("kubectl get nodes -o name").ok(), "node/b");
    // The claims whose data was on the removed servers are rightly reported.
    let others = r#"[.state, (.problems | map(select(test("data is on the node [ac], which") | not)))]"#;
    b.await_output(&format!("localkube status --json | jq -c '{others}'"), r#"["ready",[]]"#);
}
