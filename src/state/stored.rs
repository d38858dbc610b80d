//! The contents of `cluster.json`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ipnet::IpNet;
use semver::Version;
use serde::{Deserialize, Serialize};

use super::error::NoDataError;
use super::json::read_json;
use super::migration::Migration;
use super::{ClusterSettings, Layout, Membership, ServerMembership, StateError, check_format};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::config::TunnelKind;

/// The settings and versions that a cluster's data depends on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct Stored {
    /// Empty until the API has been ready once.
    pub service_cidr: Vec<IpNet>,
    /// Empty until the server has had a node, or has accepted workers.
    pub pod_cidr: Vec<IpNet>,
    /// The prefix length of a node's pod CIDR, for each pod range. Empty for a cluster that has never recorded it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_prefixes: BTreeMap<IpNet, u8>,
    /// Volumes are bound to the node's name, so it must not follow the hostname.
    pub node_name: Option<String>,
    /// `None` in a new cluster, and in one from before WireGuard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<TunnelKind>,
    /// The versions that were last ready on this data.
    pub versions: Versions,
    /// The new versions for which a start has taken a backup. Cleared when the start succeeds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backed_up_for: Option<Versions>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_external_etcd: bool,
    /// Set if this host is a worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<Membership>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<ServerMembership>,
    /// Whether the CIDRs may differ from the stored CIDRs.
    #[serde(skip)]
    pub allows_cidr_change: bool,
}

/// The versions of the two programs that write the data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Versions {
    pub etcd: Option<Version>,
    /// The apiserver's version.
    pub kubernetes: Option<Version>,
}

impl Stored {
    /// For a lost record: takes the server's node and the pods' ranges from what the server has published.
    pub fn adopt_node(&mut self, ClusterSettings { pod_cidr, server_node, .. }: &ClusterSettings) {
        let Some(node) = server_node else { return };
        self.node_prefixes = Self::prefixes_of(pod_cidr.iter(), &node.pod_cidrs);
        (self.pod_cidr, self.node_name) = (pod_cidr.iter().collect(), Some(node.name.clone()));
    }

    /// The value of `node_prefixes` that some nodes' pod CIDRs imply.
    pub fn prefixes_of(ranges: impl Iterator<Item = IpNet>, pod_cidrs: &[IpNet]) -> BTreeMap<IpNet, u8> {
        ranges
            .filter_map(|range| {
                Some((range, pod_cidrs.iter().find(|cidr| range.contains(*cidr))?.prefix_len()))
            })
            .collect()
    }

    /// Takes no lock and changes nothing.
    pub fn read(layout: &Layout) -> Result<Self, StateError> {
        check_format(layout)?;
        if Migration::unfinished(layout)?.is_some() {
            return Err(StateError::Migrating);
        }
        let stored = Self::read_as_written(layout)?.unwrap_or_default();
        // If the data was deleted, any version may start.
        Ok(if layout.etcd_member().exists() || stored.has_external_etcd {
            stored
        } else {
            Self { versions: Versions::default(), ..stored }
        })
    }

    /// Falls back to the copy in etcd's folder if the record is lost, or describes other data.
    pub(super) fn read_as_written(layout: &Layout) -> Result<Option<Self>, StateError> {
        let copy = read_json::<Self>(Self::copy_path(layout)).ok().flatten().filter(Self::has_data);
        match (read_json::<Self>(layout.cluster_record()), copy) {
            (Ok(Some(own)), Some(copy)) if own.has_external_etcd || own.has_ranges_of(&copy) => Ok(Some(own)),
            (Ok(_) | Err(StateError::Damaged { .. }), Some(copy)) => Ok(Some(copy)),
            (own, _) => own,
        }
    }

    /// Inside etcd's folder, so that it is copied, moved and deleted with the data.
    pub(super) fn copy_path(layout: &Layout) -> PathBuf {
        layout.etcd_member().join("localkube-cluster.json")
    }

    fn has_ranges_of(&self, other: &Self) -> bool {
        self.service_cidr == other.service_cidr
            && (other.pod_cidr.is_empty() || self.pod_cidr == other.pod_cidr)
    }

    pub fn has_data(&self) -> bool {
        !self.service_cidr.is_empty()
    }

    /// For a command that reads or changes etcd's files.
    pub fn require_own_data(&self, layout: &Layout) -> Result<(), Error> {
        self.refuse_worker()?;
        if self.has_external_etcd {
            return Err(NoDataError::ExternalEtcd { pki: layout.pki() }.into());
        }
        if !self.has_data() {
            return Err(NoDataError::NeverStarted(layout.root().to_owned()).into());
        }
        Ok(())
    }

    /// The other servers' names, as a list for a message. `None` if there are none.
    pub fn other_servers(&self) -> Option<String> {
        let names = Vec::from_iter(self.server.as_ref()?.others.iter().map(|other| other.name.as_str()));
        (!names.is_empty()).then(|| names.join(", "))
    }

    /// For what cannot work with several servers.
    pub fn refuse_peers(&self, what: &str, why: &str) -> Result<(), Error> {
        let Some(others) = self.other_servers() else { return Ok(()) };
        Err(Error::refused(
            Diagnostic::error(format!("{what} while the cluster has other servers ({others})"))
                .note(why)
                .help("run `localkube leave` on the other servers first, and join them again afterwards"),
        ))
    }

    /// For a command that works only on a server.
    pub fn refuse_worker(&self) -> Result<(), Error> {
        let Some(member) = &self.worker else { return Ok(()) };
        Err(NoDataError::Worker { server: member.server.host.clone() }.into())
    }
}

impl Versions {
    /// Each program's name, old version and new version, where both versions are known.
    pub fn steps_to<'a>(
        &'a self,
        next: &'a Self,
    ) -> impl Iterator<Item = (&'static str, &'a Version, &'a Version)> {
        let pairs = [("etcd", &self.etcd, &next.etcd), ("Kubernetes", &self.kubernetes, &next.kubernetes)];
        pairs.into_iter().filter_map(|(name, old, new)| Some((name, old.as_ref()?, new.as_ref()?)))
    }

    /// Describes the version change, if there is one.
    pub fn change_to(&self, next: &Self) -> Option<String> {
        let changes = self.steps_to(next).filter(|(_, old, new)| old != new);
        let changes: Vec<_> = changes.map(|(name, old, new)| format!("{name} from {old} to {new}")).collect();
        (!changes.is_empty()).then(|| changes.join(" and "))
    }

    /// The database knows its own minor version, even where the record is missing or behind.
    pub fn update_etcd_from_database(&mut self, of_database: Option<Version>) {
        if of_database > self.etcd {
            self.etcd = of_database;
        }
    }
}
