//! A host with neither micromamba nor any component.

use super::*;

#[test]
#[ignore = "part of the full suite"]
fn the_installer_and_fetch_get_a_whole_node_from_a_mirror() {
    let host = Host::with_mirror(Suite::Trixie);
    host.sh("rm -r /usr/bin/{etcd*,containerd*,ctr} /usr/sbin/runc /usr/lib/cni; useradd -m user").ok();
    let with_mirror = |script: &str| {
        host.sh(&format!("umask 077; export LOCALKUBE_MIRROR=http://127.0.0.1:8000/; {script}"))
    };
    with_mirror("/var/src/packaging/install.sh --binary /var/src/localkube --kubernetes-version 1.33").ok();
    host.start_web();

    assert_has(
        &with_mirror("localkube fetch --kubernetes-version 1.34").ok(),
        &["installed kubernetes 1.34.3, etcd", "coredns", "a reload or a restart"],
    );
    assert_has(&host.sh("systemctl reload localkube; kubectl get --raw /version").ok(), &["v1.34.3"]);
    host.await_page(WEB, "web");

    let as_user = "setpriv --reuid user --regid user --clear-groups --reset-env";
    host.sh(&format!("{as_user} /usr/local/lib/localkube/bin/kubectl version --client")).ok();
    let own = |version: &str| {
        let fetch = format!(
            "{as_user} localkube fetch --mirror http://127.0.0.1:8000 --kubernetes-version {version}"
        );
        host.sh(&format!("{fetch}; /home/user/.local/share/localkube/bin/kube-apiserver --version")).ok()
    };
    assert_has(
        &own("1.33.4"),
        &["installed kubernetes 1.33.4, etcd 3.5.29 in /home/user/", "Kubernetes v1.33.4"],
    );
    host.sh("cat /bin/true >/home/user/.local/share/localkube/bin/kube-apiserver").ok();
    assert_has(&own("1.33.4"), &["Kubernetes v1.33.4"]);
    assert_has(
        &host.sh(&format!("{as_user} localkube fetch --mirror http://127.0.0.1:8000")).ok(),
        &["installed kubernetes 1.33.4"],
    );
    assert_has(&own(NEWEST), &["Kubernetes v1.34.3"]);

    // What has been fetched once is kept, and what stays the same is not restarted.
    host.sh("systemctl stop mirror").ok();
    assert_has(&own("1.33.4"), &["Kubernetes v1.33.4"]);
    assert_has(
        &with_mirror("localkube fetch --kubernetes-version 1.33.4").fails(1),
        &["refused", "nothing was installed"],
    );
    assert_has(&with_mirror("localkube fetch; localkube reload").ok(), &["with no restart"]);
}
