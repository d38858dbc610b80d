//! `localkube test --nodes`

use std::num::NonZeroU16;
use std::time::Duration;

use super::*;

const AS_USER: &str = "setpriv --reuid ada --regid ada --init-groups --reset-env";
const SCENARIO: &str = "/var/src/node/real-nodes";
/// A test host has copies of the kubelet's sysctls, so the real ones are read from a new /proc.
const SNAPSHOT: &str = "nft list ruleset; ip route show table all; ip -br address; ip netns; cat /proc/1/mountinfo; \
    sysctl net.ipv4.conf net.ipv6.conf; \
    unshare -m sh -c 'mount -t proc proc /mnt; cd /mnt/sys; cat vm/overcommit_memory kernel/panic kernel/panic_on_oops'";
const LEFTOVERS: &str = "pgrep -a 'localkube|etcd|kube|containerd|coredns|traefik|pause|sleep' || true
    shopt -s nullglob; echo /tmp/localkube-test-* /sys/fs/cgroup/{,*/}localkube-test-* /var/cache/localkube/test-nodes/*/tes[t]";

impl Host {
    /// With a neighbour, the image archives box.tar and late.tar, and the user `ada`.
    fn for_test_nodes(suite: Suite) -> Self {
        let host = Self::node(suite, NEWEST);
        host.put(&source("tests/testenv"), "/var/src/testenv");
        host.sh("/var/src/node/lan; useradd -m ada; rm /usr/local/bin/kubectl
            for name in box late; do /var/src/node/make-image /var/$name.tar localhost/$name:1; done")
            .ok();
        host
    }

    fn await_no_leftovers(&self) {
        self.await_output(&format!("echo \"<$({LEFTOVERS})>\""), "<>");
    }
}

#[test]
fn a_user_with_sudo_runs_an_application_on_two_nodes_and_the_host_stays_untouched() {
    let host = Host::for_test_nodes(Suite::Trixie);
    let test = |rest: &str| host.sh(&format!("{AS_USER} localkube test {rest}"));
    host.write("/var/named.toml", "node.name = 'mine'");
    for (options, words) in [
        ("--nodes 1", "need root or sudo"),
        ("--nodes 101", "the limit is 100"),
        ("--nodes 1 --image localhost/box:1", "cannot read the image archive localhost/box:1"),
        ("--nodes 1 --config /var/named.toml", "`node.name` cannot be set"),
        ("--nodes 1 --share-port 8443", "the nodes use it for `apiserver.port`"),
    ] {
        assert_has(&test(&format!("{options} -- true")).fails(78), &[words]);
    }
    let no_ctr = "unshare -m sh -c 'mount --bind /dev/null /usr/bin/ctr; localkube test --nodes 1 -- true'";
    assert_has(&host.sh(no_ctr).fails(78), &["ctr was not found"]);
    host.sh("test ! -e /var/cache/localkube/test-nodes").ok();

    host.write("/etc/sudoers.d/ada", "ada ALL=(ALL) NOPASSWD: ALL");
    host.write("/var/www/page", "the host");
    host.write("/var/snapshot", SNAPSHOT);
    host.sh("for port in 8002 8003; do systemd-run -q busybox httpd -f -p 127.0.0.1:$port -h /var/www; done")
        .ok();
    let bad_flag =
        test("--nodes 1 --image /var/box.tar --extra-config apiserver.event-ttl=soon -- true").fails(78);
    assert_has(&bad_flag, &["node-1 did not start", "event-ttl"]);
    assert_has(&test("--nodes 1 --image /var/www/page -- true").fails(1), &["/var/www/page"]);

    host.await_output("echo \"<$(ip address show tentative)>\"", "<>");
    let before = host.sh(SNAPSHOT).ok();
    let options = "--nodes 2 --image <(cat /var/box.tar) --insecure --share-port 8002 --apply /var/src/testenv/manifests --keep";
    let script = format!(
        "test $USER = $(id -un); {SCENARIO} web across_nodes ingress outside webhook commands
        sudo sh /var/snapshot >~/during; kubectl run stuck --image localhost/absent:1 --image-pull-policy Never
        kubectl wait pod/stuck --for jsonpath={{..waiting.reason}}=ErrImageNeverPull --timeout 120s; exit 3"
    );
    host.write("/var/test", &format!("localkube test {options} -- sh -ec '{script}'"));
    let said = host.sh(&format!("{AS_USER} bash /var/test")).fails(3);
    assert_eq!(host.sh(LEFTOVERS).ok(), "");
    assert_eq!([host.sh("cat ~ada/during").ok(), host.sh(SNAPSHOT).ok()], [before.clone(), before]);
    host.sh("test ! -e /var/marks").ok();

    let kept = said.split("the cluster's logs are in ").nth(1).unwrap().trim();
    let read = |files: &str| host.sh(&format!("{AS_USER} sh -c 'cat {kept}/{files}'")).ok();
    assert_has(&read("node-2/pods/default_peer-*/peer/0.log"), &["serving on node-2"]);
    assert_has(&read("node-2/localkube.log"), &["kubelet"]);
    assert_has(&read("events.txt"), &["Warning ErrImageNeverPull Pod default/stuck"]);
    assert_has(&read("node-1/doctor.txt"), &["stuck", "localhost/absent:1"]);
}

#[test]
fn tests_run_beside_the_service_and_each_other_and_leave_only_images_when_killed() {
    let host = Host::for_test_nodes(Suite::Forky);
    let registry = "{version: 0.1, storage: {filesystem: {rootdirectory: /var/registry}}, http: {addr: '192.0.2.1:5000'}}";
    host.write("/var/registry.yaml", registry);
    host.write("/var/pulls.toml", "registry.'outside.test:5000'.plain-http = true\nmanifests.dir = 'deploy'");
    host.write("/var/deploy/a.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: relative}}");
    host.sh("systemd-run -q -u registry -p NetworkNamespacePath=/run/netns/neighbour docker-registry serve /var/registry.yaml
        systemctl start localkube; /var/src/node/make-image /var/far.tar localhost/far:1; localkube image import /var/far.tar")
        .ok();
    host.await_output("curl -s outside.test:5000/v2/", "{}");
    host.sh("ctr -a /run/localkube/containerd.sock -n k8s.io images push --local --plain-http outside.test:5000/far:1 localhost/far:1").ok();

    // The first to start gets the first folder of the cache.
    let start = |name: &str, parts: &str| {
        let test = format!(
            "localkube test --nodes 1 --config /var/pulls.toml --image /var/box.tar -- {SCENARIO} {parts} hold"
        );
        host.sh(&format!(
            "UP=/run/{name} setsid -f sh -c 'echo $$ >/run/{name}.pid; exec {test}' &>/var/{name}.log
            until test -s /run/{name}.pid; do sleep 0.1; done"
        ))
        .ok();
        let is_up_or_gone = format!("test -e /run/{name} || ! kill -0 $(cat /run/{name}.pid)");
        wait_up_to(Duration::from_secs(400), "the test is up", || host.sh(&is_up_or_gone).code == Some(0));
        host.sh(&format!("cat /var/{name}.log; test -e /run/{name}")).ok();
    };
    start("first", "web pull");
    start("second", "web relative own_ranges");
    host.await_no_problem();
    host.sh("systemctl stop registry localkube; kill -KILL $(cat /run/first.pid)").ok();
    let helpers = "pgrep -f '^localkube test-nodes serve'";
    host.await_output(&format!("echo \"<$({helpers} | wc -l)>\""), "<1>");
    host.sh(&format!("kill -KILL $({helpers}) $(cat /run/second.pid)")).ok();
    host.await_output("echo \"<$(pgrep -x kube-apiserver)>\"", "<>");

    host.sh(&format!("localkube test --nodes 1 -- {SCENARIO} cache pull")).ok();
    host.await_no_leftovers();
}

/// A node must not run on this machine, so the test runs itself in a test host.
#[test]
fn the_library_starts_real_nodes() {
    const INSIDE: &str = "IN_TEST_HOST";
    if std::env::var_os(INSIDE).is_none() {
        let host = Host::for_test_nodes(Suite::Trixie);
        host.put(&std::env::current_exe().unwrap(), "/var/tests");
        let said = host.sh(&format!("{INSIDE}=1 /var/tests the_library_starts_real_nodes")).ok();
        assert_has(&said, &["1 passed"]);
        return assert_eq!(host.sh(LEFTOVERS).ok(), "");
    }
    let builder =
        localkube::testenv::Builder::new().nodes(1).image("/var/box.tar").share_port(NonZeroU16::MAX);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let cluster = runtime.block_on(builder.apply("/var/src/node/web.yaml").start()).unwrap();
    drop(runtime);
    let url = format!("http://{}:30080/image", cluster.node_addresses()[0]);
    wait_until("the NodePort answers", || {
        Outcome::of(std::process::Command::new("curl").args(["-sm", "3", &url])).stdout.contains(PAGE)
    });
    assert_has(&cluster.kubeconfig_for("visitor", &[]).unwrap(), &["client-key-data"]);
    assert_ne!(cluster.ingress_http().unwrap(), cluster.ingress_https().unwrap());
}
