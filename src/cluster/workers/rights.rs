//! What the holder of an invitation may do, and what a worker may beyond any kubelet.

use k8s_openapi::api::core::v1::Node;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::cluster::{nodes, notice};
use crate::plan::{binding, dns_slice};

/// The group of every invitation's token.
pub const INVITED: &str = "system:bootstrappers:localkube";
const RBAC: &str = "rbac.authorization.k8s.io";
const WORKER_ROLE: &str = "localkube:worker";
const READER_ROLE: &str = "localkube:cluster-reader";

/// A cluster has these from its first invitation on.
pub fn shared() -> [Value; 5] {
    let rule = |groups: &[&str], resources: &[&str], verbs: &[&str]| json!({ "apiGroups": groups, "resources": resources, "verbs": verbs });
    let role = |name: &str, rules: Value| json!({ "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": { "name": name }, "rules": rules });
    let to_groups = |name: &str, role: &str, groups: &[&str]| {
        let subjects = groups.iter().map(|group| json!({ "apiGroup": RBAC, "kind": "Group", "name": group }));
        json!({
            "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRoleBinding", "metadata": { "name": name },
            "roleRef": { "apiGroup": RBAC, "kind": "ClusterRole", "name": role }, "subjects": Value::from_iter(subjects),
        })
    };
    let read = ["get", "list", "watch"];
    let notice = json!([{ "apiGroups": [""], "resources": ["configmaps"], "resourceNames": [notice::NAME], "verbs": ["get"] }]);
    // For kube-proxy, CoreDNS, the routes to other nodes and the volumes' folders.
    let worker = json!([
        rule(
            &[""],
            &["services", "endpoints", "namespaces", "nodes", "persistentvolumes", "persistentvolumeclaims"],
            &read
        ),
        rule(&["discovery.k8s.io"], &["endpointslices"], &read),
        rule(&["networking.k8s.io"], &["servicecidrs"], &read),
        rule(&["events.k8s.io"], &["events"], &["create", "patch", "update"]),
    ]);
    [
        role(READER_ROLE, notice),
        role(WORKER_ROLE, worker),
        to_groups(READER_ROLE, READER_ROLE, &[INVITED, "system:nodes"]),
        to_groups("localkube:invited", "system:node-bootstrapper", &[INVITED]),
        crate::plan::kubelet_api_binding(),
    ]
}

/// The Node owns them, so they go with it.
pub fn of(worker: &Node) -> Vec<Value> {
    let name = worker.name_any();
    let mut objects =
        vec![binding(&format!("{WORKER_ROLE}:{name}"), WORKER_ROLE, &format!("system:node:{name}"))];
    objects.extend(nodes::dns(worker).map(|backend| dns_slice(&format!("kube-dns-{name}"), &name, backend)));
    for metadata in objects.iter_mut().filter_map(|object| object.get_mut("metadata")?.as_object_mut()) {
        metadata.insert("ownerReferences".to_owned(), json!([worker.owner_ref(&())]));
    }
    objects
}
