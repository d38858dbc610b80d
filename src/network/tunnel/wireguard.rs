//! Sets up the WireGuard interface, with the kernel's implementation or with wireguard-go.

use std::io;
use std::net::IpAddr;

use rtnetlink::{Handle, LinkUnspec, LinkWireguard};

pub use super::peer::Peer;
use super::peer::Update;
use super::{kernel, userspace};
use crate::host::network::{self, TUNNEL, with_netlink};
use crate::network::link;
use crate::state::{Layout, PrivateKey};

/// Leaves room for IPv4 or IPv6 outer headers on Ethernet.
pub const MTU: u32 = 1420;
pub const MISSING: &str =
    "this kernel has no WireGuard, and no working wireguard-go was found; install the package wireguard-go";

#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub port: u16,
    /// The host's own packets come from these, so that the peers accept them and answer through the tunnel.
    pub addresses: Vec<IpAddr>,
    /// Whether this host passes packets between other peers.
    pub is_relay: bool,
    pub peers: Vec<Peer>,
}

/// What the interface of this index has.
pub struct Applied(u32, Device);

/// Touches only the peers that differ, so the others keep their sessions.
pub async fn apply(
    device: &Device,
    layout: &Layout,
    is_userspace: bool,
    applied: &mut Option<Applied>,
) -> io::Result<()> {
    let index = with_netlink(&format!("set up {TUNNEL}"), async |handle: &Handle| {
        if !is_userspace && network::index_of(TUNNEL).is_none() {
            handle.link().add(LinkWireguard::new(TUNNEL).build()).execute().await?;
        }
        let index = network::index_of(TUNNEL).ok_or(rtnetlink::Error::RequestFailed)?;
        handle.link().set(LinkUnspec::new_with_index(index).mtu(MTU).build()).execute().await.map(|()| index)
    })
    .await?;
    let before = applied.take().filter(|Applied(old, _)| *old == index).map(|Applied(_, device)| device);
    let present = match &before {
        Some(before) => before.peers.iter().map(|peer| peer.key).collect(),
        None if is_userspace => userspace::peers().await?,
        None => kernel::peers().await?,
    };
    let key = || {
        PrivateKey::read(layout)
            .ok_or_else(|| io::Error::other("the WireGuard key is missing; restart the service"))
    };
    let is_new = before.as_ref().is_none_or(|before| before.port != device.port);
    let update = Update {
        identity: is_new.then(key).transpose()?.map(|key| (key, device.port)),
        removed: present.into_iter().filter(|key| device.peers.iter().all(|peer| peer.key != *key)).collect(),
        changed: device
            .peers
            .iter()
            .filter(|peer| before.as_ref().is_none_or(|old| !old.peers.contains(peer)))
            .collect(),
    };
    let updated = if is_userspace { userspace::update(&update).await } else { kernel::update(&update).await };
    updated.map_err(|error| {
        io::Error::other(format!("cannot set up WireGuard on UDP port {}: {error}", device.port))
    })?;
    with_netlink(&format!("start WireGuard on UDP port {}", device.port), async |handle: &Handle| {
        link::bring_up(handle, TUNNEL).await?;
        route(handle, index, device).await
    })
    .await?;
    if device.is_relay {
        device
            .addresses
            .iter()
            .try_for_each(|family| crate::network::interface::forward(*family).map(drop))?;
    }
    *applied = Some(Applied(index, device.clone()));
    Ok(())
}

async fn route(handle: &Handle, index: u32, device: &Device) -> Result<(), rtnetlink::Error> {
    for address in &device.addresses {
        link::add_address(handle, index, *address).await?;
    }
    let ranges = Vec::from_iter(device.peers.iter().flat_map(|peer| &peer.ranges).copied());
    for range in &ranges {
        link::add_route(handle, index, *range).await?;
    }
    link::delete_other_routes(handle, index, &ranges).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::PublicKey;

    fn sh(script: &str) -> String {
        let output = std::process::Command::new("bash").args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    #[tokio::test]
    #[ignore = "changes the host's network; tests/kernel-wireguard runs it"]
    async fn the_kernels_wireguard_talks_to_wg_in_an_emulated_machine() {
        assert!(std::env::var("IN_EMULATED_MACHINE").is_ok() && kernel::is_available().await);
        let layout = Layout::new("/run".as_ref());
        PrivateKey::create_if_missing(&layout).unwrap();
        let own = PrivateKey::read(&layout).unwrap().public();
        assert_eq!(sh("wg pubkey </run/wireguard.key"), own.to_string());
        let other = sh(&format!(
            "ip netns add other; ip link add lan up type veth peer name lan netns other; ip address add 192.0.2.1/24 dev lan
             ip -n other address add 192.0.2.2/24 dev lan; ip -n other link set lan up; ip -n other link add wg up type wireguard
             ip -n other address add 10.244.1.1/16 dev wg; ip -n other address add fd00:244:0:1::1/56 dev wg nodad
             wg genkey >/run/other.key
             ip netns exec other wg set wg private-key /run/other.key listen-port 8443 peer {own} allowed-ips 10.244.0.0/24,fd00:244::/64
             wg pubkey </run/other.key"
        ));
        let peer = |key, ranges: &[&str]| Peer {
            key,
            endpoint: "192.0.2.2:8443".parse().ok(),
            ranges: ranges.iter().map(|range| range.parse().unwrap()).collect(),
            keepalive_seconds: 0,
        };
        let idle = (2..250).map(|number| peer(PublicKey([number; 32]), &[&format!("10.244.{number}.0/24")]));
        let real = peer(other.clone().try_into().unwrap(), &["10.244.1.0/24", "fd00:244:0:1::/64"]);
        let addresses = ["10.244.0.1", "fd00:244::1"].map(|ip| ip.parse().unwrap()).into();
        let mut device = Device {
            port: 8443,
            addresses,
            is_relay: false,
            peers: [real].into_iter().chain(idle).collect(),
        };
        let (mut applied, ping) =
            (None, "ping -c 1 -W 10 -M do -s 1372 10.244.1.1; ping -c 1 -W 10 fd00:244:0:1::1");
        apply(&device, &layout, false, &mut applied).await.unwrap();
        sh(ping);
        assert_eq!(
            super::super::present_kind().await.unwrap(),
            Some(rtnetlink::packet_route::link::InfoKind::Wireguard)
        );

        // A restarted daemon drops the peers that have gone, and keeps the others' sessions.
        let handshake = format!("wg show localkube1 latest-handshakes | grep -F {other}");
        let before = sh(&handshake);
        device.peers.truncate(2);
        apply(&device, &layout, false, &mut None).await.unwrap();
        assert_eq!(
            (sh("wg show localkube1 peers | wc -l; ip route show dev localkube1 | wc -l"), sh(&handshake)),
            ("2\n2".to_owned(), before)
        );
        device.peers.remove(0);
        apply(&device, &layout, false, &mut applied).await.unwrap();
        sh("! ip netns exec other ping -c 1 -W 2 10.244.0.1");
    }
}
