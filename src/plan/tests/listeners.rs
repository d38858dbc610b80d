use super::node::usual;
use super::*;

/// Every way to give each listener an address, and the port that it has if none comes with that.
const SPELLINGS: [(&str, u16); 20] = [
    ("daemon.address", 10280),
    ("etcd.address", 2379),
    ("etcd.args.listen-client-urls", 2379),
    ("etcd.peer-address", 2380),
    ("etcd.args.listen-peer-urls", 2380),
    ("etcd.args.listen-metrics-urls", 2381),
    ("apiserver.address", 8443),
    ("apiserver.args.bind-address", 8443),
    ("apiserver.insecure-address", 8080),
    ("apiserver.args.insecure-bind-address", 8080),
    ("controller-manager.address", 10257),
    ("controller-manager.args.bind-address", 10257),
    ("scheduler.address", 10259),
    ("scheduler.args.bind-address", 10259),
    ("kubelet.address", 10250),
    ("kubelet.args.address", 10250),
    ("kubelet.args.healthz-bind-address", 10248),
    ("proxy.metrics-bind-address", 10249),
    ("proxy.args.healthz-bind-address", 10256),
    ("dns.address", 1053),
];

#[test]
fn every_listener_accepts_every_address_form() {
    for (key, default_port) in SPELLINGS {
        for (given, ip, port) in [
            ("192.0.2.2", "192.0.2.2", default_port),
            ("192.0.2.2:9", "192.0.2.2", 9),
            ("::1", "[::1]", default_port),
            ("[::1]", "[::1]", default_port),
            ("[::]:9", "[::]", 9),
            (":9", "0.0.0.0", 9),
            ("localhost", "127.0.0.1", default_port),
            ("localhost:9", "127.0.0.1", 9),
        ] {
            let config =
                read(&["apiserver.insecure-port = 8080", &format!("{key} = \"{given}\"")]).unwrap().config;
            // A draft, because etcd must be on loopback and DNS must not.
            let (plan, _) = Plan::draft(&config, &usual(), &Stored::default()).unwrap();
            let mut own = plan.listeners().filter(|(_, table, _)| key.starts_with(table));
            assert!(
                own.any(|(.., listener)| listener.socket().to_string() == format!("{ip}:{port}")),
                "{key} = {given}"
            );
        }
    }
}

#[test]
fn without_tls_users_get_http_and_the_components_a_private_port() {
    let facts = usual();
    let plan = try_plan("[apiserver]\nport = 0\ninsecure-address = \":8080\"", &facts).unwrap();
    let private = facts.spare_port.port.to_string();
    let api = |name| flag(&plan, Component::ApiServer, name);
    assert_eq!((api("bind-address"), api("secure-port")), (vec!["127.0.0.1"], vec![private.as_str()]));
    assert_eq!(servers(&plan)[..2], ["http://127.0.0.1:8080"; 2]);
    assert_eq!(servers(&plan)[2..], vec![format!("https://127.0.0.1:{private}"); 5]);
    let awaits = child(&plan, Component::ApiServer).probe.awaits.clone().unwrap();
    assert_eq!(Probe::new(awaits).url(), "http://127.0.0.1:8080/readyz");
    assert!(plan.warnings[0].summary().contains("in-cluster clients cannot connect"));
}

#[test]
fn the_gateway_is_an_administrator_unless_a_user_or_groups_are_set() {
    assert!(plan("").gateway.is_none());
    for (text, expected) in [
        ("", "system:unsecured system:masters"),
        ("insecure-user = \"ci\"", "ci "),
        ("insecure-groups = [\"a\", \"b\"]", "system:unsecured a,b"),
    ] {
        let plan = plan(&format!("[apiserver]\ninsecure-port = 8080\n{text}"));
        let leaf = plan.leaves.iter().find(|leaf| leaf.name == "gateway-client").unwrap();
        assert_eq!(format!("{} {}", leaf.user, leaf.groups.join(",")), expected);
        assert_eq!((servers(&plan)[0].as_str(), plan.warnings.len()), ("https://127.0.0.1:8443", 0));
    }
}

#[test]
fn the_apiserver_reaches_etcd_through_a_socket_where_that_works() {
    let servers = |text: &str, facts: &Facts| {
        let plan = try_plan(text, facts).unwrap();
        let [server] = flag(&plan, Component::ApiServer, "etcd-servers")[..] else { panic!("{text}") };
        let listening = flag(&plan, Component::Etcd, "listen-client-urls").concat();
        assert!(listening.split(',').any(|url| url == server), "{text}");
        assert_eq!(listening.contains("unix:"), server.starts_with("unix:"), "{text}");
        assert_eq!(flag(&plan, Component::ApiServer, "etcd-keyfile").is_empty(), server.starts_with("unix:"));
        server.to_owned()
    };
    assert_eq!(servers("state-dir = '/srv/a'", &recent()), "unix:///srv/a/etcd.sock");
    let long = format!("state-dir = '/{}'", "a".repeat(97));
    for text in ["state-dir = '/srv/a b'", &long, "apiserver.args.etcd-servers = 'https://127.0.0.1:2379'"] {
        assert_eq!(servers(text, &recent()), "https://127.0.0.1:2379");
    }
    let mut old = recent();
    old.programs.get_mut(&Component::Etcd).unwrap().version = Version::new(3, 4, 23);
    assert_eq!(servers("etcd.args.listen-client-urls = 'https://[::1]:3379'", &old), "https://[::1]:3379");
}
