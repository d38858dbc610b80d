//! Lets nodes and pods reach the host's networks. The helper makes each of their TCP connections and DNS queries
//! again, as a process of the host.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::Command;

use ipnet::Ipv4Net;
use resolv_conf::Config as ResolvConf;
use tokio::net::TcpStream;

use super::lan::{GATEWAY, Lan, RANGE, RESOLVERS};
use super::namespace::Namespace;
use super::relay::{Endpoint, Relays};
use crate::host::Firewall;
use crate::testenv::nodes::protocol::ClusterSpec;

const DNS_PORT: u16 = 53;

/// Returns the nodes' resolv.conf.
pub fn relay_dns(relays: &mut Relays, lan: &Lan, host: &Namespace) -> io::Result<String> {
    let (config, _) = ResolvConf::parse_with_errors(&fs_err::read("/etc/resolv.conf").unwrap_or_default());
    let mut text = String::new();
    for (address, resolver) in RESOLVERS.into_iter().zip(&config.nameservers) {
        let from = Endpoint::new(&lan.namespace, (address, DNS_PORT));
        let to = Endpoint::new(host, (IpAddr::from(resolver), DNS_PORT));
        relays.udp(&from, to.clone())?;
        relays.tcp(&from, to)?;
        text += &format!("nameserver {address}\n");
    }
    let domains = Vec::from_iter(config.get_last_search_or_domain().map(String::as_str));
    Ok(if domains.is_empty() { text } else { format!("{text}search {}\n", domains.join(" ")) })
}

pub fn relay_tcp(relays: &mut Relays, lan: &Lan, host: &Namespace, spec: &ClusterSpec) -> io::Result<()> {
    // The host may run a cluster with the same ranges.
    let own = [&[RANGE], spec.ranges.as_slice()].concat();
    let (host, excluded) = (host.clone(), own.clone());
    let route = move |client: &TcpStream| {
        let wanted = socket2::SockRef::from(client).original_dst_v4().ok()?.as_socket_ipv4()?;
        is_outside(*wanted.ip(), &excluded).then(|| Endpoint::new(&host, wanted))
    };
    let proxy = relays.tcp_by(&Endpoint::new(&lan.namespace, (GATEWAY, 0)), route)?;
    let (Firewall::Iptables(program) | Firewall::Nftables(program)) = &spec.firewall;
    for rule in redirect_rules(proxy, &own, &spec.firewall) {
        let output = lan.namespace.within(|| Command::new(program).args(rule.split(' ')).output())?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim()));
        }
    }
    Ok(())
}

/// The host's loopback stays closed, except for the shared ports.
fn is_outside(address: Ipv4Addr, own: &[Ipv4Net]) -> bool {
    !address.is_loopback() && !address.is_unspecified() && !own.iter().any(|range| range.contains(&address))
}

/// The arguments of each call of the firewall's program.
fn redirect_rules(proxy: SocketAddr, own: &[Ipv4Net], firewall: &Firewall) -> Vec<String> {
    let (port, own) = (proxy.port(), Vec::from_iter(own.iter().map(Ipv4Net::to_string)));
    match firewall {
        Firewall::Iptables(_) => vec![
            format!("-w -t nat -A PREROUTING -d {} -j RETURN", own.join(",")),
            format!("-w -t nat -A PREROUTING -p tcp -j REDIRECT --to-ports {port}"),
        ],
        Firewall::Nftables(_) => vec![format!(
            "add table ip localkube; add chain ip localkube egress {{ type nat hook prerouting priority 0; }}; \
            add rule ip localkube egress ip daddr != {} ip protocol tcp redirect to :{port}",
            own.join(" ip daddr != ")
        )],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_cannot_name_the_hosts_loopback() {
        let addresses = [[127, 0, 0, 1], [127, 9, 9, 9], [0, 0, 0, 0], GATEWAY.octets(), [192, 0, 2, 1]];
        assert_eq!(
            addresses.map(|octets| is_outside(octets.into(), &[RANGE])),
            [false, false, false, false, true]
        );
    }
}
