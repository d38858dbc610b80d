//! localkube's own few firewall rules, and the removal of those that its components add.

use std::io;
use std::path::{Path, PathBuf};

use ipnet::IpNet;

use crate::component::Component;
use crate::host::tool;
use crate::host::{Firewall, locate};
use crate::plan::{Node, Plan};

const MARK: &str = "-m comment --comment localkube";

pub async fn prepare(plan: &Plan, node: &Node) -> io::Result<()> {
    let ranges: Vec<_> =
        plan.cluster.network.pods.value.iter().filter(|_| !node.subnets.is_empty()).collect();
    match &node.firewall {
        Firewall::Nftables(nft) => {
            let masquerade = |range: &IpNet| {
                let ip = if range.addr().is_ipv4() { "ip" } else { "ip6" };
                format!(
                    "add rule inet localkube outbound {ip} saddr {range} {ip} daddr != {range} masquerade\n"
                )
            };
            let chain = "add chain inet localkube outbound { type nat hook postrouting priority srcnat; }";
            let script = format!(
                "add table inet localkube\n{chain}\nflush table inet localkube\n{}",
                String::from_iter(ranges.iter().map(masquerade))
            );
            tool::run(nft, &["-f", "-"], script.as_bytes()).await.map(drop)
        }
        Firewall::Iptables(iptables) => {
            let served = plan.children.iter().filter(|child| {
                matches!(child.component, Component::ApiServer | Component::Kubelet | Component::Dns)
            });
            let ports: Vec<_> = served
                .flat_map(|child| &child.listeners)
                .map(|listener| listener.port.value.to_string())
                .collect();
            for range in ranges {
                let tables = Tables::of(iptables, range.addr().is_ipv4());
                let stale = removal(&tables.save().await?, |_| false);
                tables.restore(&(stale + &rules(range, &ports.join(",")))).await?;
            }
            Ok(())
        }
    }
}

/// Appended: that overcomes the policy of DROP that Docker and ufw set, and none of anybody's rules.
fn rules(pods: IpNet, ports: &str) -> String {
    let lines = [
        "*filter".to_owned(),
        format!("-A FORWARD -s {pods} {MARK} -j ACCEPT"),
        format!("-A FORWARD -d {pods} -m conntrack --ctstate RELATED,ESTABLISHED,DNAT {MARK} -j ACCEPT"),
        format!("-A INPUT -s {pods} -p tcp -m multiport --dports {ports} {MARK} -j ACCEPT"),
        format!("-A INPUT -s {pods} -p udp -m multiport --dports {ports} {MARK} -j ACCEPT"),
        "COMMIT\n*nat".to_owned(),
        format!("-A POSTROUTING -s {pods} ! -d {pods} {MARK} -j MASQUERADE"),
        "COMMIT\n".to_owned(),
    ];
    lines.join("\n")
}

/// With both tools, since the one in use may have changed over the cluster's life.
pub async fn remove(bin_dirs: &[PathBuf], kube_proxys_too: bool) -> io::Result<()> {
    if let Ok(iptables) = locate("iptables", bin_dirs) {
        for tables in [true, false].map(|is_ipv4| Tables::of(&iptables, is_ipv4)) {
            // A kernel without IPv6 has no such tables to list.
            let Ok(saved) = tables.save().await else { continue };
            let host_ports = own_host_port_chains(&saved);
            tables
                .restore(&removal(&saved, |chain| {
                    (kube_proxys_too && chain.starts_with("KUBE-")) || host_ports.contains(&chain)
                }))
                .await?;
        }
    }
    if let Ok(nft) = locate("nft", bin_dirs) {
        let listed = tool::run(&nft, &["list", "tables"], tokio::io::empty()).await?;
        let own = listed.lines().filter(|table| {
            table.ends_with(" localkube") || (kube_proxys_too && table.ends_with(" kube-proxy"))
        });
        tool::run(
            &nft,
            &["-f", "-"],
            String::from_iter(own.map(|table| format!("delete {table}\n"))).as_bytes(),
        )
        .await?;
    }
    Ok(())
}

/// The portmap plugin's chains for our pods, and its shared ones if nobody else uses them.
fn own_host_port_chains(saved: &str) -> Vec<&str> {
    let jumps = saved.lines().filter(|line| line.starts_with("-A CNI-HOSTPORT-DNAT "));
    let (own, foreign): (Vec<_>, Vec<_>) = jumps.partition(|line| line.contains(r#"name: \"localkube\""#));
    let shared = ["CNI-HOSTPORT-DNAT", "CNI-HOSTPORT-MASQ", "CNI-HOSTPORT-SETMARK"]
        .into_iter()
        .filter(|_| foreign.is_empty());
    own.into_iter().filter_map(target).chain(shared).collect()
}

fn target(rule: &str) -> Option<&str> {
    rule.rsplit_once(" -j ")?.1.split(' ').next()
}

/// An iptables-restore script that deletes our marked rules, the `doomed` chains and the jumps to them.
fn removal(saved: &str, doomed: impl Fn(&str) -> bool) -> String {
    let (mut script, mut table, mut chains, mut rules) = (String::new(), "", Vec::new(), Vec::new());
    for line in saved.lines() {
        if line.starts_with('*') {
            table = line;
        } else if let Some(declared) = line.strip_prefix(':') {
            chains.extend(declared.split(' ').next().filter(|chain| doomed(chain)));
        } else if let Some(rule) = line.strip_prefix("-A ") {
            let in_doomed_chain = rule.split(' ').next().is_some_and(&doomed);
            if !in_doomed_chain && (rule.contains(&format!("{MARK} ")) || target(rule).is_some_and(&doomed)) {
                rules.push(format!("-D {rule}\n"));
            }
        } else if line == "COMMIT" && !(chains.is_empty() && rules.is_empty()) {
            let each_chain = |verb| String::from_iter(chains.iter().map(|chain| format!("{verb} {chain}\n")));
            script += &format!("{table}\n{}{}{}COMMIT\n", rules.concat(), each_chain("-F"), each_chain("-X"));
            (chains, rules) = (Vec::new(), Vec::new());
        }
    }
    script
}

/// The tools of one address family.
struct Tables {
    save: PathBuf,
    restore: PathBuf,
}

impl Tables {
    fn of(iptables: &Path, is_ipv4: bool) -> Self {
        let tool = |verb| {
            iptables.with_file_name(format!("{}-{verb}", if is_ipv4 { "iptables" } else { "ip6tables" }))
        };
        Self { save: tool("save"), restore: tool("restore") }
    }

    async fn save(&self) -> io::Result<String> {
        tool::run(&self.save, &[], tokio::io::empty()).await
    }

    async fn restore(&self, script: &str) -> io::Result<()> {
        tool::run(&self.restore, &["--noflush", "--wait", "10"], script.as_bytes()).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_runtimes_host_ports_are_left_alone() {
        let saved = r#"*nat
:CNI-HOSTPORT-DNAT - [0:0]
:CNI-DN-1 - [0:0]
:CNI-DN-2 - [0:0]
-A PREROUTING -j CNI-HOSTPORT-DNAT
-A POSTROUTING -m comment --comment localkube-of-someone -j ACCEPT
-A CNI-HOSTPORT-DNAT -m comment --comment "dnat name: \"localkube\" id: \"a\"" -j CNI-DN-1
-A CNI-HOSTPORT-DNAT -m comment --comment "dnat name: \"podman\" id: \"b\"" -j CNI-DN-2
-A CNI-DN-1 -j DNAT --to-destination 10.244.0.2:80
COMMIT
"#;
        let own = own_host_port_chains(saved);
        let expected = r#"*nat
-D CNI-HOSTPORT-DNAT -m comment --comment "dnat name: \"localkube\" id: \"a\"" -j CNI-DN-1
-F CNI-DN-1
-X CNI-DN-1
COMMIT
"#;
        assert_eq!(removal(saved, |chain| own.contains(&chain)), expected);
    }
}
