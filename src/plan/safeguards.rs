//! Checks for user args that break the cluster or make it less safe.

use std::net::IpAddr;

use crate::base::component::Component::{
    self, ApiServer, ControllerManager, Etcd, Kubelet, Proxy, Scheduler,
};
use crate::base::diagnostic::Diagnostic;
use crate::config::minikube::go_bool;
use crate::config::{Arg, Config, EtcdUrl, ExternalEtcd, is_remote};

enum Effect {
    Weakens(&'static str),

    /// The component would never be ready.
    Breaks(&'static str),
}

use Effect::{Breaks, Weakens};

struct Risk(&'static [Component], &'static str, fn(&Arg, &Config) -> bool, Effect);

const RISKS: [Risk; 22] = [
    Risk(&[Etcd], "unsafe-no-fsync", is_on, Weakens("a power cut can destroy the cluster's data")),
    Risk(&[Etcd], "force-new-cluster", is_on, Weakens("every start rewrites etcd's membership and log")),
    Risk(&[ApiServer], "authorization-mode", allows_all, Weakens("every authenticated user may do anything")),
    Risk(
        &[ApiServer],
        "authorization-config",
        is_set,
        Weakens("this file controls authorization, and must list Node and RBAC"),
    ),
    Risk(
        &[ApiServer],
        "service-account-lookup",
        is_off,
        Weakens("the tokens of deleted accounts stay valid"),
    ),
    Risk(&[ApiServer], "kubelet-https", is_off, Weakens("the kubelet requires TLS, so logs and exec fail")),
    Risk(
        &[ApiServer],
        "disable-admission-plugins",
        drops_basic_admission,
        Weakens("the apiserver skips basic checks on pods or namespaces"),
    ),
    Risk(
        &[ApiServer],
        "runtime-config",
        drops_basic_api,
        Weakens("localkube and the components need the stable APIs"),
    ),
    Risk(
        &[ApiServer],
        "endpoint-reconciler-type",
        is_none,
        Weakens("pods cannot reach the API through its Service"),
    ),
    Risk(
        &[ApiServer],
        "etcd-prefix",
        is_in_own_etcd,
        Weakens("the apiserver does not see objects stored under another prefix"),
    ),
    Risk(
        &[ApiServer],
        "etcd-servers-overrides",
        is_set,
        Weakens("these objects are stored outside the state folder"),
    ),
    Risk(
        &[ControllerManager],
        "controllers",
        drops_accounts,
        Weakens("localkube is not ready until you create the default service account"),
    ),
    Risk(
        &[ControllerManager],
        "controllers",
        drops_node_lifecycle,
        Weakens("localkube is not ready until you remove the node's not-ready taint"),
    ),
    Risk(
        &[ControllerManager],
        "root-ca-file",
        is_set,
        Weakens("pods cannot verify the API unless this file includes localkube's CA"),
    ),
    Risk(
        &[ControllerManager],
        "cluster-signing-cert-file",
        is_set,
        Weakens("the API does not trust certificates from another CA"),
    ),
    Risk(
        &[ControllerManager, Scheduler],
        "authorization-always-allow-paths",
        opens_more,
        Weakens("anyone may read these paths"),
    ),
    Risk(
        &[Scheduler, Proxy],
        "write-config-to",
        is_set,
        Breaks("the component would write the file and exit"),
    ),
    Risk(&[Proxy], "init-only", is_on, Breaks("kube-proxy would exit immediately")),
    Risk(&[Kubelet], "register-node", is_off, Weakens("localkube is not ready until you create the Node")),
    Risk(
        &[Kubelet],
        "enable-server",
        is_off,
        Breaks("logs, exec and localkube's probe need the kubelet's server"),
    ),
    Risk(
        &[Kubelet],
        "read-only-port",
        is_not_zero,
        Weakens("anyone who reaches this port can read every pod's specification"),
    ),
    Risk(
        &[Kubelet],
        "config-dir",
        is_set,
        Weakens("these files override localkube's settings, including authentication and addresses"),
    ),
];

pub fn review(config: &Config) -> Vec<Diagnostic> {
    let mut problems =
        Vec::from_iter(config.etcd.external.as_ref().and_then(|etcd| review_etcd(config, etcd)));
    for arg in config.wireguard.process.args.values() {
        problems.push(Diagnostic::error("wireguard-go takes no flags").at(&arg.origin, "remove this"));
    }
    for component in config.components() {
        problems.extend(urls_as_paths(config, component));
        for Risk(_, flag, applies, effect) in RISKS.iter().filter(|risk| risk.0.contains(&component)) {
            let Some(arg) =
                config.process(component).args.get(*flag).filter(|arg| applies(&arg.value, config))
            else {
                continue;
            };
            let setting = format!("--{flag} of {component}");
            let refusal = Diagnostic::error(format!("{setting} would keep the cluster from starting"));
            problems.push(match *effect {
                Breaks(why) => refusal.at(&arg.origin, why),
                Weakens(why) => {
                    Diagnostic::warning(format!("{setting} weakens the cluster")).at(&arg.origin, why)
                }
            });
        }
    }
    problems
}

/// Kubernetes' rule is narrower than that of DNS, and the kubelet also makes the name the value of a label.
pub fn node_name(config: &Config, name: &str) -> Option<Diagnostic> {
    const LABEL: &str = "kubernetes.io/hostname";
    const MAX_LABEL_VALUE_LEN: usize = 63;
    let args = config.kubelet.process.args.get("node-labels").into_iter().flat_map(|arg| arg.value.items());
    let mut labels = config.node.labels.keys().map(ToString::to_string).chain(args.map(str::to_owned));
    let has_own_label = labels.any(|label| label.split('=').next() == Some(LABEL));
    let (reason, help) = match name.len() {
        _ if !config.has_node() => return None,
        _ if name.contains('_') => {
            ("Kubernetes does not allow `_` in a node name".to_owned(), "use `-` instead".to_owned())
        }
        length if length > MAX_LABEL_VALUE_LEN && !has_own_label => (
            format!(
                "the name has {length} characters, and the label {LABEL} allows at most {MAX_LABEL_VALUE_LEN}"
            ),
            format!("set a shorter `node.name`, or set \"{LABEL}\" in [node.labels]"),
        ),
        _ => return None,
    };
    let problem = Diagnostic::error(format!("{name} cannot be the node's name")).help(help);
    Some(match &config.node.name {
        Some(set) => problem.at(&set.origin, reason),
        None => problem.note(reason),
    })
}

/// A component would make a folder named `s3:` in the state folder.
fn urls_as_paths(config: &Config, component: Component) -> impl Iterator<Item = Diagnostic> {
    let is_path = |flag: &str| ["-dir", "-file", "-path"].iter().any(|ending| flag.ends_with(ending));
    let args = config.process(component).args.iter();
    args.filter(move |(flag, arg)| is_path(flag.as_str()) && arg.value.items().any(is_remote)).map(
        move |(flag, arg)| {
            Diagnostic::error(format!("--{flag} of {component} must be a path on this host"))
                .at(&arg.origin, "this is a URL")
        },
    )
}

fn review_etcd(config: &Config, ExternalEtcd { endpoints, .. }: &ExternalEtcd) -> Option<Diagnostic> {
    if config.throwaway.is_some() {
        let problem = Diagnostic::error("a test control plane cannot use an external etcd");
        return Some(problem.at(&endpoints.origin, "all tests would share this etcd"));
    }
    let is_local = |url: &EtcdUrl| {
        url.host == "localhost" || url.bare_host().parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    (!config.is_worker() && endpoints.value.iter().any(|url| !url.has_tls && !is_local(url))).then(|| {
        Diagnostic::warning("etcd is used without TLS")
            .at(&endpoints.origin, "anyone who reaches etcd controls the cluster")
    })
}

fn is_in_own_etcd(arg: &Arg, config: &Config) -> bool {
    config.external_etcd().is_none() && is_set(arg, config)
}

fn is_set(arg: &Arg, _: &Config) -> bool {
    arg.items().next().is_some()
}

fn is_on(arg: &Arg, _: &Config) -> bool {
    arg.items().any(|item| go_bool(item) == Some(true))
}

fn is_off(arg: &Arg, _: &Config) -> bool {
    arg.items().any(|item| go_bool(item) == Some(false))
}

fn is_not_zero(arg: &Arg, _: &Config) -> bool {
    arg.items().any(|item| item != "0")
}

fn is_none(arg: &Arg, config: &Config) -> bool {
    config.has_node() && arg.items().eq(["none"])
}

fn allows_all(modes: &Arg, _: &Config) -> bool {
    modes.items().any(|mode| mode == "AlwaysAllow")
}

fn opens_more(paths: &Arg, _: &Config) -> bool {
    paths.items().any(|path| !["/healthz", "/readyz", "/livez"].contains(&path))
}

fn drops_basic_admission(plugins: &Arg, _: &Config) -> bool {
    plugins.items().any(|plugin| ["ServiceAccount", "NamespaceLifecycle", "PodSecurity"].contains(&plugin))
}

fn drops_basic_api(apis: &Arg, _: &Config) -> bool {
    let basic = ["api/all", "api/ga", "api/v1", "v1", "rbac.authorization.k8s.io/v1", "discovery.k8s.io/v1"];
    let mut settings = apis.items().filter_map(|item| item.split_once('='));
    settings.any(|(api, on)| basic.contains(&api) && go_bool(on) == Some(false))
}

fn drops_accounts(controllers: &Arg, _: &Config) -> bool {
    !runs(controllers, ["serviceaccount", "serviceaccount-controller"])
}

fn drops_node_lifecycle(controllers: &Arg, config: &Config) -> bool {
    config.has_own_network() && !runs(controllers, ["nodelifecycle", "node-lifecycle-controller"])
}

/// As the controller-manager reads its list: the first mention decides, and otherwise `*`.
fn runs(controllers: &Arg, names: [&str; 2]) -> bool {
    match controllers.items().find(|item| names.contains(&item.trim_start_matches('-'))) {
        Some(mention) => !mention.starts_with('-'),
        None => controllers.items().any(|item| item == "*"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_name_must_be_valid_as_a_name_and_as_a_label() {
        let long = format!("{}.example", "a".repeat(56));
        for (name, settings, is_refused) in [
            ("a".repeat(63).as_str(), "", false),
            ("1.a-b.example", "", false),
            ("a_b", "", true),
            (&long, "", true),
            (&long, "role = 'control-plane'", false),
            (&long, "node.labels.'kubernetes.io/hostname' = 'a'", false),
            (&long, "kubelet.args.node-labels = 'b=c,kubernetes.io/hostname=a'", false),
        ] {
            let config = crate::config::tests::read(&[settings]).unwrap().config;
            assert_eq!(node_name(&config, name).is_some(), is_refused, "{name} {settings}");
        }
    }
}
