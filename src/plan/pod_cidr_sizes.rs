//! The size of each node's pod CIDR. Pods and routes depend on it, so it is fixed at the first start.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use ipnet::IpNet;

use super::overrides::Overrides;
use crate::base::diagnostic::Diagnostic;
use crate::base::origin::Sourced;
use crate::config::{Config, Ranges};
use crate::state::{Membership, Stored};

/// The gateway, and the first and the last address.
const RESERVED: u64 = 3;

#[derive(Clone, Debug, Default)]
pub struct PodCidrSizes {
    /// By the pod range.
    prefixes: BTreeMap<IpNet, u8>,
    /// The sizes that match the settings. If a cluster has recorded no size, a mismatch is only a warning.
    pub to_record: BTreeMap<IpNet, u8>,
    /// Whether `migrate-network` is changing a size.
    pub are_resized: bool,
}

impl PodCidrSizes {
    pub(super) fn resolve(
        config: &Config,
        pods: &Sourced<Ranges>,
        stored: &Stored,
        overrides: &mut Overrides,
    ) -> Self {
        let (mut cidrs, max_pods) = (Self::default(), max_pods(config));
        for range in pods.value.iter() {
            let is_recorded = stored.node_prefixes.contains_key(&range);
            // The first release ignored a size that does not fit.
            let may_be_unfit = stored.has_data() && !is_recorded;
            let given = given_prefix(config, pods, range, may_be_unfit).unwrap_or_else(|problem| {
                overrides.problems.extend(config.divides_pod_range().then_some(problem));
                None
            });
            let is_unfit = given.is_none() && given_arg(config, range).is_some();
            let kept = stored
                .node_prefixes
                .get(&range)
                .copied()
                .or(stored.pod_cidr.contains(&range).then(|| default_prefix(range)));
            let kept = kept.filter(|_| config.divides_pod_range());
            let holds = |prefix: &u8| {
                max_pods.as_ref().is_none_or(|limit| capacity(range, *prefix) >= limit.value.get().into())
            };
            let fitting = || (range.prefix_len()..=default_prefix(range)).rev().find(holds);
            let wanted = given.as_ref().map(|given| given.value).or(kept.filter(holds)).or_else(fitting);
            let wanted = wanted.unwrap_or(range.prefix_len());
            let prefix = kept.filter(|_| !stored.allows_cidr_change).unwrap_or(wanted);

            let is_tolerated = kept.is_some() && !is_recorded && !stored.allows_cidr_change;
            let diagnostic = |title: String| {
                if is_tolerated { Diagnostic::warning(title) } else { Diagnostic::error(title) }
            };
            let or_migrate = match stored.server {
                Some(_) => String::new(),
                None => format!(", or run `localkube migrate-network` to give each node a /{wanted}"),
            };
            let problem = match (&given, &max_pods) {
                (_, Some(limit)) if !holds(&wanted) => {
                    let (origin, size) = given.as_ref().map_or((&pods.origin, "`network.pod-cidr`"), |given| (&given.origin, "`node-cidr-mask-size`"));
                    Some(diagnostic(too_many(range, wanted)).at(&limit.origin, format!("this is {}", limit.value))
                        .at(origin, format!("this gives a node a /{wanted}"))
                        .help(format!("lower the kubelet's `max-pods`, or give each node more addresses with {size}")))
                }
                _ if prefix == wanted => None,
                (Some(given), _) => Some(diagnostic(format!("each node of this cluster has a /{prefix} of `network.pod-cidr`"))
                    .at(&given.origin, format!("this asks for a /{wanted}")).help(format!("remove `node-cidr-mask-size`{or_migrate}"))),
                (None, limit) => limit.as_ref().map(|limit| diagnostic(too_many(range, prefix)).at(&limit.origin, format!("this is {}", limit.value))
                    .note("`max-pods` and the controller-manager's `node-cidr-mask-size` set the size only at the first start")
                    .help(format!("lower `max-pods`{or_migrate}"))),
            };
            cidrs.prefixes.insert(range, prefix);
            cidrs.are_resized |= kept.is_some_and(|kept| kept != prefix);
            cidrs.to_record.extend(
                (problem.is_none() && !is_unfit && config.divides_pod_range()).then_some((range, prefix)),
            );
            overrides.problems.extend(problem);
        }
        cidrs
    }

    /// The server chooses the size.
    pub(super) fn of_worker(
        config: &Config,
        member: &Membership,
        stored: &Stored,
        problems: &mut Vec<Diagnostic>,
    ) -> Self {
        let (mut cidrs, cluster_settings) = (Self::default(), &member.cluster.cluster_settings);
        for range in cluster_settings.pod_cidr.iter().filter(|_| config.has_own_network()) {
            let mut pod_cidrs = member
                .pod_cidrs
                .iter()
                .chain(cluster_settings.server_node.iter().flat_map(|server| &server.pod_cidrs));
            let Some(prefix) = pod_cidrs.find(|pod_cidr| range.contains(*pod_cidr)).map(IpNet::prefix_len)
            else {
                continue;
            };
            cidrs.prefixes.insert(range, prefix);
            let Some(limit) =
                max_pods(config).filter(|limit| capacity(range, prefix) < limit.value.get().into())
            else {
                cidrs.to_record.insert(range, prefix);
                continue;
            };
            let is_tolerated = member.is_registered && !stored.node_prefixes.contains_key(&range);
            let title = too_many(range, prefix);
            problems.push(if is_tolerated { Diagnostic::warning(title) } else { Diagnostic::error(title) }
                .at(&limit.origin, format!("this is {}", limit.value))
                .help("lower `max-pods`; or on the server, set the controller-manager's `node-cidr-mask-size` and run `localkube migrate-network`"));
        }
        cidrs
    }

    pub fn prefix(&self, range: IpNet) -> u8 {
        self.prefixes.get(&range).copied().unwrap_or(default_prefix(range))
    }

    /// The pod CIDRs that nodes can have, in order.
    pub fn pod_cidrs_of(&self, range: IpNet) -> impl Iterator<Item = IpNet> + use<> {
        range.subnets(self.prefix(range)).into_iter().flatten()
    }
}

/// Kubernetes' default pod CIDR size, within its limits: no larger than the whole
/// range, and at most 2^16 of them.
fn default_prefix(range: IpNet) -> u8 {
    let usual = if range.addr().is_ipv4() { 24 } else { 64 };
    usual.clamp(range.prefix_len(), range.prefix_len() + 16)
}

fn capacity(range: IpNet, prefix: u8) -> u64 {
    2_u64.saturating_pow(range.max_prefix_len().saturating_sub(prefix).into()).saturating_sub(RESERVED)
}

fn too_many(range: IpNet, prefix: u8) -> String {
    format!(
        "a node's /{prefix} has addresses for {} pods, fewer than the kubelet's `max-pods`",
        capacity(range, prefix)
    )
}

/// The kubelet itself rejects a value that is not a number.
fn number<T: std::str::FromStr>(arg: Option<&Sourced<crate::config::Arg>>) -> Option<Sourced<T>> {
    Some(Sourced::new(arg?.value.0.last()?.trim().parse().ok()?, &arg?.origin))
}

/// Another pod network has its own ranges.
fn max_pods(config: &Config) -> Option<Sourced<NonZeroU32>> {
    number(config.kubelet.process.args.get("max-pods")).filter(|_| config.has_own_network())
}

/// With whether the arg is for the range's IP family. The controller-manager treats 0 as "not set".
fn given_arg(config: &Config, range: IpNet) -> Option<(Sourced<i64>, bool)> {
    let args = &config.controller_manager.process.args;
    let of_family = args.get(if range.addr().is_ipv4() {
        "node-cidr-mask-size-ipv4"
    } else {
        "node-cidr-mask-size-ipv6"
    });
    let given = number::<i64>(of_family.or(args.get("node-cidr-mask-size")))?;
    (given.value != 0).then_some((given, of_family.is_some()))
}

fn given_prefix(
    config: &Config,
    pods: &Sourced<Ranges>,
    range: IpNet,
    may_be_unfit: bool,
) -> Result<Option<Sourced<u8>>, Diagnostic> {
    let Some((given, is_for_family)) = given_arg(config, range) else { return Ok(None) };
    let allowed = range.prefix_len()..=range.max_prefix_len() - 2;
    let label = match u8::try_from(given.value) {
        _ if !is_for_family && pods.value.secondary.is_some() => {
            "with two pod ranges, use `node-cidr-mask-size-ipv4` and `node-cidr-mask-size-ipv6`".to_owned()
        }
        Ok(prefix) if allowed.contains(&prefix) => return Ok(Some(Sourced::new(prefix, &given.origin))),
        _ => format!("expected {} to {}", allowed.start(), allowed.end()),
    };
    let title = "`node-cidr-mask-size` does not fit the pod range";
    let problem = if may_be_unfit { Diagnostic::warning(title) } else { Diagnostic::error(title) };
    Err(problem.at(&given.origin, label).at(&pods.origin, format!("pods use {}", pods.value)))
}
