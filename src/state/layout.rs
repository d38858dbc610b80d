//! The path of everything in the state folder. These paths are part of the stored format.

use std::path::{Path, PathBuf};

use crate::config::Base;

/// The newest format. Raise this, with a migration, whenever an older release would misread the folder.
pub(super) const FORMAT: u32 = 2;
/// A folder keeps this format until it records another server, which a release that knows only this one would ignore.
pub(super) const FIRST_FORMAT: u32 = 1;

/// The node's files that must not survive a reboot. A host has one node, so the path is fixed.
pub const RUN_DIR: &str = "/run/localkube";
pub const CONTAINERD_SOCKET: &str = "/run/localkube/containerd.sock";

/// The service's kubeconfig, for members of the `localkube` group.
pub const SHARED_KUBECONFIG: &str = "/run/localkube.kubeconfig";
/// A socket for the `localkube` group. The daemon answers only `status` there.
pub const SHARED_STATUS_SOCKET: &str = "/run/localkube.status";

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Layout {
    root: PathBuf,
}

/// The two files of a certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPairPaths {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl KeyPairPaths {
    pub fn new(folder: &Path, name: &str) -> Self {
        Self { certificate: folder.join(format!("{name}.crt")), key: folder.join(format!("{name}.key")) }
    }
}

impl Layout {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    pub fn of(base: &Base) -> Self {
        Self::new(&base.state_dir.value)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn format(&self) -> PathBuf {
        self.root.join("format")
    }

    pub fn lock(&self) -> PathBuf {
        self.root.join("lock")
    }

    pub fn cluster_record(&self) -> PathBuf {
        self.root.join("cluster.json")
    }

    pub fn last_failure(&self) -> PathBuf {
        self.root.join("last-failure")
    }

    /// Exists while a command migrates etcd's data.
    pub fn migration(&self) -> PathBuf {
        self.root.join("migration.json")
    }

    /// Holds the restored cluster until a restore has moved it into place.
    pub fn restoration(&self) -> PathBuf {
        self.root.join("restoring")
    }

    pub fn backups(&self) -> PathBuf {
        self.root.join("backups")
    }

    /// The times of the last backup to the repository, and of the last verification.
    pub fn backup_record(&self) -> PathBuf {
        self.root.join("backup-record.json")
    }

    /// Held during a backup to the repository, and during a verification.
    pub fn backup_lock(&self) -> PathBuf {
        self.root.join("backup.lock")
    }

    /// What restic reads during a backup. restic shows this path in its listings.
    pub fn backup_contents(&self) -> PathBuf {
        self.root.join("backup-contents")
    }

    pub fn restic_cache(&self) -> PathBuf {
        self.root.join("restic-cache")
    }

    /// Like [`Self::generation`], for a host without etcd.
    pub fn volumes_generation(&self) -> PathBuf {
        self.root.join("volumes-lineage")
    }

    pub fn etcd_data(&self) -> PathBuf {
        self.root.join("etcd")
    }

    pub fn etcd_socket(&self) -> PathBuf {
        self.root.join("etcd.sock")
    }

    /// The folder that holds all of etcd's files.
    pub fn etcd_member(&self) -> PathBuf {
        self.etcd_data().join("member")
    }

    pub fn etcd_database(&self) -> PathBuf {
        self.etcd_member().join("snap/db")
    }

    /// The id that links backups to this data. It is inside etcd's folder, so that it moves with the data.
    pub fn generation(&self) -> PathBuf {
        self.etcd_member().join("localkube-lineage")
    }

    pub fn etcd_log(&self) -> PathBuf {
        self.etcd_member().join("wal")
    }

    /// Keys that cannot be regenerated.
    pub fn pki(&self) -> PathBuf {
        self.root.join("pki")
    }

    /// Outside `pki`, which backups hold and servers share.
    pub fn wireguard_key(&self) -> PathBuf {
        self.root.join("wireguard.key")
    }

    /// Files that are derived from the plan and the keys, and are regenerated if missing.
    pub fn generated(&self) -> PathBuf {
        self.root.join("generated")
    }

    pub fn leaf(&self, name: &str) -> KeyPairPaths {
        KeyPairPaths::new(&self.generated(), name)
    }

    pub fn kubeconfig(&self, name: &str) -> PathBuf {
        self.generated().join(format!("{name}.kubeconfig"))
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.root.join("admin.kubeconfig")
    }

    /// The admin kubeconfig, at the path that the original localkube used.
    pub fn original_kubeconfig(&self) -> PathBuf {
        self.root.join("kubeconfig")
    }

    pub fn containerd_data(&self) -> PathBuf {
        self.root.join("containerd")
    }

    /// The containerd version that was last ready on its data.
    pub fn containerd_version(&self) -> PathBuf {
        self.containerd_data().join("localkube-version")
    }

    /// Lists the image archives that containerd has imported.
    pub fn imported_archives(&self) -> PathBuf {
        self.containerd_data().join("localkube-imported.json")
    }

    pub fn unsynced_imports(&self) -> PathBuf {
        self.containerd_data().join("localkube-imports")
    }

    pub fn kubelet_data(&self) -> PathBuf {
        self.root.join("kubelet")
    }

    /// Where a worker's kubelet keeps the certificates that it renews by itself.
    pub fn kubelet_pki(&self) -> PathBuf {
        self.kubelet_data().join("pki")
    }

    /// The kubelet's current `client` or `server` certificate: a link to one file that also has the key.
    pub fn kubelet_current(&self, purpose: &str) -> KeyPairPaths {
        let both = self.kubelet_pki().join(format!("kubelet-{purpose}-current.pem"));
        KeyPairPaths { certificate: both.clone(), key: both }
    }

    pub fn worker_identity(&self) -> KeyPairPaths {
        self.kubelet_current("client")
    }

    /// The data of the persistent volumes that localkube provisions, unless `storage.dir` is set.
    pub fn volumes(&self) -> PathBuf {
        self.root.join("volumes")
    }

    /// Holds the `storage.dir` of the last start, if that was set.
    pub fn volumes_record(&self) -> PathBuf {
        self.root.join("storage-dir")
    }

    /// The image archives that workers may download.
    pub fn image_transfers(&self) -> PathBuf {
        self.generated().join("image-transfers")
    }

    /// Holds a PersistentVolume's object while it is deleted and recreated.
    pub fn volume_replacements(&self) -> PathBuf {
        self.root.join("replacing-volumes")
    }

    /// The part of CoreDNS's configuration that follows the host's resolvers.
    pub fn dns_upstreams(&self) -> PathBuf {
        self.generated().join("dns-upstreams")
    }

    pub fn registries(&self) -> PathBuf {
        self.generated().join("registries")
    }

    /// For pods that ask for the host's resolvers.
    pub fn pod_resolv_conf(&self) -> PathBuf {
        self.generated().join("resolv.conf")
    }

    pub fn authorization_config(&self) -> PathBuf {
        self.generated().join("authorization.json")
    }

    pub fn encryption_config(&self) -> PathBuf {
        self.generated().join("encryption.yaml")
    }
}
