//! Several servers without nodes, which start faster.

use std::process::Stdio;

use serde_json::json;

use super::*;

const SETTINGS: &str = "role = 'control-plane'\napiserver.accept-workers = true\nbackup.enabled = false\n";

#[test]
fn servers_share_an_external_etcd() {
    let lan = Lan::new();
    let [a, b] = lan.hosts(["a", "b"]);
    let url = "http://192.0.2.11:3379";
    b.sh(&format!(
        "systemd-run -q etcd --data-dir /var/etcd --listen-client-urls {url} --advertise-client-urls {url}"
    ))
    .ok();
    b.await_output(&format!("curl -s {url}/health"), "true");
    let settings = format!("{SETTINGS}etcd.endpoints = '{url}'");
    a.configure(&settings);
    let command = a
        .sh("systemctl start localkube; kubectl create secret generic shared >&2; localkube token --for server")
        .ok();
    b.configure(SETTINGS);
    assert_has(&b.sh(&command).fails(78), &["the server a uses an external etcd"]);
    b.configure(&settings);
    b.sh(&command).ok();
    b.await_servers("a ready b ready 1");
    a.tool("cut", &[]).ok();
    b.await_output("localkube status --json | jq .servers.leader", "\"b\"");
    b.sh("kubectl get secret shared; localkube remove a").ok();
    b.await_output("localkube status --json | jq .servers", "null");
}

#[test]
#[ignore = "slow: it restarts three servers several times"]
fn servers_upgrade_and_renew_in_turn_and_come_back_from_a_backup() {
    let lan = Lan::new();
    let servers = [("a", 10), ("b", 11), ("c", 12)]
        .map(|(name, number)| lan.host(name, number, Suite::Trixie, "1.33.4"));
    servers.iter().for_each(|server| server.configure(SETTINGS));
    let [a, b, c] = &servers;
    let old = r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "old", "annotations": {"localkube/worker": ""}},
        "status": {"nodeInfo": {"kubeletVersion": "v1.30.3"}}}"#;
    a.sh(&format!("systemctl start localkube; echo '{old}' | kubectl create -f -")).ok();
    [b, c].iter().for_each(|server| drop(server.join(a, "--for server").ok()));
    for server in &servers {
        server
            .tool("lend", &[cached(&format!("kubernetes/{NEWEST}")).to_str().unwrap(), "/var/src/new"])
            .ok();
        server.sh("ln -sf /var/src/new/kube* /usr/local/lib/localkube/bin").ok();
    }
    assert_has(&b.sh("localkube reload").fails(78), &["the kubelet 1.30.3 on old is too old"]);
    a.sh("kubectl delete node old").ok();

    for change in ["localkube reload", "echo damaged >/var/lib/localkube/generated/front-proxy-client.crt"] {
        let count = |server: &Host| {
            let journal = server.journal("-t localkube");
            journal.matches("kube-apiserver is ready after").count()
                + journal.matches("stopped the old").count()
        };
        let before = servers.each_ref().map(count);
        std::thread::scope(|scope| {
            servers.iter().for_each(|server| drop(scope.spawn(|| server.sh(change).ok())))
        });
        wait_until("each has restarted", || {
            servers.iter().zip(before).all(|(server, before)| count(server) > before)
        });
        a.await_servers("a ready b ready c ready 1");
    }
    a.await_output(
        "localkube status --json | jq -c '[.servers.members[].kubernetes] | unique'",
        r#"["1.34.3"]"#,
    );
    let mut outages = Vec::new();
    for server in &servers {
        let times = "journalctl -q -t localkube -o short-unix -g '^(restarting (etcd|kube-apiserver)|(etcd|kube-apiserver) is ready after|starting a new|stopped the old)'";
        for line in server.sh(times).ok().lines().skip_while(|line| !line.contains("starting")) {
            let time: f64 = line.split(' ').next().unwrap().parse().unwrap();
            match outages.last_mut() {
                Some((_, end)) if !line.contains("starting") => *end = time,
                _ => outages.push((time, f64::MAX)),
            }
        }
    }
    outages.sort_by(|one, other| one.0.total_cmp(&other.0));
    assert!(outages.len() >= 6 && outages.windows(2).all(|pair| pair[0].1 < pair[1].0), "{outages:?}");

    b.sh("kubectl create configmap before; localkube backup /var/b.tar.gz; kubectl create configmap after")
        .ok();
    assert_has(
        &b.sh("localkube restore /var/b.tar.gz").fails(1),
        &["is running", "stop localkube on all the others"],
    );
    [a, c].iter().for_each(|server| drop(server.sh("systemctl stop localkube").ok()));
    b.sh("localkube restore /var/b.tar.gz; kubectl get configmap before; ! kubectl get configmap after").ok();
    b.await_output("journalctl -t localkube", "removed the server c");
    assert_has(&a.refusal(), &["the server a has been removed"]);
    a.join(b, "--for server").ok();
    a.sh("kubectl get configmap before").ok();
}

#[test]
#[ignore = "slow: it needs two more nodes"]
fn a_worker_joins_through_a_forwarded_port() {
    let lan = Lan::new();
    let [server, worker] = lan.hosts(["server", "worker"]);
    let forward = "add chain ip router forwarded { type nat hook prerouting priority dstnat; }
        add rule ip router forwarded iifname lan meta l4proto { tcp, udp } th dport 443 dnat to 10.0.2.15:8443
        insert rule ip router incoming ct status dnat accept";
    server.sh(&format!("/var/src/node/behind-nat; nsenter --net=/run/netns/router nft '{forward}'; systemctl start localkube")).ok();
    // Its own NAT hides it from the server.
    worker.sh("sed -i s/10.0.2/10.0.3/g /var/src/node/behind-nat; /var/src/node/behind-nat").ok();
    worker.join(&server, "--address 192.0.2.10:443").ok();
    server.sh("kubectl label node server disk=yes; kubectl apply -f /var/src/node/peers.yaml").ok();
    let pod = server.peer_on("worker");
    server.await_output(&format!("kubectl exec {pod} -- wget -qO- -T 3 http://keeper/note"), "started");
    server
        .await_output(&format!("kubectl exec {pod} -- nc -w 3 10.96.0.1 443 && echo connected"), "connected");
    [&server, &worker].iter().for_each(|host| host.await_no_problem());
}

#[test]
#[ignore = "slow: it needs three more hosts"]
fn the_second_server_survives_a_cut_at_its_promotion_and_its_replacement_waits_for_the_first() {
    let lan = Lan::new();
    let [a, b, new] = lan.hosts(["a", "b", "new"]);
    [&a, &b, &new].iter().for_each(|host| host.configure(SETTINGS));
    a.sh("systemctl start localkube").ok();
    b.join(&a, "--for server").ok();
    // etcd has given it a vote, and it has not stored that yet. Without it, a has no quorum.
    let forget = r#"jq '.server.stage = "joining"' cluster.json >edited; mv edited cluster.json"#;
    b.sh(&format!("systemctl stop localkube; cd /var/lib/localkube; {forget}")).ok();
    b.tool("cut", &[]).ok();
    a.await_servers("a unready b unreachable null");
    b.tool("up", &[]).ok();
    [&a, &b].iter().for_each(|server| server.await_servers("a ready b ready 0"));

    b.sh("kubectl create configmap before; localkube backup /var/b.tar.gz").ok();
    let archive = tempfile::NamedTempFile::new().unwrap();
    assert!(
        b.command("run", &["cat", "/var/b.tar.gz"])
            .stdout(archive.reopen().unwrap())
            .status()
            .unwrap()
            .success()
    );
    drop(b);
    new.put(archive.path(), "/var/b.tar.gz");
    assert_has(&new.sh("localkube restore /var/b.tar.gz").fails(1), &["the server a is running"]);
    a.sh("systemctl stop localkube").ok();
    new.sh("localkube restore /var/b.tar.gz; systemctl start localkube; kubectl get configmap before").ok();
    new.await_no_problem();
}

/// `tests/formats/2` was written by Kubernetes 1.34 on etcd 3.5, and must never be written again.
#[test]
fn the_state_folders_of_two_servers_of_format_2_still_open() {
    let lan = Lan::new();
    let servers = [("a", 10), ("b", 11)].map(|(name, number)| {
        let server = lan.host(name, number, Suite::Trixie, "1.34.3");
        server.configure(SETTINGS);
        server.put(&source(&format!("tests/formats/2/server-{name}.tar.gz")), "/var/state.tar.gz");
        server.sh("tar -C /var/lib -xf /var/state.tar.gz; systemctl start --no-block localkube").ok();
        server
    });
    for server in &servers {
        server.await_servers("a ready b ready 0");
        assert_eq!(server.sh("kubectl get secret vault -o jsonpath={..password}").ok(), "aHVudGVyMg==");
    }
}

#[test]
#[ignore = "slow: each report comes only after its cause has lasted"]
fn what_goes_wrong_among_servers_is_reported() {
    let lan = Lan::new();
    let [a, b, _device] = lan.hosts(["a", "b", "device"]);
    let settings = "backup.enabled = false\nbackup.repository = '/var/repository'\nbackup.password-file = '/var/password'\n";
    for server in [&a, &b] {
        server.sh("umask 077; echo hunter2 >/var/password").ok();
        server.configure(&format!("{settings}apiserver.virtual-ip = '192.0.2.12'"));
    }
    a.sh("systemctl start localkube").ok();
    b.join(&a, "--for server").ok();
    a.await_servers("a ready b ready 0");
    a.await_output("localkube status", "has 192.0.2.12, and is not a server");

    b.claim_on("b", ["kept".to_owned()].into_iter());
    let folder = format!(
        "/var/lib/localkube/volumes/{}",
        b.sh("kubectl get pvc kept -o jsonpath={.spec.volumeName}").ok()
    );
    [&a, &b].iter().for_each(|server| server.reload_with(&format!("{settings}storage.enabled = false")));
    b.sh("kubectl delete pvc kept").ok();
    b.await_output("kubectl get pv", "Released");

    a.sh("localkube backup").ok();
    let mut packing =
        a.command("run", &["tar", "c", "-C", "/var", "repository"]).stdout(Stdio::piped()).spawn().unwrap();
    assert!(
        b.command("run", &["tar", "x", "-C", "/var"])
            .stdin(packing.stdout.take().unwrap())
            .status()
            .unwrap()
            .success()
    );
    assert!(packing.wait().unwrap().success());
    assert_has(&b.sh("localkube backup").stderr, &["holds the backups of another server, a"]);
    b.sh(&format!("test -d {folder}")).ok();

    let rule = json!({ "apiGroups": ["coordination.k8s.io"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["leases"] });
    let policy = json!({ "validations": [{ "expression": "object.metadata.name != 'localkube'" }], "matchConstraints": { "resourceRules": [rule] } });
    let binding = json!({ "policyName": "deny", "validationActions": ["Deny"] });
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        a.apply(&json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": "deny" }, "spec": spec }));
    }
    wait_until("a server says why it cannot lead", || {
        [&a, &b].iter().any(|server| server.sh("localkube status").stdout.contains("cannot write the Lease"))
    });
}
