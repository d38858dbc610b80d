//! The Unix socket through which the apiserver reaches the embedded etcd. On a TLS port, etcd passes gRPC through Go's
//! slower HTTP server, and the apiserver's sixty connections each need a handshake. Only the state folder's owner can
//! reach the socket, and that user can also read etcd's keys.

use std::path::PathBuf;

use semver::Version;

use crate::base::component::Component;
use crate::config::Config;
use crate::host::Facts;
use crate::state::Layout;

/// The size of `sun_path`, without the terminator.
const MAX_PATH_BYTES: usize = 107;
/// The oldest versions that are known to work. etcd 3.4 accepts no path in the URL.
const OLDEST: [(Component, Version); 2] =
    [(Component::Etcd, Version::new(3, 5, 16)), (Component::ApiServer, Version::new(1, 30, 0))];
/// Each of these args asks for TLS. An egress selector dials only TCP.
const TLS_FLAGS: [&str; 6] = [
    "etcd-servers",
    "etcd-servers-overrides",
    "etcd-cafile",
    "etcd-certfile",
    "etcd-keyfile",
    "egress-selector-config-file",
];

#[derive(Clone, Debug)]
pub struct EtcdSocket(PathBuf);

impl EtcdSocket {
    /// `None` if the apiserver must use the TLS port.
    pub(super) fn resolve(config: &Config, facts: &Facts, layout: &Layout) -> Option<Self> {
        let path = layout.etcd_socket();
        let bytes = path.as_os_str().as_encoded_bytes();
        // The path goes into a list of URLs, so it must need no escaping.
        let is_plain = bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(byte));
        let is_supported = OLDEST.iter().all(|(component, oldest)| {
            facts.programs.get(component).is_some_and(|program| program.version >= *oldest)
        });
        let wants_tls = TLS_FLAGS.iter().any(|flag| config.apiserver.server.process.args.contains_key(*flag));
        (is_plain && bytes.len() <= MAX_PATH_BYTES && is_supported && !wants_tls).then_some(Self(path))
    }

    pub fn url(&self) -> String {
        format!("unix://{}", self.0.display())
    }

    /// The error that the apiserver prints when etcd is down.
    pub fn connection_error_text(&self) -> String {
        format!("{}: connect: ", self.0.display())
    }
}
