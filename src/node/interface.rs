//! The interface that holds the pods' gateway address even while there is no pod. It is a bridge
//! without ports, because not every kernel has dummy interfaces.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use rtnetlink::packet_route::address::AddressHeaderFlags;
use rtnetlink::{Handle, LinkBridge, RouteMessageBuilder};

use crate::config::Ranges;
use crate::host::network::{OWN_INTERFACE, TUNNEL, index_of, with_netlink};
use crate::plan::Node;

/// Unusual, so that ours replaces only its own earlier self.
const ROUTE_METRIC: u32 = 8443;

pub async fn prepare(node: &Node, services: &Ranges) -> io::Result<()> {
    if node.subnets.is_empty() {
        return remove().await;
    }
    with_netlink(&format!("set up {OWN_INTERFACE}"), async |handle: &Handle| {
        if index_of(OWN_INTERFACE).is_none() {
            handle.link().add(LinkBridge::new(OWN_INTERFACE).up().build()).execute().await?;
        }
        let index = index_of(OWN_INTERFACE).ok_or(rtnetlink::Error::RequestFailed)?;
        add_gateways(handle, index, node).await?;
        // The host needs some route to a Service before the firewall can redirect the packet, and it
        // may have no default one. This also keeps packets for a Service that is gone on the host.
        for range in services.iter() {
            let route =
                RouteMessageBuilder::<IpAddr>::new().destination_prefix(range.addr(), range.prefix_len());
            let route = route
                .map_err(|_| rtnetlink::Error::RequestFailed)?
                .output_interface(index)
                .priority(ROUTE_METRIC)
                .build();
            handle.route().add(route).replace().execute().await?;
        }
        Ok(())
    })
    .await
}

pub(super) async fn add_gateways(handle: &Handle, index: u32, node: &Node) -> Result<(), rtnetlink::Error> {
    for subnet in &node.subnets {
        let mut request =
            handle.address().add(index, subnet.gateway, IpNet::from(subnet.gateway).prefix_len()).replace();
        // Until duplicate detection has timed out, nothing could listen on the address.
        request.message_mut().header.flags |= AddressHeaderFlags::Nodad;
        request.execute().await?;
    }
    Ok(())
}

/// The tunnel too.
pub async fn remove() -> io::Result<()> {
    delete(TUNNEL).await?;
    delete(OWN_INTERFACE).await
}

pub(super) async fn delete(interface: &str) -> io::Result<()> {
    let Some(index) = index_of(interface) else { return Ok(()) };
    with_netlink(&format!("remove {interface}"), async |handle: &Handle| {
        handle.link().del(index).execute().await
    })
    .await
}
