//! The host's addresses, from netlink.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use futures_util::TryStreamExt;
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope};
use rtnetlink::packet_route::route::{RouteAttribute, RouteHeader, RouteMessage};
use rtnetlink::{Handle, RouteMessageBuilder};

/// Stable addresses of global scope. Those on the interface of the best default route come first.
pub async fn list() -> io::Result<Vec<IpAddr>> {
    let (connection, handle, _) = rtnetlink::new_connection()?;
    let connection = tokio::spawn(connection);
    let addresses = query(&handle).await;
    connection.abort();
    addresses.map_err(io::Error::other)
}

async fn query(handle: &Handle) -> Result<Vec<IpAddr>, rtnetlink::Error> {
    let mut default_routes = Vec::new();
    for family in
        [RouteMessageBuilder::<Ipv4Addr>::new().build(), RouteMessageBuilder::<Ipv6Addr>::new().build()]
    {
        let mut routes = handle.route().get(family).execute();
        while let Some(route) = routes.try_next().await? {
            default_routes.extend(default_route(&route).map(|found| (route.header.address_family, found)));
        }
    }
    let mut messages: Vec<AddressMessage> = handle.address().get().execute().try_collect().await?;
    messages.sort_by_key(|AddressMessage { header, .. }| {
        let own = default_routes
            .iter()
            .filter(|(family, route)| *family == header.family && route.interface == header.index);
        own.map(|(_, route)| route.metric).min().unwrap_or(u32::MAX)
    });
    Ok(messages.iter().filter_map(stable_address).collect())
}

struct DefaultRoute {
    interface: u32,
    metric: u32,
}

fn default_route(route: &RouteMessage) -> Option<DefaultRoute> {
    if route.header.destination_prefix_length != 0 || route.header.table != RouteHeader::RT_TABLE_MAIN {
        return None;
    }
    let (mut interface, mut metric) = (None, 0);
    for attribute in &route.attributes {
        match attribute {
            RouteAttribute::Oif(index) => interface = Some(*index),
            RouteAttribute::Priority(priority) => metric = *priority,
            _ => {}
        }
    }
    Some(DefaultRoute { interface: interface?, metric })
}

fn stable_address(message: &AddressMessage) -> Option<IpAddr> {
    let mut address = None;
    for attribute in &message.attributes {
        match attribute {
            // On a point-to-point link `Address` is the far end, and `Local` is ours.
            AddressAttribute::Local(local) => address = Some(*local),
            AddressAttribute::Address(only) => address = address.or(Some(*only)),
            _ => {}
        }
    }
    // For IPv6 the "secondary" bit marks a privacy address, which changes daily.
    let passing = AddressHeaderFlags::Secondary | AddressHeaderFlags::Dadfailed;
    address.filter(|address| {
        message.header.scope == AddressScope::Universe
            && !address.is_loopback()
            && !(address.is_ipv6() && message.header.flags.intersects(passing))
    })
}
