//! Finds binaries.

use std::path::{Path, PathBuf};
use std::{env, io};

use nix::unistd::{AccessFlags, access};

use super::error::HostError;
use super::user;
use crate::base::diagnostic::Diagnostic;
use crate::base::origin::Sourced;

/// Where the installer and `fetch` put the components.
const SYSTEM_COMPONENTS_DIR: &str = "/usr/local/lib/localkube/bin";
/// Searched after PATH, which for a user often lacks the first two.
const DISTRIBUTION_DIRS: [&str; 5] =
    ["/usr/sbin", "/sbin", "/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"];
/// What `install` writes to `/usr/local/bin/kubectl`. The file is recognized by this text, so do not change it.
pub const KUBECTL_WRAPPER: &str = "#!/bin/sh
# localkube wrote this file because the host had no kubectl. You can replace it.
exec /usr/bin/localkube kubectl-wrapper -- \"$@\"
";

/// The components folder that this user can install into.
pub fn components_dir() -> io::Result<PathBuf> {
    let system = user::is_root().then(|| SYSTEM_COMPONENTS_DIR.into());
    system.or_else(user::components_dir).ok_or_else(|| HostError::NoHome.into())
}

pub fn missing_folders(bin_dirs: &Sourced<Vec<PathBuf>>) -> impl Iterator<Item = Diagnostic> {
    bin_dirs.value.iter().filter(|dir| !dir.is_dir()).map(|dir| {
        Diagnostic::error("invalid value for `bin-dirs`")
            .at(&bin_dirs.origin, format!("{} is not a folder", dir.display()))
    })
}

fn own_dirs(bin_dirs: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    bin_dirs.iter().cloned().chain(user::components_dir()).chain([SYSTEM_COMPONENTS_DIR.into()])
}

fn first_file(name: &str, bin_dirs: &[PathBuf]) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let others =
        env::split_paths(&path).filter(|dir| dir.is_absolute()).chain(DISTRIBUTION_DIRS.map(PathBuf::from));
    own_dirs(bin_dirs)
        .chain(others)
        .map(|dir| dir.join(name))
        .find(|candidate| candidate.is_file() && !is_kubectl_wrapper(candidate))
}

/// Whether or not the program can run.
pub fn exists(name: &str, bin_dirs: &[PathBuf]) -> bool {
    first_file(name, bin_dirs).is_some()
}

pub fn locate(name: &str, bin_dirs: &[PathBuf]) -> Result<PathBuf, Diagnostic> {
    match first_file(name, bin_dirs) {
        Some(found) if access(&found, AccessFlags::X_OK).is_ok() => Ok(found),
        // Skipping to the next folder would run a different version than the user installed.
        Some(found) => Err(Diagnostic::error(format!("{} is not executable", found.display()))
            .help(format!("run `chmod +x {}`", found.display()))),
        None => {
            let searched: Vec<_> = own_dirs(bin_dirs).map(|dir| dir.display().to_string()).collect();
            let help = match source(name) {
                Some(source) => format!(
                    "run `localkube fetch` or packaging/install.sh; or install {source} and add the folder of {name} to `bin-dirs`"
                ),
                None => format!("install your distribution's package that provides {name}"),
            };
            Err(Diagnostic::error(format!("{name} was not found"))
                .note(format!("looked in {} and PATH", searched.join(", ")))
                .help(help))
        }
    }
}

/// Running the wrapper in place of the real kubectl would start localkube in an endless loop.
pub fn is_kubectl_wrapper(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() == KUBECTL_WRAPPER.len() as u64)
        && std::fs::read(path).is_ok_and(|text| text == KUBECTL_WRAPPER.as_bytes())
}

fn source(name: &str) -> Option<&'static str> {
    Some(match name {
        "etcd" => "Debian's package etcd-server",
        "kubectl" => "conda-forge's package kubernetes-client",
        "kubelet" | "kube-proxy" => "conda-forge's package kubernetes-node",
        "kube-apiserver" | "kube-controller-manager" | "kube-scheduler" => {
            "conda-forge's package kubernetes-server"
        }
        "coredns" => "conda-forge's package coredns",
        "traefik" => "conda-forge's package traefik",
        "containerd" | "containerd-shim-runc-v2" | "ctr" => "Debian's package containerd",
        "ptp" | "host-local" | "portmap" | "loopback" => "Debian's package containernetworking-plugins",
        "restic" => "conda-forge's package restic",
        "runc" => "Debian's package runc",
        _ => return None,
    })
}
