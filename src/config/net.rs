//! Settings that are addresses, ports, ranges and names.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU16;
use std::str::FromStr;

use ipnet::IpNet;

use super::value::{FromValue, Value};
use crate::origin::Origin;

impl FromValue for IpAddr {
    fn from_value(value: &Value, _: &Origin) -> Result<Self, String> {
        let text = value.string("an IP address in quotes")?.trim();
        // Never resolved: what `localhost` means on this host must not move a listener.
        if text == "localhost" {
            return Ok(Ipv4Addr::LOCALHOST.into());
        }
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let address = bare
            .parse::<IpAddr>()
            .map_err(|_| "expected an IP address without a port, such as \"127.0.0.1\" or \"::\"")?;
        Ok(address.to_canonical())
    }
}

/// A port where 0 has a meaning of its own.
impl FromValue for u16 {
    fn from_value(value: &Value, _: &Origin) -> Result<Self, String> {
        value.number("a port number from 0 to 65535")
    }
}

impl FromValue for NonZeroU16 {
    fn from_value(value: &Value, _: &Origin) -> Result<Self, String> {
        value.number("a port number from 1 to 65535")
    }
}

/// An address to listen on, with or without a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BindAddress {
    pub ip: IpAddr,
    pub port: Option<NonZeroU16>,
}

impl FromValue for BindAddress {
    fn from_value(value: &Value, origin: &Origin) -> Result<Self, String> {
        let expected = "an address such as \"127.0.0.1\", \"0.0.0.0:10249\" or \"[::]:10249\"";
        let with_port = |text: &str| {
            let (host, port) = text
                .trim()
                .rsplit_once(':')
                .filter(|(host, _)| !host.contains(':') || host.ends_with(']'))?;
            let host = Value::String(if host.is_empty() { "0.0.0.0" } else { host }.to_owned());
            Some(Self { ip: IpAddr::from_value(&host, origin).ok()?, port: Some(port.parse().ok()?) })
        };
        match IpAddr::from_value(value, origin) {
            Ok(ip) => Ok(Self { ip, port: None }),
            Err(_) => with_port(value.string(expected)?).ok_or_else(|| format!("expected {expected}")),
        }
    }
}

/// One address range, or one of each family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ranges {
    pub primary: IpNet,
    pub secondary: Option<IpNet>,
}

impl Ranges {
    pub fn iter(&self) -> impl Iterator<Item = IpNet> + use<> {
        std::iter::once(self.primary).chain(self.secondary)
    }
}

impl FromValue for Ranges {
    fn from_value(value: &Value, _: &Origin) -> Result<Self, String> {
        let mut ranges = Vec::new();
        for item in value.items() {
            for text in item.string("a range in quotes")?.split(',').map(str::trim) {
                let range: IpNet = text.parse().map_err(|_| "expected a range such as \"10.96.0.0/12\"")?;
                if range != range.trunc() {
                    return Err(format!("{range} has host bits set; did you mean \"{}\"?", range.trunc()));
                }
                ranges.push(range);
            }
        }
        match ranges[..] {
            [primary] => Ok(Self { primary, secondary: None }),
            [primary, other] if primary.addr().is_ipv4() != other.addr().is_ipv4() => {
                Ok(Self { primary, secondary: Some(other) })
            }
            _ => Err("expected one range, or one IPv4 and one IPv6 range".to_owned()),
        }
    }
}

/// With a comma between, as Kubernetes' flags take them.
impl fmt::Display for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(|range| range.to_string()).collect::<Vec<_>>().join(","))
    }
}

/// A DNS name, in lower case and without a final dot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DnsName(String);

impl FromStr for DnsName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
        match rustls::pki_types::DnsName::try_from(name.as_str()) {
            Ok(_) => Ok(Self(name)),
            Err(_) => Err(format!("{text:?} is not a DNS name")),
        }
    }
}

impl FromValue for DnsName {
    fn from_value(value: &Value, _: &Origin) -> Result<Self, String> {
        value.string("a DNS name")?.parse()
    }
}

impl fmt::Display for DnsName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A name that a server's certificate vouches for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum San {
    Dns(String),
    Ip(IpAddr),
}

impl FromValue for San {
    fn from_value(value: &Value, origin: &Origin) -> Result<Self, String> {
        let text = value.string("a DNS name or an IP address")?.trim();
        if text != "localhost"
            && let Ok(address) = IpAddr::from_value(value, origin)
        {
            return Ok(Self::Ip(address));
        }
        let (wildcard, name) = text.strip_prefix("*.").map_or(("", text), |name| ("*.", name));
        match name.parse::<DnsName>() {
            Ok(name) => Ok(Self::Dns(format!("{wildcard}{name}"))),
            Err(_) => Err(format!("{text:?} is neither a DNS name nor an IP address")),
        }
    }
}

impl fmt::Display for San {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => name.fmt(f),
            Self::Ip(address) => address.fmt(f),
        }
    }
}
