//! Effective listeners. Flags, probes, kubeconfigs and certificate names are all computed from these.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;

use super::overrides::Overrides;
use crate::config::{Config, FromValue, Server, Value};
use crate::diagnostic::Diagnostic;
use crate::host::ports;
use crate::origin::{Origin, Sourced};

/// Where a component binds.
#[derive(Clone, Debug)]
pub struct Listener {
    pub address: Sourced<IpAddr>,
    pub port: Sourced<NonZeroU16>,
}

/// Where a client connects: never a wildcard and never port 0. Only a [`Listener`] makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    ip: IpAddr,
    port: NonZeroU16,
}

impl Endpoint {
    pub fn socket(self) -> SocketAddr {
        SocketAddr::new(self.ip, self.port.get())
    }

    pub fn url(self) -> String {
        format!("https://{}", self.socket())
    }
}

impl Listener {
    pub fn socket(&self) -> SocketAddr {
        SocketAddr::new(self.address.value, self.port.value.get())
    }

    pub fn is_wildcard(&self) -> bool {
        self.address.value.is_unspecified()
    }

    pub fn endpoint(&self) -> Endpoint {
        // Go serves both families on either wildcard, and 127.0.0.1 exists even where ::1 does not.
        let ip = if self.is_wildcard() { Ipv4Addr::LOCALHOST.into() } else { self.address.value };
        Endpoint { ip, port: self.port.value }
    }

    /// The listener of a Kubernetes component, which its `bind-address` and `secure-port` args can move.
    pub(super) fn of(server: &Server, overrides: &mut Overrides) -> Self {
        Self {
            address: overrides.apply(&server.process, "bind-address", server.address.clone()),
            port: overrides.apply(&server.process, "secure-port", server.port.clone()),
        }
    }

    pub(super) fn of_apiserver(config: &Config, overrides: &mut Overrides) -> Result<Self, Diagnostic> {
        let Server { address, port, process } = &config.apiserver.server;
        let insecure_port = overrides.apply(process, "insecure-port", config.apiserver.insecure_port.clone());
        if insecure_port.value != 0 {
            return Err(Diagnostic::error("this release cannot serve the API over plain HTTP")
                .at(&insecure_port.origin, "only 0 is possible"));
        }
        let address = overrides.apply(process, "bind-address", address.clone());
        let Sourced { value, origin } = overrides.apply(process, "secure-port", port.clone());
        match NonZeroU16::new(value) {
            Some(value) => Ok(Self { address, port: Sourced { value, origin } }),
            None => Err(Diagnostic::error("the API would have no listener")
                .at(&origin, "0 turns TLS off, and plain HTTP is off too")),
        }
    }

    /// One of etcd's listeners, which an arg can move by giving a URL.
    pub(super) fn of_etcd(
        server: &Server,
        port: &Sourced<NonZeroU16>,
        flag: &str,
        overrides: &mut Overrides,
    ) -> Self {
        let configured = Self { address: server.address.clone(), port: port.clone() };
        let Some(Sourced { value: HttpsUrl(address, port), origin }) = overrides.get(&server.process, flag)
        else {
            return configured;
        };
        Self {
            address: overrides.replace(configured.address, Sourced::new(address, &origin)),
            port: overrides.replace(configured.port, Sourced::new(port, &origin)),
        }
    }
}

struct HttpsUrl(IpAddr, NonZeroU16);

impl FromValue for HttpsUrl {
    fn from_value(value: &Value, origin: &Origin) -> Result<Self, String> {
        let expected = "one URL such as \"https://127.0.0.1:2379\"";
        let parse = |text: &str| {
            let (host, port) = text.strip_prefix("https://")?.trim_end_matches('/').rsplit_once(':')?;
            Some(Self(IpAddr::from_value(&Value::String(host.to_owned()), origin).ok()?, port.parse().ok()?))
        };
        parse(value.string(expected)?).ok_or_else(|| format!("expected {expected}; etcd always uses TLS"))
    }
}

/// A diagnostic for each pair of listeners that want the same port.
pub(super) fn clashes(listeners: &[(impl std::fmt::Display, &Listener)]) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for (index, (name, listener)) in listeners.iter().enumerate() {
        for (other_name, other) in listeners.iter().take(index) {
            if ports::overlap(listener.socket(), other.socket()) {
                problems.push(
                    Diagnostic::error(format!("two listeners want port {}", listener.port.value))
                        .at(&other.port.origin, format!("{other_name} listens on {}", other.socket()))
                        .at(&listener.port.origin, format!("{name} listens on {}", listener.socket())),
                );
            }
        }
    }
    problems
}
