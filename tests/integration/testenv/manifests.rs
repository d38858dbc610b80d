//! What `--apply` takes.

use serde_json::{Value, json};

use super::*;

fn crd(number: usize) -> Value {
    let field =
        |at| (format!("field{at}"), json!({ "type": "string", "description": "Some words. ".repeat(8) }));
    let schema = json!({ "type": "object", "properties": Value::from_iter((0..2000).map(field)) });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("k{number}s.lab.test") },
        "spec": {
            "group": "lab.test", "scope": "Cluster", "names": { "kind": format!("K{number}"), "plural": format!("k{number}s") },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": schema } }],
        },
    })
}

#[test]
fn a_kubebuilder_projects_folders_and_large_files_are_applied() {
    let desk = Desk::new();
    fs::create_dir_all(desk.path("webhook/patches")).unwrap();
    fs::copy(source("tests/testenv/manifests/10-webhooks.yaml"), desk.path("webhook/manifests.yaml"))
        .unwrap();
    let service = "{apiVersion: v1, kind: Service, metadata: {name: webhook, namespace: system}, spec: {ports: [port: 443]}}";
    for (name, text) in [
        ("webhook/service.yaml", service.to_owned()),
        ("webhook/kustomizeconfig.yaml", "nameReference: []".to_owned()),
        ("webhook/patches/patch.yaml", "- op: add".to_owned()),
        ("webhook/old.yaml", "{apiVersion: v1, kind: Endpoints, metadata: {name: old}}".to_owned()),
        ("crds.yaml", (0..12).map(|number| format!("---\n{}\n", crd(number))).collect()),
    ] {
        fs::write(desk.path(name), text).unwrap();
    }
    let script = "kubectl get crds -o name | wc -l; kubectl get k11s -o name; kubectl -n system get services -o name; \
                  kubectl get validatingwebhookconfigurations -o jsonpath={..url} | cut -d: -f1-2";
    let outcome = desk.test("--apply webhook --apply crds.yaml", script);
    assert_has(
        &outcome.stderr,
        &["the subfolder webhook/patches is not applied", "old.yaml: v1 Endpoints is deprecated"],
    );
    assert_eq!(outcome.ok(), "12\nservice/webhook\nhttps://127.0.0.1");

    symlink("absent", desk.path("webhook/gone.yaml")).unwrap();
    assert_has(&desk.test("--apply webhook", "true").fails(78), &["gone.yaml is a link to absent"]);
}
