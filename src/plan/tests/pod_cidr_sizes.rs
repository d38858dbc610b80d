use super::node::{usual, with_node};
use super::*;

const MASK: &str = "controller-manager.args.node-cidr-mask-size";

/// The server's pod CIDR and the number of warnings, or the error.
fn pod_cidr(text: &str, stored: &Stored) -> Result<(String, usize), String> {
    let plan =
        Plan::new(&read(&[text]).unwrap().config, &usual(), stored).map_err(|error| error.summary())?;
    Ok((plan.cluster.topology.node().unwrap().pod_cidrs()[0].to_string(), plan.warnings.len()))
}

#[test]
fn args_set_the_pod_cidr_size_of_a_new_cluster() {
    for (text, expected) in [
        ("kubelet.args.max-pods = 253".to_owned(), "10.244.0.0/24"),
        ("kubelet.args.max-pods = 254".to_owned(), "10.244.0.0/23"),
        (format!("{MASK} = 22"), "10.244.0.0/22"),
        (format!("{MASK}-ipv4 = 26\nkubelet.args.max-pods = 60"), "10.244.0.0/26"),
    ] {
        assert_eq!(pod_cidr(&text, &Stored::default()), Ok((expected.to_owned(), 0)), "{text}");
    }
    for (text, expected) in [
        (format!("{MASK} = 24\nkubelet.args.max-pods = 500"), "addresses for 253 pods"),
        (
            "network.pod-cidr = '10.1.0.0/24'\nkubelet.args.max-pods = 500".to_owned(),
            "addresses for 253 pods",
        ),
        (format!("{MASK} = 15"), "does not fit the pod range"),
        (format!("{MASK} = 300"), "does not fit the pod range"),
    ] {
        assert!(pod_cidr(&text, &Stored::default()).unwrap_err().contains(expected), "{text}");
    }
}

#[test]
fn a_cluster_keeps_its_size_until_it_is_migrated() {
    let (recorded, large) = (with_node("").to_store, with_node("kubelet.args.max-pods = 500").to_store);
    assert_eq!(pod_cidr("", &large), Ok(("10.244.0.0/23".to_owned(), 0)));
    let unrecorded = Stored { node_prefixes: Default::default(), ..recorded.clone() };
    for text in ["kubelet.args.max-pods = 500".to_owned(), format!("{MASK} = 23")] {
        assert!(pod_cidr(&text, &recorded).is_err());
        assert_eq!(
            pod_cidr(&text, &Stored { allows_cidr_change: true, ..recorded.clone() }),
            Ok(("10.244.0.0/23".to_owned(), 0))
        );
        // The first release recorded no size, and a cluster that it ran must go on starting.
        assert_eq!(pod_cidr(&text, &unrecorded), Ok(("10.244.0.0/24".to_owned(), 1)));
        assert_eq!(
            Plan::new(&read(&[&text]).unwrap().config, &usual(), &unrecorded).unwrap().to_store,
            unrecorded
        );
    }
}

#[test]
fn a_size_that_the_first_release_ignored_stays_a_warning() {
    let (text, mut stored) =
        (format!("{MASK} = 15"), Stored { node_prefixes: Default::default(), ..with_node("").to_store });
    for _start in 0..2 {
        assert_eq!(pod_cidr(&text, &stored), Ok(("10.244.0.0/24".to_owned(), 1)));
        stored = Plan::new(&read(&[&text]).unwrap().config, &usual(), &stored).unwrap().to_store;
    }
    // As in a restore.
    assert!(pod_cidr(&text, &Stored { allows_cidr_change: true, ..stored }).is_ok());
}

#[test]
fn a_server_without_a_node_keeps_the_ranges_of_its_workers() {
    let plan = |text: &str, stored: &Stored| {
        let text = format!("role = 'control-plane'\napiserver.accept-workers = true\n{text}");
        Plan::new(&read(&[&text]).unwrap().config, &recent(), stored)
    };
    let stored = plan(&format!("{MASK} = 23"), &Stored::default()).unwrap().to_store;
    assert_eq!(
        flag(&plan("", &stored).unwrap(), Component::ControllerManager, "node-cidr-mask-size"),
        ["23"]
    );
    assert!(plan("network.pod-cidr = '10.9.0.0/16'", &stored).is_err());
    assert!(plan(&format!("{MASK} = 24"), &stored).is_err());
}
