//! Gives LoadBalancer Services the node's address. kube-proxy then answers there, so no process has to.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::api::{Patch, PatchParams};
use kube::{Client, ResourceExt};
use serde_json::json;

use super::{Api, Mirror, describe, retry_if};
use crate::chore::{Failure, Reporter};
use crate::host::ports;

pub async fn keep(api: Api, node_ips: Vec<IpAddr>, reporter: Reporter) -> Failure {
    let client = api.client()?;
    let mut services = Mirror::<Service>::new(&client).await?;
    loop {
        let mut problems = Vec::new();
        for (service, verdict) in assign(services.store.state(), &node_ips, ports::obstacle_to_redirecting) {
            let (namespace, name) = (service.namespace().unwrap_or_default(), service.name_any());
            let mut report = |problem| problems.push(format!("Service {namespace}/{name}: {problem}"));
            let wanted = verdict.map_err(&mut report).unwrap_or_default();
            if wanted != addresses(&service) {
                set_addresses(&client, &service, &wanted)
                    .await
                    .map_err(|error| describe(&error.into()))
                    .err()
                    .map(report);
            }
        }
        let is_pending = !problems.is_empty();
        reporter.set(problems);
        tokio::select! {
            changed = services.changed() => changed?,
            () = retry_if(is_pending) => {}
        }
    }
}

/// Takes the node's address back from the Services that were given it while this was on.
pub async fn withdraw(api: Api, node_ips: Vec<IpAddr>, reporter: Reporter) -> Failure {
    let client = api.client()?;
    for (service, _) in assign(Mirror::<Service>::new(&client).await?.store.state(), &node_ips, |_, _| None) {
        if addresses(&service).iter().any(|address| node_ips.contains(address)) {
            set_addresses(&client, &service, &[]).await?;
        }
    }
    reporter.set(Vec::new());
    std::future::pending().await
}

async fn set_addresses(client: &Client, service: &Service, addresses: &[IpAddr]) -> kube::Result<Service> {
    let ingress: Vec<_> = addresses.iter().map(|ip| json!({ "ip": ip })).collect();
    let patch = Patch::Merge(json!({ "status": { "loadBalancer": { "ingress": ingress } } }));
    let services = kube::Api::namespaced(client.clone(), &service.namespace().unwrap_or_default());
    services.patch_status(&service.name_any(), &PatchParams::default(), &patch).await
}

fn addresses(service: &Service) -> Vec<IpAddr> {
    let ingress = service
        .status
        .iter()
        .flat_map(|status| &status.load_balancer)
        .flat_map(|balancer| balancer.ingress.iter().flatten());
    ingress.filter_map(|entry| entry.ip.as_ref()?.parse().ok()).collect()
}

type Verdict = Result<Vec<IpAddr>, String>;

/// All share one address, so a port goes to the Service that has it already, or else to the oldest.
fn assign(
    mut services: Vec<Arc<Service>>,
    node_ips: &[IpAddr],
    obstacle: impl Fn(&str, SocketAddr) -> Option<String>,
) -> Vec<(Arc<Service>, Verdict)> {
    // A Service with a class is some other controller's.
    let is_ours = |spec: &ServiceSpec| {
        spec.type_.as_deref() == Some("LoadBalancer") && spec.load_balancer_class.is_none()
    };
    services.retain(|service| service.spec.as_ref().is_some_and(is_ours));
    services
        .sort_by_key(|service| (addresses(service).is_empty(), service.creation_timestamp(), service.uid()));

    let mut taken: Vec<((String, SocketAddr), String)> = Vec::new();
    let mut judge = |service: &Service| -> Verdict {
        let spec = service.spec.clone().unwrap_or_default();
        let has_family =
            |ip: &IpAddr| spec.ip_families.iter().flatten().any(|family| (family == "IPv4") == ip.is_ipv4());
        let ips: Vec<_> = node_ips.iter().copied().filter(has_family).collect();
        let mut wanted = Vec::new();
        for port in spec.ports.iter().flatten() {
            let (protocol, number) =
                (port.protocol.clone().unwrap_or_default(), u16::try_from(port.port).unwrap_or_default());
            wanted.extend(ips.iter().map(|ip| (protocol.clone(), SocketAddr::new(*ip, number))));
        }
        for claim @ (protocol, address) in &wanted {
            if let Some((_, holder)) = taken.iter().find(|(held, _)| held == claim) {
                return Err(format!("port {} is taken by Service {holder}", address.port()));
            }
            // kube-proxy's rules would take the traffic away from, say, the host's sshd.
            obstacle(protocol, *address).map_or(Ok(()), Err)?;
        }
        let holder = format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any());
        taken.extend(wanted.into_iter().map(|claim| (claim, holder.clone())));
        Ok(ips)
    };
    services.into_iter().map(|service| (Arc::clone(&service), judge(&service))).collect()
}
