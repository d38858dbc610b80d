//! Which upstream releases go together, and where each keeps its files.

use std::fmt;

use semver::Version;

use crate::component::Component;
use crate::host::CNI_PLUGINS;

pub const DEFAULT_KUBERNETES: Version = Version::new(1, 34, 3);
/// Every supported Kubernetes runs on 3.5, and it is the one step from the oldest etcd that is supported.
const ETCD: Version = Version::new(3, 5, 29);
const CONTAINERD_1: Version = Version::new(1, 7, 28);
/// Kubernetes 1.35 is the last to support containerd 1.
const CONTAINERD_2: Version = Version::new(2, 1, 5);
const RUNC: Version = Version::new(1, 3, 5);
const CNI: Version = Version::new(1, 7, 1);
const COREDNS: Version = Version::new(1, 12, 1);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Arch {
    #[value(alias = "x86_64")]
    Amd64,
    #[value(alias = "aarch64")]
    Arm64,
}

#[derive(Debug)]
pub struct Release {
    pub project: &'static str,
    pub version: Version,
    pub assets: Vec<Asset>,
}

/// One file to download. Its addresses are without `https://`, since a mirror has them below its own.
#[derive(Debug)]
pub struct Asset {
    pub address: String,
    pub checksums: String,
    /// Where in the archive the programs are. `None` for a file that is the one program itself.
    pub folder: Option<String>,
    pub programs: Vec<&'static str>,
}

impl Arch {
    pub fn of_this_host() -> Option<Self> {
        clap::ValueEnum::from_str(std::env::consts::ARCH, false).ok()
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Amd64 { "amd64" } else { "arm64" })
    }
}

impl Asset {
    pub fn file_name(&self) -> &str {
        self.address.rsplit('/').next().unwrap_or_default()
    }
}

/// It holds the version of the newest patch release.
pub fn newest_patch_of(minor: u64) -> String {
    format!("dl.k8s.io/release/stable-1.{minor}.txt")
}

pub fn releases(kubernetes: &Version, arch: Arch, components: &[Component], with_cni: bool) -> Vec<Release> {
    let binary = |program| {
        let address = format!("dl.k8s.io/release/v{kubernetes}/bin/linux/{arch}/{program}");
        Asset { checksums: format!("{address}.sha256"), address, folder: None, programs: vec![program] }
    };
    let programs =
        components.iter().filter(|component| component.is_kubernetes()).map(|component| component.program());
    let assets = programs.chain(["kubectl"]).map(binary).collect();
    let mut releases = vec![Release { project: "kubernetes", version: kubernetes.clone(), assets }];

    let mut add = |project,
                   repository: &str,
                   version: &Version,
                   file: &str,
                   checksums: &str,
                   folder: Option<&str>,
                   programs: &[_]| {
        let at = |file: &str| format!("github.com/{repository}/releases/download/v{version}/{file}");
        let checksums = at(&checksums.replace("{}", file));
        let asset = Asset {
            address: at(file),
            checksums,
            folder: folder.map(str::to_owned),
            programs: programs.to_vec(),
        };
        releases.push(Release { project, version: version.clone(), assets: vec![asset] });
    };
    if components.contains(&Component::Etcd) {
        let name = format!("etcd-v{ETCD}-linux-{arch}");
        add(
            "etcd",
            "etcd-io/etcd",
            &ETCD,
            &format!("{name}.tar.gz"),
            "SHA256SUMS",
            Some(&name),
            &["etcd", "etcdctl", "etcdutl"],
        );
    }
    if components.contains(&Component::Containerd) {
        let version = if kubernetes.minor <= 35 { CONTAINERD_1 } else { CONTAINERD_2 };
        // The other build needs a recent glibc.
        let file = format!("containerd-static-{version}-linux-{arch}.tar.gz");
        add(
            "containerd",
            "containerd/containerd",
            &version,
            &file,
            "{}.sha256sum",
            Some("bin"),
            &["containerd", "containerd-shim-runc-v2", "ctr"],
        );
        add("runc", "opencontainers/runc", &RUNC, &format!("runc.{arch}"), "runc.sha256sum", None, &["runc"]);
    }
    if with_cni {
        let file = format!("cni-plugins-linux-{arch}-v{CNI}.tgz");
        add("cni-plugins", "containernetworking/plugins", &CNI, &file, "{}.sha256", Some(""), &CNI_PLUGINS);
    }
    if components.contains(&Component::Dns) {
        let file = format!("coredns_{COREDNS}_linux_{arch}.tgz");
        add("coredns", "coredns/coredns", &COREDNS, &file, "{}.sha256", Some(""), &["coredns"]);
    }
    releases
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_addresses_for_a_node_on_arm64() {
        let releases =
            releases(&Version::new(1, 36, 1), Arch::Arm64, &Vec::from_iter(Component::all()), true);
        let assets = releases.iter().flat_map(|release| &release.assets);
        insta::assert_snapshot!(String::from_iter(
            assets.map(|asset| format!("{}\n{}\n", asset.address, asset.checksums))
        ));
    }
}
