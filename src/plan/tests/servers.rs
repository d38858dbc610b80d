use super::*;
use crate::state::{Server, ServerMembership, ServerStage, Stored};

fn plan_with(text: &str, facts: &Facts, stage: ServerStage, others: Vec<Server>) -> Result<Plan, Error> {
    let config = read(&["role = 'control-plane'\napiserver.accept-workers = true", text])?.config;
    let member =
        ServerMembership { id: text.len().to_string(), stage, others, ..ServerMembership::default() };
    Plan::new(&config, facts, &Stored { server: Some(member), ..Stored::default() })
}

fn first_server() -> Server {
    let text = "node = { name = 'first', ip = '192.0.2.1' }";
    plan_with(text, &recent(), ServerStage::Member, Vec::new()).unwrap().own_entry.unwrap()
}

fn flag(plan: &Plan, component: Component, name: &str) -> String {
    plan.child(component).unwrap().items(name).join(",")
}

#[test]
fn leader_election_and_etcds_network_listeners_come_with_the_second_server() {
    let alone = plan_with("", &recent(), ServerStage::Member, Vec::new()).unwrap();
    assert_eq!(flag(&alone, Component::Scheduler, "leader-elect"), "false");
    assert_eq!(flag(&alone, Component::Etcd, "listen-peer-urls"), "https://127.0.0.1:2380");
    let [joining, member] = [ServerStage::Joining, ServerStage::Member]
        .map(|stage| plan_with("", &recent(), stage, vec![first_server()]).unwrap());
    assert_eq!(flag(&member, Component::Scheduler, "leader-elect"), "true");
    assert_eq!(flag(&member, Component::Etcd, "listen-peer-urls"), "https://192.0.2.2:2380");
    assert_eq!(flag(&joining, Component::ApiServer, "etcd-servers"), "https://192.0.2.1:2379");
    assert_eq!(Vec::from_iter(joining.restarts_for(&member)), [Component::ApiServer]);
    assert!(!alone.restarts_for(&member).contains(&Component::ApiServer));
}

#[test]
fn a_changeable_setting_may_differ_only_after_the_join() {
    let with = |text, stage| plan_with(text, &recent(), stage, vec![first_server()]);
    for text in ["network.policy = false", "dns.hosts.'nas.home' = '192.0.2.9'", "network.tunnel = 'vxlan'"] {
        assert!(
            refusal(with(text, ServerStage::Candidate)).contains("differs from the server first"),
            "{text}"
        );
        assert!(
            with(text, ServerStage::Member)
                .unwrap()
                .warnings
                .iter()
                .any(|each| each.summary().contains("differs"))
        );
    }
    for text in ["network.dns-domain = 'mine'", "apiserver.args.service-cluster-ip-range = '10.97.0.0/16'"] {
        assert!(refusal(with(text, ServerStage::Member)).contains(text), "{text}");
    }
}

#[test]
fn servers_differ_by_at_most_one_minor_version_and_join_with_the_same() {
    let with = |minor, stage| plan_with("", &facts(minor, ""), stage, vec![first_server()]);
    assert_eq!(
        with(35, ServerStage::Member).unwrap().task_settings.admission.unwrap().info.kubernetes.minor,
        34
    );
    assert!(refusal(with(36, ServerStage::Member)).contains("Kubernetes 1.36.3 cannot run beside 1.34.3"));
    assert!(refusal(with(35, ServerStage::Candidate)).contains("install Kubernetes 1.34"));
}

#[test]
fn a_cluster_that_exists_keeps_vxlan() {
    let config = read(&["role = 'control-plane'"]).unwrap().config;
    let tunnel = |stored: &Stored| Plan::new(&config, &recent(), stored).unwrap().to_store;
    let new = tunnel(&Stored::default());
    assert_eq!(tunnel(&new).tunnel, Some(crate::config::TunnelKind::WireGuard));
    assert_eq!(tunnel(&Stored { tunnel: None, ..new }).tunnel, Some(crate::config::TunnelKind::Vxlan));
}

#[test]
fn a_migration_leaves_out_the_virtual_ip() {
    let sources = crate::config::tests::sources(&["apiserver.virtual-ip = '192.0.2.100'"]);
    let plan = Plan::for_maintenance(&sources, super::recent(), &Stored::default()).unwrap();
    assert!(plan.cluster.api.tls.address.value.is_loopback());
}
