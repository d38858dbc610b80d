//! The place of everything in the state folder. These paths are part of the stored format.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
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

    pub fn etcd_data(&self) -> PathBuf {
        self.root.join("etcd")
    }

    /// Keys that cannot be made again.
    pub fn pki(&self) -> PathBuf {
        self.root.join("pki")
    }

    /// Everything that is derived from the plan and the keys, and is made again if missing.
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

    pub fn encryption_config(&self) -> PathBuf {
        self.generated().join("encryption.yaml")
    }
}
