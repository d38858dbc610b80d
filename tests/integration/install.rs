//! The installer, and life without root or systemd.

use crate::support::*;

#[test]
fn installing_again_keeps_the_configuration_and_the_data() {
    let host = Host::boot(Suite::Trixie);
    let report = host.sh(&format!("mv /var/src/bin/kubectl /var/src; {}", Host::INSTALL)).fails(1);
    assert_has(&report, &["/var/src/bin does not contain kubectl"]);
    host.sh("test ! -e /usr/bin/localkube; mv /var/src/kubectl /var/src/bin").ok();

    assert_eq!(host.sh(&format!("{} --no-start; pgrep etcd || true", Host::INSTALL)).ok(), "");
    host.sh("systemctl start localkube; localkube kubectl create configmap kept").ok();
    let apiserver = host.journal("-t kube-apiserver");
    assert!(!apiserver.contains("created clusterrole") && !apiserver.contains("reconciled"), "{apiserver}");
    assert_has(&host.sh("localkube kubectl auth can-i list pods --as nobody").stdout, &["no"]);
    host.sh("localkube kubectl label clusterrole view mine=yes").ok();
    host.write("/etc/localkube.toml", "apiserver.port = 6443");
    assert_has(&host.sh(Host::INSTALL).ok(), &["https://127.0.0.1:6443"]);
    host.sh("localkube kubectl get configmap kept").ok();
    assert_eq!(host.sh("localkube kubectl get clusterroles -l mine -o name | cut -d/ -f2").ok(), "view");
    assert_eq!(host.journal("-t localkube").matches("wrote the built-in roles from the cache").count(), 1);

    let ask = "curl -sS --unix-socket /var/lib/localkube/etcd.sock http://localhost/version";
    assert_has(&host.sh(ask).ok(), &["etcdserver"]);
    host.sh(&format!("setpriv --reuid nobody --regid localkube --clear-groups {ask}")).fails(7);

    host.configure("apiserver.prot = 1");
    host.sh("localkube kubectl get ns; localkube status").ok();
    assert_has(&host.sh(Host::INSTALL).fails(1), &["did you mean `port`?"]);
}

#[test]
fn without_systemd_or_root_it_runs_a_control_plane_in_the_foreground() {
    let host = Host::boot(Suite::Bookworm);
    host.sh("useradd -m user").ok();
    let as_user = "setpriv --reuid user --regid user --clear-groups --reset-env";
    let hidden = format!("mount -t tmpfs none /run; exec {as_user} {} >/var/out 2>&1", Host::INSTALL);
    host.sh(&format!("systemd-run -q -u terminal -p KillMode=mixed -p KillSignal=INT -p RemainAfterExit=yes unshare -m sh -ec '{hidden}'")).ok();

    let localkube = |args: &str| host.sh(&format!("{as_user} /home/user/.local/bin/localkube {args}"));
    wait_until("the cluster is ready", || localkube("status").code == Some(0));
    assert_has(&localkube("kubectl get ns").ok(), &["kube-system"]);
    assert_eq!(host.sh("pgrep -cu user '^(etcd|kube-)'").ok(), "4");
    assert_has(&localkube("run").fails(78), &["needs root", "--role control-plane"]);

    localkube("backup /home/user/own.tar.gz").ok();
    host.sh("systemctl stop terminal").ok();
    assert_has(
        &localkube("restore /home/user/own.tar.gz").ok(),
        &["restored the cluster in /home/user/.local/state"],
    );
    let said = [
        "systemd is not PID 1",
        "in the foreground",
        "/home/user/.local/state/localkube",
        "cgroups: none",
        "is ready",
        "stopped etcd",
    ];
    assert_in_order(&host.sh("cat /var/out").ok(), &said);
}
