//! Which releases a host needs.

use semver::Version;

use super::catalog::{self, Arch, DEFAULT_KUBERNETES, Release};
use super::installed_version;
use crate::component::Component;
use crate::config::Config;
use crate::host::user;

/// With no version, the one that is installed, unless they are for export.
pub async fn releases(
    config: &Config,
    mut version: Option<Version>,
    arch: Arch,
    is_for_export: bool,
) -> Vec<Release> {
    // Without root, no node can be run from what is installed.
    let has_node = config.has_node() && (user::is_root() || is_for_export || config.is_worker());
    let components: Vec<_> = config
        .components()
        .filter(|component| has_node || Component::CONTROL_PLANE.contains(component))
        .collect();
    if version.is_none() && !is_for_export {
        version = installed_version(leading(config).program(), &config.base.bin_dirs.value).await;
    }
    catalog::releases(
        &version.unwrap_or(DEFAULT_KUBERNETES),
        arch,
        &components,
        has_node && config.has_own_network(),
    )
}

/// The component whose version is the host's.
pub fn leading(config: &Config) -> Component {
    if config.is_worker() { Component::Kubelet } else { Component::ApiServer }
}

/// The data of etcd and containerd must not get an older minor version.
pub async fn without_downgrades(
    releases: Vec<Release>,
    config: &Config,
    tell: impl Fn(String),
) -> Vec<Release> {
    let mut wanted = Vec::new();
    for release in releases {
        let installed = match release.project {
            "etcd" | "containerd" => installed_version(release.project, &config.base.bin_dirs.value).await,
            _ => None,
        };
        match installed
            .filter(|found| (found.major, found.minor) > (release.version.major, release.version.minor))
        {
            Some(newer) => tell(format!("keeping {} {newer}, which is installed", release.project)),
            None => wanted.push(release),
        }
    }
    wanted
}
