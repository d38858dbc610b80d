//! The cluster's ranges, and the addresses that follow from them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::overrides::Overrides;
use crate::config::{Config, DnsName, Ranges};
use crate::diagnostic::Diagnostic;
use crate::origin::Sourced;
use crate::state::Stored;

#[derive(Debug)]
pub struct Network {
    pub services: Sourced<Ranges>,
    pub pods: Sourced<Ranges>,
    pub dns_domain: DnsName,
    /// The address of the `kubernetes` Service.
    pub api_ip: IpAddr,
    pub dns_ip: IpAddr,
}

impl Network {
    pub(super) fn resolve(
        config: &Config,
        stored: &Stored,
        overrides: &mut Overrides,
    ) -> Result<Self, Diagnostic> {
        let controller_manager = &config.controller_manager.process;
        let mut services = config.network.service_cidr.clone();
        for process in [controller_manager, &config.apiserver.server.process] {
            services = overrides.apply(process, "service-cluster-ip-range", services);
        }
        let pods = overrides.apply(controller_manager, "cluster-cidr", config.network.pod_cidr.clone());
        overrides.problems.extend(overlap(&services, &pods));
        overrides.problems.extend(change_since_first_start(&services, stored));

        let range = services.value.primary;
        // The tenth address by convention; the second in a range too small to have a tenth.
        let (Some(api_ip), Some(derived_dns_ip)) = (host(range, 1), host(range, 10).or(host(range, 2)))
        else {
            return Err(Diagnostic::error("the service range is too small")
                .at(&services.origin, "it has no room for the API and DNS"));
        };
        let dns_ip = match &config.network.dns_ip {
            None => derived_dns_ip,
            Some(set)
                if set.value != api_ip && services.value.iter().any(|range| is_host_of(range, set.value)) =>
            {
                set.value
            }
            Some(set) => {
                let label =
                    format!("expected an address in {} other than the API's {api_ip}", services.value);
                return Err(Diagnostic::error("invalid value for `network.dns-ip`").at(&set.origin, label));
            }
        };
        Ok(Self { services, pods, dns_domain: config.network.dns_domain.value.clone(), api_ip, dns_ip })
    }
}

fn host(range: IpNet, number: u8) -> Option<IpAddr> {
    let address = match range.network() {
        IpAddr::V4(base) => Ipv4Addr::from_bits(base.to_bits().checked_add(number.into())?).into(),
        IpAddr::V6(base) => Ipv6Addr::from_bits(base.to_bits().checked_add(number.into())?).into(),
    };
    is_host_of(range, address).then_some(address)
}

fn is_host_of(range: IpNet, address: IpAddr) -> bool {
    range.contains(&address) && address != range.network() && address != range.broadcast()
}

fn overlap(services: &Sourced<Ranges>, pods: &Sourced<Ranges>) -> Option<Diagnostic> {
    let mut pairs =
        services.value.iter().flat_map(|service| pods.value.iter().map(move |pod| (service, pod)));
    let (service, pod) = pairs.find(|(service, pod)| service.contains(pod) || pod.contains(service))?;
    Some(
        Diagnostic::error("the pod range overlaps the service range")
            .at(&pods.origin, format!("pods use {pod}"))
            .at(&services.origin, format!("Services use {service}")),
    )
}

/// Existing Services would be left with addresses outside the range.
fn change_since_first_start(services: &Sourced<Ranges>, stored: &Stored) -> Option<Diagnostic> {
    if stored.service_cidr.is_empty() || services.value.iter().eq(stored.service_cidr.iter().copied()) {
        return None;
    }
    let original: Vec<_> = stored.service_cidr.iter().map(IpNet::to_string).collect();
    Some(
        Diagnostic::error("the service range of an existing cluster cannot change")
            .at(&services.origin, format!("this is {}", services.value))
            .help(format!(
                "set `network.service-cidr` back to \"{}\", or use a new `state-dir`",
                original.join(",")
            )),
    )
}
