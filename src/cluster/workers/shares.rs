//! Gives each node a share of the pod range that no other has.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::cluster::nodes;
use crate::plan::{Reception, intersect, shares_of};
use crate::state::Terms;

pub struct Allotter<'a> {
    reception: &'a Reception,
    /// By uid. The copy of the nodes can be behind on what has just been given.
    promised: BTreeMap<Option<String>, Vec<IpNet>>,
}

impl<'a> Allotter<'a> {
    pub fn new(reception: &'a Reception) -> Self {
        Self { reception, promised: BTreeMap::new() }
    }

    /// Each node that lacks its shares, with those unless none is left.
    pub fn allot(
        &mut self,
        present: &[Arc<Node>],
        may_have: impl Fn(&Node) -> bool,
    ) -> Vec<(Arc<Node>, Option<Vec<IpNet>>)> {
        let terms = &self.reception.info.terms;
        self.promised.retain(|uid, _| present.iter().any(|node| node.uid() == *uid));
        let is_ours = |node: &Node| {
            self.reception.allots_shares && (terms.server_node.is_some() || nodes::is_worker(node))
        };
        let lacking =
            present.iter().filter(|node| is_ours(node) && may_have(node) && nodes::shares(node).is_empty());
        let mut allotted = Vec::new();
        for node in lacking {
            let own = terms.server_node.as_ref().filter(|server| server.name == node.name_any());
            let settled = own.map(|server| &server.shares).or(self.promised.get(&node.uid())).cloned();
            let shares =
                settled.or_else(|| first_free(terms, present, self.promised.values().flatten().copied()));
            self.promised.extend(shares.clone().map(|shares| (node.uid(), shares)));
            allotted.push((node.clone(), shares));
        }
        allotted
    }
}

/// One of each range.
pub fn first_free(
    terms: &Terms,
    present: &[Arc<Node>],
    also_taken: impl Iterator<Item = IpNet>,
) -> Option<Vec<IpNet>> {
    let servers = terms.server_node.iter().flat_map(|server| server.shares.clone());
    let taken: Vec<_> =
        present.iter().flat_map(|node| nodes::shares(node)).chain(servers).chain(also_taken).collect();
    let is_free = |share: &IpNet| !taken.iter().any(|other| intersect(*share, *other));
    terms.pod_cidr.iter().map(|range| shares_of(range).find(is_free)).collect()
}
