use proptest::prelude::*;
use semver::Version;

use super::identity::Route;
use super::*;
use crate::base::error::Error;
use crate::config::tests::{read, refusal};
use crate::host::network::HostNetwork;
use crate::host::ports::Reservation;
use crate::host::{Facts, Help, Program};

mod built_ins;
mod listeners;
pub mod node;
mod pod_cidr_sizes;
mod servers;
mod versions;

/// Facts for a control plane without a node.
fn facts(kubernetes_minor: u64, help: &str) -> Facts {
    let program = |component: Component| {
        let version = if component == Component::Etcd {
            Version::new(3, 5, 16)
        } else {
            Version::new(1, kubernetes_minor, 3)
        };
        (component, program(component, version, help))
    };
    Facts {
        hostname: Some("host".parse().unwrap()),
        network: HostNetwork {
            addresses: vec!["2001:db8::2".parse().unwrap(), "192.0.2.2".parse().unwrap()],
            ..HostNetwork::default()
        },
        programs: Component::CONTROL_PLANE.map(program).into(),
        node: None,
        external_etcd: None,
        wireguard_key: None,
        spare_port: Reservation::new().unwrap(),
        warnings: Vec::new(),
    }
}

fn program(component: Component, version: Version, help: &str) -> Program {
    Program {
        path: format!("/bin/{component}").into(),
        pinned: Default::default(),
        version,
        help: Help::parse(help),
        unknown_flags: Default::default(),
        unknown_gates: Default::default(),
        stamps: Vec::new(),
    }
}

fn recent() -> Facts {
    facts(
        34,
        "  --service-account-key-file stringArray\n  --shutdown-watch-termination-grace-period duration",
    )
}

fn try_plan(text: &str, facts: &Facts) -> Result<Plan, Error> {
    Plan::new(&read(&[text])?.config, facts, &Stored::default())
}

pub fn plan(text: &str) -> Plan {
    try_plan(text, &recent()).unwrap()
}

pub fn child(plan: &Plan, component: Component) -> &Child {
    plan.child(component).unwrap()
}

fn flag<'a>(plan: &'a Plan, component: Component, name: &str) -> Vec<&'a str> {
    child(plan, component).args.iter().filter_map(|arg| arg.strip_prefix(&format!("--{name}="))).collect()
}

fn servers(plan: &Plan) -> Vec<String> {
    let server = |kubeconfig: &Kubeconfig| match &kubeconfig.route {
        Route::Tls(access) | Route::SelfContained(access) => access.server.url(),
        Route::Plain(server) => server.plain_url(),
    };
    plan.kubeconfigs.iter().map(server).collect()
}

fn sans(plan: &Plan) -> Vec<String> {
    plan.leaves
        .iter()
        .find(|leaf| leaf.name == "apiserver")
        .unwrap()
        .sans
        .iter()
        .map(ToString::to_string)
        .collect()
}

#[test]
fn the_default_plan() {
    let plan = plan("");
    let children = plan
        .children
        .iter()
        .map(|child| format!("{}\n  probe {}\n", child.argv().join("\n  "), child.probe.url()));
    let leaves = plan
        .leaves
        .iter()
        .map(|leaf| format!("{}: {:?} {} {:?}\n", leaf.name, leaf.authority, leaf.user, leaf.groups));
    insta::assert_snapshot!(children.chain(leaves).chain([sans(&plan).join(" ")]).collect::<String>());
    assert!(plan.warnings.is_empty());
}

#[test]
fn the_control_loops_run_on_one_thread_unless_told_otherwise() {
    let plan = plan("scheduler.env.GOMAXPROCS = 4");
    let threads = |component| child(&plan, component).env.get("GOMAXPROCS").map(|count| count.expose());
    assert_eq!(Component::CONTROL_PLANE.map(threads), [None, None, Some("1"), Some("4")]);
}

#[test]
fn either_of_etcds_timings_replaces_both_defaults() {
    let timings = |text| {
        let plan = plan(text);
        ["heartbeat-interval", "election-timeout"].map(|name| flag(&plan, Component::Etcd, name).concat())
    };
    assert_eq!(timings(""), ["50", "250"]);
    assert_eq!(timings("etcd.args.heartbeat-interval = 150"), ["150", ""]);
    assert_eq!(timings("etcd.args.election-timeout = 2000"), ["", "2000"]);
}

proptest! {
    #![proptest_config(crate::seeded(128))]

    #[test]
    fn everything_follows_the_effective_listener(
        address in prop::sample::select(vec!["0.0.0.0", "::", "127.0.0.1", "::1", "192.0.2.7", "2001:db8::7"]),
        port in 20_000..=u16::MAX,
        address_key in prop::sample::select(vec!["address", "args.bind-address", "args.bind_address"]),
        port_key in prop::sample::select(vec!["port", "args.secure-port", "args.--secure-port"]),
    ) {
        let plan = plan(&format!("[apiserver]\n{address_key} = \"{address}\"\n{port_key} = {port}"));
        let dialled = if ["0.0.0.0", "::"].contains(&address) { "127.0.0.1" } else { address };
        let url = if dialled.contains(':') { format!("https://[{dialled}]:{port}") } else { format!("https://{dialled}:{port}") };

        prop_assert_eq!(flag(&plan, Component::ApiServer, "bind-address"), [address]);
        prop_assert_eq!(flag(&plan, Component::ApiServer, "secure-port"), [port.to_string()]);
        prop_assert_eq!(child(&plan, Component::ApiServer).probe.url(), format!("{url}/readyz"));
        let awaits = child(&plan, Component::ControllerManager).probe.awaits.clone().unwrap();
        prop_assert_eq!([&Probe::new(awaits).url(), &plan.api.server.url()], [&url; 2]);
        prop_assert_eq!(servers(&plan), vec![url; 4]);
        prop_assert!(sans(&plan).contains(&dialled.to_owned()));
    }
}

#[test]
fn the_other_listeners_follow_their_args_too() {
    let plan =
        plan("etcd.args.listen-client-urls = \"https://[::1]:3379\"\nscheduler.args.secure-port = 999");
    assert_eq!(flag(&plan, Component::Etcd, "advertise-client-urls"), ["https://[::1]:3379"]);
    assert_eq!(child(&plan, Component::Etcd).probe.url(), "https://[::1]:3379/health?exclude=NOSPACE");
    assert_eq!(child(&plan, Component::Scheduler).probe.url(), "https://127.0.0.1:999/readyz");
}

#[test]
fn only_a_wildcard_puts_the_hosts_addresses_in_the_certificate() {
    assert!(sans(&plan("")).contains(&"192.0.2.2".to_owned()));
    let bound =
        sans(&plan("[apiserver]\naddress = \"localhost\"\nextra-sans = [\"*.Example.com\", \"192.0.2.9\"]"));
    assert!(!bound.contains(&"192.0.2.2".to_owned()));
    assert!(bound.ends_with(&["*.example.com".to_owned(), "192.0.2.9".to_owned()]));
}

#[test]
fn a_host_with_only_loopback_advertises_it_without_endpoints() {
    let plan = try_plan("", &Facts { network: HostNetwork::default(), ..recent() }).unwrap();
    assert_eq!(flag(&plan, Component::ApiServer, "advertise-address"), ["127.0.0.1"]);
    assert_eq!(flag(&plan, Component::ApiServer, "endpoint-reconciler-type"), ["none"]);
}

#[test]
fn addresses_follow_the_service_range_wherever_it_is_set() {
    for key in [
        "network.service-cidr",
        "apiserver.args.service-cluster-ip-range",
        "controller-manager.args.service-cluster-ip-range",
    ] {
        let plan = plan(&format!("{key} = \"10.10.240.0/24\""));
        assert_eq!(plan.cluster.network.dns_ip.to_string(), "10.10.240.10");
        assert!(sans(&plan).contains(&"10.10.240.1".to_owned()));
        for component in [Component::ApiServer, Component::ControllerManager] {
            assert_eq!(flag(&plan, component, "service-cluster-ip-range"), ["10.10.240.0/24"]);
        }
    }
    let plan = plan("network.service-cidr = \"fd00::/112\"\nnetwork.pod-cidr = \"fd01::/32\"");
    assert_eq!(flag(&plan, Component::ApiServer, "advertise-address"), ["2001:db8::2"]);
    assert_eq!(flag(&plan, Component::ControllerManager, "node-cidr-mask-size"), ["48"]);
}

#[test]
fn the_service_range_of_an_existing_cluster_is_fixed() {
    let stored = plan("").to_store;
    assert!(Plan::new(&read(&[""]).unwrap().config, &recent(), &stored).is_ok());
    let edited = read(&["network.service-cidr = \"10.0.0.0/24\""]).unwrap().config;
    assert!(refusal(Plan::new(&edited, &recent(), &stored)).contains("back to \"10.96.0.0/12\""));
}

#[test]
fn args_replace_defaults_and_extend_lists() {
    let plan = plan(
        "feature-gates.A = true\n[apiserver.args]\nallow-privileged = false\nservice-account-key-file = [\"/a,1\", \"/b\"]\n\
         enable-admission-plugins = \"X, Y\"\nauthorization-mode = [\"RBAC\", \"Webhook\"]\nfeature-gates = \"B=false\"\n\
         runtime-config = [\"a=true\", \"b=false\"]\noidc-username-prefix = \"$(x) 'y'\"",
    );
    let api = |name| flag(&plan, Component::ApiServer, name);
    assert_eq!(api("allow-privileged"), ["false"]);
    assert_eq!(
        api("service-account-key-file"),
        ["/var/lib/localkube/generated/service-account.pub", "/a,1", "/b"]
    );
    assert_eq!(api("enable-admission-plugins"), ["NodeRestriction,X,Y"]);
    assert_eq!(api("authorization-mode"), ["Node,RBAC,Webhook"]);
    assert_eq!(api("feature-gates"), ["A=true,B=false"]);
    assert_eq!(api("runtime-config"), ["a=true,b=false"]);
    assert_eq!(api("oidc-username-prefix"), ["$(x) 'y'"]);
    assert_eq!(flag(&plan, Component::Scheduler, "feature-gates"), ["A=true"]);
}

#[test]
fn invalid_settings_are_rejected_with_their_line() {
    for (text, expected) in [
        ("apiserver.port = 0", "no listener"),
        ("apiserver.args.secure-port = 0", "no listener"),
        ("scheduler.args.secure-port = 0", "from 1 to 65535"),
        ("apiserver.insecure-port = 8443", "the plain-HTTP gateway listens on 127.0.0.1:8443"),
        ("etcd.args.listen-metrics-urls = \"localhost:10259\"", "two listeners use port 10259"),
        ("scheduler.args = { bind-address = \":1\", secure-port = 2 }", "given two ports"),
        ("scheduler.args.write-config-to = \"/a\"", "write the file and exit"),
        ("apiserver.port = 2379", "two listeners use port 2379"),
        ("etcd.address = \"0.0.0.0\"", "loopback only"),
        ("etcd.args.listen-peer-urls = \"https://192.0.2.2:2380\"", "loopback only"),
        ("etcd.args.listen-client-urls = \"http://127.0.0.1:2379\"", "always uses TLS"),
        ("etcd.args.client-cert-auth = false", "managed by localkube"),
        ("etcd.args.config-file = \"/a\"", "managed by localkube"),
        ("etcd.env.ETCD_CONFIG_FILE = \"/a\"", "set `config-file` in [etcd.args]"),
        ("apiserver.args.client-ca-file = \"/a\"", "managed by localkube"),
        ("apiserver.args.encryption-provider-config = \"\"", "managed by localkube"),
        ("scheduler.args.version = true", "print and exit"),
        ("network.pod-cidr = \"10.100.0.0/16\"", "overlaps"),
        ("network.service-cidr = \"10.0.0.0/31\"", "too small"),
        ("network.dns-ip = \"10.96.0.1\"", "other than the API's"),
    ] {
        let report = refusal(try_plan(text, &recent()));
        assert!(report.contains(expected) && report.contains("/etc/localkube.toml:1"), "{text}: {report}");
    }
}

#[test]
fn overridden_and_unsafe_settings_cause_warnings() {
    for (text, expected) in [
        ("apiserver.port = 1\napiserver.args.secure-port = 2", "overridden"),
        ("apiserver.args.authorization-mode = \"AlwaysAllow\"", "may do anything"),
        ("apiserver.args.authorization-config = \"/a\"", "controls authorization"),
        ("etcd.args.listen-metrics-urls = \"http://0.0.0.0:2381\"", "open to the network"),
        ("controller-manager.args.controllers = \"*,-serviceaccount\"", "default service account"),
        ("controller-manager.args.controllers = [\"namespace\"]", "default service account"),
        ("etcd.args.unsafe-no-fsync = true", "power cut"),
        ("apiserver.args.service-account-lookup = 0", "stay valid"),
        ("apiserver.args.disable-admission-plugins = \"A,ServiceAccount\"", "skips basic checks"),
        ("apiserver.args.runtime-config = \"api/all=false\"", "stable APIs"),
        ("scheduler.args.authorization-always-allow-paths = \"/metrics\"", "anyone may read"),
        ("apiserver.insecure-address = \"::\"", "no effect while `insecure-port` is 0"),
        (
            "apiserver.insecure-address = \":8080\"",
            "anyone who reaches 0.0.0.0:8080 acts as an administrator",
        ),
        ("node.ip = \"192.0.2.200\"", "not an address of this host"),
    ] {
        assert!(plan(text).warnings[0].summary().contains(expected), "{text}");
    }
}

#[test]
fn flags_follow_what_the_binary_supports() {
    let old = try_plan("role = 'control-plane'", &facts(18, "  --port int")).unwrap();
    assert_eq!(flag(&old, Component::Scheduler, "port"), ["0"]);
    assert!(flag(&old, Component::ApiServer, "shutdown-watch-termination-grace-period").is_empty());
    assert!(flag(&plan(""), Component::Scheduler, "port").is_empty());
    assert!(refusal(try_plan("", &facts(17, ""))).contains("1.17.3 is too old"));
}

#[test]
fn streamed_lists_are_off_on_an_etcd_that_cannot_serve_them() {
    let mut facts = facts(
        34,
        "  kube:WatchList=true|false (BETA - default=true)\n  WatchListClient=true|false (BETA - default=false)",
    );
    let gates = |text, facts: &Facts| {
        flag(&try_plan(text, facts).unwrap(), Component::ApiServer, "feature-gates").concat()
    };
    assert_eq!(gates("", &facts), "");
    facts.programs.get_mut(&Component::Etcd).unwrap().version = Version::new(3, 4, 23);
    assert_eq!(gates("", &facts), "WatchList=false");
    assert_eq!(gates("feature-gates.WatchList = true", &facts), "WatchList=true");
}

#[test]
fn the_shipped_examples_are_accepted() {
    let examples: Vec<_> =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/etc/examples")).unwrap().collect();
    assert!(!examples.is_empty());
    for example in examples {
        assert!(plan(&std::fs::read_to_string(example.unwrap().path()).unwrap()).warnings.is_empty());
    }
}
