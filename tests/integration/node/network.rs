//! The pods' network on a host that others change too.

use super::*;

const OUTBOUND: &str = "busybox timeout 2 wget -qO- http://outside.test/cgi-bin/whoami";

impl Host {
    /// A Service and its name, the way out, a node port and a host port.
    #[track_caller]
    fn await_every_path(&self) {
        self.await_page(WEB, "web");
        self.await_output(&format!("{WEB} {OUTBOUND}"), "192.0.2.2");
        ["192.0.2.2:30080", "192.0.2.2:8088"].iter().for_each(|port| self.await_page(NEIGHBOUR, port));
        self.await_no_problem();
    }
}

#[test]
fn what_is_removed_comes_back_and_what_blocks_pods_is_named() {
    let host = Host::node(Suite::Trixie, NEWEST);
    // Pods need no pings, and neither do the checks.
    host.sh("/var/src/node/lan; iptables -A FORWARD -p icmp -j DROP").ok();
    host.start_web();
    host.await_every_path();
    for damage in [
        "iptables -t nat -F",
        "iptables -t nat -F; localkube reload",
        // The second flush comes before the daemon has seen the rules that kube-proxy restored.
        "iptables -t nat -F; until iptables -t nat -S PREROUTING | grep -q KUBE; do sleep 0.1; done; iptables -t nat -F; localkube reload",
        "systemctl restart nftables",
        "echo 0 >/proc/sys/net/ipv4/ip_forward; ip link del localkube0; ip link del vethlocalkube0",
        "ip route del $(kubectl get pod -l app=web -o jsonpath={..podIP})",
    ] {
        host.sh(damage).ok();
        host.await_every_path();
    }
    assert_has(
        &host.journal("-t localkube"),
        &["firewall rules were removed", "ip_forward was 0", "the route to the pod"],
    );

    host.sh("nft 'add table inet strict; add chain inet strict through { type filter hook forward priority 0; policy drop; }'").ok();
    host.await_output("localkube status", "pods on testhost cannot reach each other");
    assert_has(
        &host.sh("localkube status").stdout,
        &["degraded", "the chain through of the nftables table inet strict"],
    );
    host.sh("nft delete table inet strict; iptables -I INPUT -s 10.244.0.0/16 -j DROP").ok();
    host.await_output("localkube status", "the iptables rule `-A INPUT -s 10.244.0.0/16 -j DROP`");
    host.sh("iptables -D INPUT 1; nft add rule ip filter INPUT ct state vmap '{established: accept}'").ok();
    host.await_output("localkube status", "iptables cannot read the table filter");
    host.sh("nft flush ruleset").ok();
    host.await_every_path();
}

#[test]
fn firewalld_and_ufw_are_told_about_the_pods_until_a_reset() {
    let host = Host::node(Suite::Trixie, NEWEST);
    host.sh("/var/src/node/lan; systemctl start firewalld").ok();
    host.start_web();
    host.await_every_path();
    host.sh("firewall-cmd --reload").ok();
    host.await_every_path();

    host.sh("systemctl stop firewalld; ufw allow 22/tcp; ufw --force enable").ok();
    host.await_output("ufw status", "ALLOW FWD   10.244.0.0/16");
    host.await_every_path();

    host.sh("ufw limit from 10.244.0.0/16 comment mine; systemctl start firewalld").ok();
    let sources = "firewall-cmd --zone trusted --list-sources";
    host.await_output(sources, "10.244.0.0/16");
    host.sh("firewall-cmd --zone trusted --add-source 198.51.100.0/24; localkube reset --yes").ok();
    assert_eq!(host.sh(sources).ok(), "198.51.100.0/24");
    assert_eq!(
        host.sh("ufw show added | grep ^ufw").ok(),
        "ufw allow 22/tcp\nufw limit from 10.244.0.0/16 comment 'mine'"
    );
}

#[test]
fn with_nft_alone_rules_come_back_and_a_reset_leaves_no_table() {
    let host = Host::node(Suite::Forky, NEWEST);
    host.sh("/var/src/node/lan; rm /usr/sbin/ip{,6}tables*").ok();
    host.start_web();
    host.await_every_path();
    host.sh("nft flush ruleset").ok();
    host.await_every_path();
    assert_eq!(host.sh("localkube reset --yes >&2; nft list tables").ok(), "");
}

#[test]
fn a_runtime_that_cannot_start_a_pod_is_never_ready_and_the_kubelets_args_reach_the_network() {
    let host = Host::node(Suite::Forky, NEWEST);
    host.write("/var/broken", "#!/bin/sh\necho '{\"code\": 999, \"msg\": \"no links today\"}'; exit 1");
    host.write("/etc/other-resolv.conf", "nameserver 127.0.0.54");
    host.sh("chmod +x /var/broken; mount --bind /var/broken /usr/lib/cni/ptp; /var/src/node/resolver 127.0.0.54 other.test 192.0.2.54").ok();
    let settings = |max_pods: u32| {
        format!("[kubelet.args]\nresolv-conf = '/etc/other-resolv.conf'\nmax-pods = {max_pods}")
    };
    host.configure(&settings(500));
    host.sh("systemctl start --no-block localkube").ok();
    host.await_output("localkube status", "the container runtime cannot start a pod");
    host.await_output("localkube status --json | jq -r '.components.\"controller-manager\".state'", "ready");
    assert_has(&host.sh("localkube status").stdout, &["no links today"]);
    assert_eq!(host.property("ActiveState"), "activating");

    let pause = host.sh("ls /var/lib/localkube/containerd/*overlayfs/snapshots/*/fs/pause").ok();
    host.sh(&format!("mv {pause} /var/pause; install /dev/null {pause}")).ok();
    // The mount is busy whenever the check runs the plugin.
    host.sh("umount --lazy /usr/lib/cni/ptp").ok();
    host.await_output("localkube status", "cannot start a pod: the sandbox has exited");
    assert_eq!(host.property("ActiveState"), "activating");

    host.sh(&format!("mv /var/pause {pause}")).ok();
    host.start_web();
    host.await_output(&format!("{WEB} nslookup -type=a other.test"), "192.0.2.54");
    let range = "kubectl get node testhost -o jsonpath={.spec.podCIDR}; jq -r '..|.subnet? // empty' /var/lib/localkube/generated/cni/*";
    assert_eq!(host.sh(range).ok(), "10.244.0.0/2310.244.0.0/23");
    host.configure(&settings(600));
    assert_has(
        &host.sh("localkube reload").fails(78),
        &["addresses for 509 pods", "`max-pods`", "`node-cidr-mask-size`"],
    );
    host.sh("localkube migrate-network").ok();
    host.await_output(range, "10.244.0.0/2210.244.0.0/22");
    host.await_page(WEB, "web");

    let checks = || host.journal("-t containerd").matches("localkube-check-").count();
    let before = checks();
    host.sh("systemctl restart localkube").ok();
    assert!(before > 0 && checks() == before, "{}", host.journal("-t containerd"));

    host.sh("mount --bind /var/broken /usr/lib/cni/ptp").ok();
    host.await_output("localkube status", "no links today");
    assert_eq!(host.status()["state"], "degraded");
}
