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
        overrides.problems.extend(change_since_first_start("service", &services, &stored.service_cidr));
        overrides.problems.extend(change_since_first_start("pod", &pods, &stored.pod_cidr));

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

pub(super) fn host(range: IpNet, number: u8) -> Option<IpAddr> {
    let address = match range.network() {
        IpAddr::V4(base) => Ipv4Addr::from_bits(base.to_bits().checked_add(number.into())?).into(),
        IpAddr::V6(base) => Ipv6Addr::from_bits(base.to_bits().checked_add(number.into())?).into(),
    };
    is_host_of(range, address).then_some(address)
}

fn is_host_of(range: IpNet, address: IpAddr) -> bool {
    range.contains(&address) && address != range.network() && address != range.broadcast()
}

pub(super) fn intersect(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}

fn overlap(services: &Sourced<Ranges>, pods: &Sourced<Ranges>) -> Option<Diagnostic> {
    let mut pairs =
        services.value.iter().flat_map(|service| pods.value.iter().map(move |pod| (service, pod)));
    let (service, pod) = pairs.find(|&(service, pod)| intersect(service, pod))?;
    Some(
        Diagnostic::error("the pod range overlaps the service range")
            .at(&pods.origin, format!("pods use {pod}"))
            .at(&services.origin, format!("Services use {service}")),
    )
}

/// Existing Services, or the node, would be left with addresses outside the range.
fn change_since_first_start(kind: &str, ranges: &Sourced<Ranges>, original: &[IpNet]) -> Option<Diagnostic> {
    if original.is_empty() || ranges.value.iter().eq(original.iter().copied()) {
        return None;
    }
    let original: Vec<_> = original.iter().map(IpNet::to_string).collect();
    Some(
        Diagnostic::error(format!("the {kind} range of an existing cluster cannot change"))
            .at(&ranges.origin, format!("this is {}", ranges.value))
            .help(format!(
                "set `network.{kind}-cidr` back to \"{}\", or delete the cluster with `localkube reset`",
                original.join(",")
            )),
    )
}

/// Kubernetes' usual share for a node, brought within what it accepts: no larger than the whole
/// range, and at most 2^16 of them.
pub(super) fn node_prefix(range: IpNet) -> u8 {
    let usual = if range.addr().is_ipv4() { 24 } else { 64 };
    usual.clamp(range.prefix_len(), range.prefix_len() + 16)
}
