//! The interface that holds the pods' gateway address even while there is no pod. It is a bridge
//! without ports, because not every kernel has dummy interfaces.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use rtnetlink::packet_route::address::AddressHeaderFlags;
use rtnetlink::{Handle, LinkBridge, RouteMessageBuilder};

use crate::config::Ranges;
use crate::host::network::{OWN_INTERFACE, own_interface, with_netlink};
use crate::plan::Node;

/// Unusual, so that ours replaces only its own earlier self.
const ROUTE_METRIC: u32 = 8443;

pub async fn prepare(node: &Node, services: &Ranges) -> io::Result<()> {
    if node.subnets.is_empty() {
        return remove().await;
    }
    with_netlink(&format!("set up {OWN_INTERFACE}"), async |handle: &Handle| {
        if own_interface().is_none() {
            handle.link().add(LinkBridge::new(OWN_INTERFACE).up().build()).execute().await?;
        }
        let index = own_interface().ok_or(rtnetlink::Error::RequestFailed)?;
        for subnet in &node.subnets {
            let mut request = handle
                .address()
                .add(index, subnet.gateway, IpNet::from(subnet.gateway).prefix_len())
                .replace();
            // Until duplicate detection has timed out, nothing could listen on the address.
            request.message_mut().header.flags |= AddressHeaderFlags::Nodad;
            request.execute().await?;
        }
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

pub async fn remove() -> io::Result<()> {
    let Some(index) = own_interface() else { return Ok(()) };
    with_netlink(&format!("remove {OWN_INTERFACE}"), async |handle: &Handle| {
        handle.link().del(index).execute().await
    })
    .await
}
