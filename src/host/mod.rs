//! What is observed on the host. Nothing here changes it.

mod addresses;
mod help;
pub mod ports;
mod programs;
pub mod user;

use std::collections::BTreeMap;

pub use help::Help;
pub use programs::{Program, locate};

use crate::component::Component;
use crate::config::{Config, DnsName};
use crate::error::Error;

#[derive(Debug)]
pub struct Facts {
    /// `None` if the host's name cannot go into a certificate.
    pub hostname: Option<DnsName>,
    /// Those that other hosts can reach, with the default route's first.
    pub addresses: Vec<std::net::IpAddr>,
    pub programs: BTreeMap<Component, Program>,
}

impl Facts {
    pub async fn gather(config: &Config) -> Result<Self, Error> {
        let (programs, addresses) = tokio::join!(programs::inspect_all(config), addresses::list());
        Ok(Self {
            hostname: nix::unistd::gethostname().ok().and_then(|name| name.to_str()?.parse().ok()),
            addresses: addresses
                .map_err(|error| Error::failed(format!("cannot list this host's addresses: {error}")))?,
            programs: programs?,
        })
    }
}
