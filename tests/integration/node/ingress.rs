//! Ingresses and Gateways, served by Traefik.

use serde_json::{Value, json};

use super::*;

const TRAEFIK: &str = "/usr/local/lib/localkube/bin/traefik";

impl Host {
    /// The Secret `app`, and /var/app.crt for clients.
    pub fn create_tls_secret(&self) {
        self.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=app -keyout /var/app.key -out /var/app.crt \
            -addext subjectAltName=DNS:app.test,DNS:grpc.test,DNS:route.test; kubectl create secret tls app --cert /var/app.crt --key /var/app.key")
            .ok();
    }

    pub fn import_etcd_image(&self, options: &str) {
        self.sh(&format!("/var/src/node/make-image /var/etcd.tar localhost/etcd:1 /usr/bin/etcd; localkube image import {options} /var/etcd.tar")).ok();
    }

    #[track_caller]
    fn await_get(&self, url: &str, part: &str) {
        self.await_output(
            &format!("{NEIGHBOUR} curl -sSm 3 -w ' %{{http_code}}' --cacert /var/app.crt {url}"),
            part,
        );
    }

    #[track_caller]
    fn await_ingress_address(&self, name: &str, addresses: &str) {
        self.await_output(
            &format!("kubectl get ingress {name} -o jsonpath='at {{.status.loadBalancer.ingress[*].ip}}.'"),
            &format!("at {addresses}."),
        );
    }

    fn await_no_traefik(&self) {
        self.await_output(
            "localkube status --json | jq -c .components.ingress; pgrep -c traefik || true",
            "null\n0",
        );
    }
}

#[test]
fn traefik_serves_ingresses_and_gateways_only_while_there_are_any() {
    let host = Host::node(Suite::Trixie, NEWEST);
    host.configure(DUAL_STACK);
    host.sh(&format!("rm {TRAEFIK}; echo 192.0.2.2 app.test grpc.test classless.test route.test >>/etc/hosts; /var/src/node/lan; systemctl start localkube")).ok();
    host.create_tls_secret();
    host.import_etcd_image("");
    host.sh("kubectl apply -f /var/src/node/ingress.yaml").ok();
    obstacles_are_reported(&host);
    requests_are_routed(&host);
    traefik_has_least_rights(&host);
    the_users_own_controller_wins(&host);
    gateways(&host);
}

fn obstacles_are_reported(host: &Host) {
    host.await_event("ingress named", "Traefik is not installed");
    assert_has(
        &host.sh("localkube status").ok(),
        &["problem: ingress: Ingress default/named: Traefik is not installed"],
    );
    host.sh(&format!("install -m 644 /dev/null {TRAEFIK}")).ok();
    assert_has(&host.sh("localkube check 2>&1").ok(), &[&format!("warning: {TRAEFIK} is not executable")]);
    host.sh(&format!("rm {TRAEFIK}")).ok();
    host.apply(&load_balancers::service("first", 443));
    host.await_address("first", "192.0.2.2");
    // In a folder that Traefik's user cannot enter.
    host.sh(&format!("systemd-run -q -u theirs busybox httpd -f; chmod 700 /var/src; ln -s /var/src/bin/traefik {TRAEFIK}; localkube reload")).ok();
    host.await_event("ingress named", "port 80 is taken by busybox");
    host.sh("systemctl stop theirs").ok();
    host.await_output("localkube status", "port 443 is taken by Service default/first");
    host.sh("kubectl delete service first").ok();
    host.await_output("localkube status", "a program had a port of the ingress controller a moment ago");
    host.write("/etc/traefik/traefik.yml", "api: {}");
    host.sh("localkube reload").ok();
    host.await_event("ingress named", "would read /etc/traefik/traefik.yml");
    host.sh("rm -r /etc/traefik").ok();
    host.await_ingress_address("named", "192.0.2.2 2001:db8::2");

    host.apply(&load_balancers::service("later", 80));
    host.await_event("service later", "port 80 is taken by the ingress controller");
    host.sh("kubectl delete service later").ok();
    host.configure(&format!("{DUAL_STACK}ingress.args.'log.colour' = true"));
    assert_has(&host.sh("localkube check").fails(78), &["log.colour", "10-test.toml"]);
    host.configure(DUAL_STACK);
    host.await_no_problem();
}

fn requests_are_routed(host: &Host) {
    host.await_get("https://app.test/api/page", "api\n 200");
    host.await_get("http://app.test/apiary/page", " 404");
    host.await_get("--resolve app.test:80:[2001:db8::2] http://app.test/api/page", "api\n 200");
    host.await_get("http://classless.test/image", PAGE);
    let upgrade =
        r"GET /socket HTTP/1.1\r\nHost: app.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let talk = format!(
        "exec 3<>/dev/tcp/192.0.2.2/80; printf '{upgrade}' >&3; timeout 3 sed -u '/^.$/q' <&3; echo hello >&3; timeout 3 head -1 <&3"
    );
    host.await_output(&talk, "echo of hello");
    host.await_output(
        &format!("{NEIGHBOUR} etcdctl --endpoints https://grpc.test:443 --cacert /var/app.crt put a b"),
        "OK",
    );

    let traefik = host.status()["components"]["ingress"]["pid"].clone();
    host.sh(&format!("kill -KILL {traefik}")).ok();
    host.await_output(
        "localkube status --json | jq -c '[.state, .components.ingress.state, .components.ingress.restarts]'",
        r#"["ready","ready",1]"#,
    );
}

fn traefik_has_least_rights(host: &Host) {
    let process =
        host.sh(&format!("cat /proc/{}/status", host.status()["components"]["ingress"]["pid"])).ok();
    assert_has(&process, &["Uid:\t60843\t60843", "CapPrm:\t0000000000000400", "NoNewPrivs:\t1"]);
    for request in ["create pods", "update secrets", "update ingresses"] {
        assert_eq!(host.sh(&format!("kubectl auth can-i {request} --as localkube:ingress")).stdout, "no\n");
    }
}

fn the_users_own_controller_wins(host: &Host) {
    host.apply_yaml("---\n{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: theirs}, spec: {controller: example.test/theirs}}");
    host.await_ingress_address("classless", "");
    host.await_get("http://classless.test/image", " 404");
    host.await_get("https://app.test/api/page", "api\n 200");
    host.await_event("ingress classless", "it has no class, and the IngressClass theirs exists");
    host.sh("kubectl delete ingress named").ok();
    host.await_no_traefik();
}

/// Stand-ins for the Gateway API's CRDs, which no package has. They check nothing and have no defaults.
fn crd(kind: &str, plural: &str) -> Value {
    let schema =
        json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.gateway.networking.k8s.io"), "annotations": { "api-approved.kubernetes.io": "unapproved" } },
        "spec": {
            "group": "gateway.networking.k8s.io",
            "scope": if kind == "GatewayClass" { "Cluster" } else { "Namespaced" },
            "names": { "kind": kind, "plural": plural },
            "versions": [{ "name": if kind == "ReferenceGrant" { "v1beta1" } else { "v1" }, "served": true, "storage": true, "schema": schema, "subresources": { "status": {} } }],
        },
    })
}

fn gateways(host: &Host) {
    let install = |kinds: &[(&str, &str)]| {
        host.apply(&json!({ "apiVersion": "v1", "kind": "List", "items": Value::from_iter(kinds.iter().map(|(kind, plural)| crd(kind, plural))) }));
        host.sh("kubectl wait crd --all --for=condition=Established").ok();
    };
    install(&[
        ("Gateway", "gateways"),
        ("GatewayClass", "gatewayclasses"),
        ("HTTPRoute", "httproutes"),
        ("GRPCRoute", "grpcroutes"),
    ]);
    host.await_output("kubectl get gatewayclass -o name", "/localkube");
    host.sh("kubectl apply -f /var/src/node/gateway.yaml").ok();
    host.await_output("kubectl events --for gateway/main", "Traefik needs a newer version of tlsroutes");
    install(&[
        ("TLSRoute", "tlsroutes"),
        ("BackendTLSPolicy", "backendtlspolicies"),
        ("ReferenceGrant", "referencegrants"),
    ]);
    ["http", "https"].iter().for_each(|scheme| host.await_get(&format!("{scheme}://route.test/image"), PAGE));
    host.await_output("kubectl get gateway main -o jsonpath={.status.addresses}", "192.0.2.2");

    host.reload_with(&format!("{DUAL_STACK}ingress.enabled = false"));
    host.await_no_traefik();
    host.await_output(
        "echo $(kubectl get ingressclass,gatewayclass -o name).",
        "ingressclass.networking.k8s.io/theirs.",
    );
    host.await_no_problem();
}
