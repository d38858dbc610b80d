//! Imported images, and registries.

use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use super::*;

const CTR: &str = "ctr -a /run/localkube/containerd.sock -n k8s.io";

impl Host {
    /// On registry.test:5000, with the certificate /var/registry.crt, which nothing trusts. By a name, since
    /// containerd checks no certificate of a loopback address.
    pub fn serve_registry(&self) {
        let http = "{addr: '127.0.0.1:5000', tls: {certificate: /var/registry.crt, key: /var/registry.key}}";
        let storage = "{filesystem: {rootdirectory: /var/registry}}";
        self.write("/var/registry.yaml", &format!("{{version: 0.1, storage: {storage}, http: {http}}}"));
        self.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=registry \
            -addext subjectAltName=DNS:registry.test -keyout /var/registry.key -out /var/registry.crt
            echo 127.0.0.1 registry.test >>/etc/hosts; systemd-run -q docker-registry serve /var/registry.yaml")
            .ok();
        self.await_output("curl -sk https://registry.test:5000/v2/", "{}");
    }

    /// Each must be the image that `make-image` called `made_as`.
    #[track_caller]
    pub fn runs(&self, images: &[&str], policy: &str, made_as: &str) {
        self.sh("kubectl delete pods --all --now").ok();
        for (number, image) in images.iter().enumerate() {
            self.sh(&format!("kubectl run p{number} --image {image} --image-pull-policy {policy} --restart Never -- cat /www/image")).ok();
        }
        (0..images.len()).for_each(|number| {
            self.await_output(&format!("echo \"<$(kubectl logs p{number})>\""), &format!("<{made_as}>"))
        });
    }
}

fn archives_are_taken_as_people_have_them(suite: Suite) -> Host {
    let host = Host::node(suite, NEWEST);
    host.sh("systemctl start localkube").ok();
    let import = |file: &str| host.sh(&format!("localkube image import {file}"));

    let digests = host.sh("/var/src/node/make-index /var/app.tar me/app:1").ok();
    let (index, manifest) = digests.split_once('\n').unwrap();
    assert_eq!(host.sh("gzip -c /var/app.tar | localkube image import -").ok(), "me/app:1");
    let by_digest = [format!("me/app@{index}"), format!("docker.io/me/app:any@{manifest}")];
    host.runs(&["me/app:1", &by_digest[0], &by_digest[1]], "Never", "me/app:1");
    let pinned = format!("{CTR} images ls | awk '/me.app/ && /pinned=pinned/ {{print $1}}'");
    assert_eq!(host.sh(&pinned).ok(), "docker.io/me/app:1");

    let tar = host.command("run", &["cat", "/var/app.tar"]).output().unwrap().stdout;
    let compressed = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&compressed, compress_to_vec(tar.as_slice(), CompressionLevel::Uncompressed)).unwrap();
    host.put(compressed.path(), "/usr/local/share/localkube/images/more/app.tar.zst");
    host.await_output(
        "journalctl -t localkube",
        "imported me/app:1 from /usr/local/share/localkube/images/more/app.tar.zst",
    );

    host.sh("ARCH=riscv64 /var/src/node/make-image /var/other.tar other:1").ok();
    assert_has(&import("/var/other.tar").stderr, &["is built for", "--platform linux/"]);
    host.sh("head -c 100000 /var/app.tar >/var/short.tar; gzip </var/app.tar | head -c 100000 >/var/short.tgz; tar -cf /var/files.tar -C /etc passwd").ok();
    for (file, cause) in [
        ("short.tar", "is truncated"),
        ("short.tgz", "is truncated"),
        ("files.tar", "not an image archive"),
        ("absent", "there is no such file"),
    ] {
        assert_has(&import(&format!("/var/{file}")).fails(1), &[file, cause]);
    }
    host
}

#[test]
fn archives_and_mirrors_work_with_containerd_2() {
    let host = archives_are_taken_as_people_have_them(Suite::Forky);
    host.serve_registry();
    host.sh(&format!(
        "/var/src/node/make-image /var/far.tar localhost/far:1; localkube image import /var/far.tar
        for path in far proxy/team/far; do {CTR} images push --local --skip-verify registry.test:5000/$path:1 localhost/far:1; done"
    ))
    .ok();
    host.configure(
        "registry.'*'.mirrors = ['https://registry.test:5000']\n\
         registry.'own.test'.mirrors = ['https://registry.test:5000/v2/proxy']\n\
         registry.'registry.test:5000'.ca-file = '/var/registry.crt'",
    );
    host.sh("systemctl reload localkube").ok();
    host.runs(&["any.test/far:1", "own.test/team/far:1"], "Always", "localhost/far:1");
}

#[test]
#[ignore = "repeat on another version"]
fn archives_work_with_containerd_1() {
    [Suite::Bookworm, Suite::Trixie]
        .into_iter()
        .for_each(|suite| drop(archives_are_taken_as_people_have_them(suite)));
}

/// A test host's root is an overlay, as a container's is.
#[test]
fn a_state_folder_on_an_overlay_gets_its_imports_unpacked_for_the_native_snapshotter() {
    let host = Host::node(Suite::Trixie, NEWEST);
    host.configure("state-dir = '/srv/localkube'");
    host.sh("systemctl start localkube; /var/src/node/make-image /var/app.tar app:1; localkube image import /var/app.tar").ok();
    host.sh("grep -x app:1 /srv/localkube/containerd/*native/snapshots/*/www/image").ok();
    assert_eq!(host.sh(&format!("{CTR} snapshots --snapshotter overlayfs ls | tail -n +2")).ok(), "");
    host.runs(&["app:1"], "Never", "app:1");
}

/// On a disk that loses what has not been synced.
#[test]
fn a_power_cut_as_an_import_from_a_pipe_ends_leaves_no_empty_files() {
    let host = Host::node(Suite::Trixie, NEWEST);
    host.tool("disk", &["3G", "/var/lib/localkube"]).ok();
    host.sh("/var/src/node/make-image /var/app.tar app:1").ok();
    // It lets ctr finish, and keeps the command from syncing.
    let stalling = "#!/bin/sh\n/usr/bin/ctr \"$@\" || exit\ncase \"$*\" in *' -') touch /var/unpacked; sleep infinity;; esac";
    host.write("/var/stalling/ctr", stalling);
    ["off", "up"].iter().for_each(|verb| drop(host.tool(verb, &[]).ok()));
    host.sh("systemctl start localkube").ok();
    host.await_output(&format!("{CTR} images ls -q"), PAGE);

    host.write("/var/stalling.toml", "bin-dirs = ['/var/stalling']");
    host.sh("chmod +x /var/stalling/ctr; systemd-run -q sh -c 'cat /var/app.tar | localkube --config /var/stalling.toml image import -'").ok();
    host.await_output("ls /var/unpacked && echo found", "found");
    host.await_output(&format!("{CTR} images ls -q"), "app:1");
    // A container keeps the image's layers. Its end may sync them, so the test empties the program.
    host.runs(&["app:1"], "Never", "app:1");
    host.sh("cd $(dirname $(grep -lx app:1 /var/lib/localkube/containerd/*overlayfs/snapshots/*/fs/www/image)); : >../bin/busybox; sync ../bin/busybox").ok();
    ["cut", "up"].iter().for_each(|verb| drop(host.tool(verb, &[]).ok()));

    host.sh("systemctl start localkube; cat /var/app.tar | localkube image import -").ok();
    host.runs(&["app:1"], "Never", "app:1");
    host.runs(&[PAGE], "Never", PAGE);
    assert_has(&host.journal("-b -t localkube"), &["an import that a power cut interrupted"]);
}
