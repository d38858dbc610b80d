//! What the daemon keeps inside the cluster, through the API.

pub mod load_balancer;
pub mod manifests;
pub mod mesh;
pub mod nodes;
pub mod notice;
pub mod objects;
pub mod raw;
pub mod readdress;
pub mod roles;
pub mod storage;
pub mod workers;

use std::fmt::Debug;
use std::hash::Hash;
use std::path::Path;
use std::time::Duration;

use futures_util::stream::{BoxStream, StreamExt};
use kube::config::Kubeconfig;
use kube::runtime::reflector::{self, Store};
use kube::runtime::watcher::{self, Event};
use kube::{Client, Resource};

use crate::chore::BoxError;
use crate::plan::Plan;
use crate::plan::identity::Access;

/// Who owns the fields that the daemon applies.
const FIELD_MANAGER: &str = "localkube";
/// How soon something that failed is tried again if nothing else happens.
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Api(Access);

impl Api {
    pub fn new(plan: &Plan) -> Self {
        Self(plan.api.clone())
    }

    pub fn through(access: Access) -> Self {
        Self(access)
    }

    pub fn client(&self) -> Result<Client, BoxError> {
        use rustls::pki_types::{CertificateDer, pem::PemObject};
        let Access { server, ca, client } = &self.0;
        let mut config = kube::Config::new(server.url().parse()?);
        config.root_cert = Some(vec![CertificateDer::from_pem_file(ca)?.to_vec()]);
        config.auth_info.client_certificate = Some(client.certificate.to_string_lossy().into_owned());
        config.auth_info.client_key = Some(client.key.to_string_lossy().into_owned());
        Ok(config.try_into()?)
    }
}

pub async fn client_of(kubeconfig: &Path) -> Result<Client, BoxError> {
    let mut config =
        kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &Default::default()).await?;
    // The API is on this host, whatever the environment says of proxies.
    config.proxy_url = None;
    Ok(config.try_into()?)
}

/// A copy of all objects of a kind, kept up to date.
struct Mirror<K: Resource<DynamicType: Hash + Eq> + 'static> {
    store: Store<K>,
    events: BoxStream<'static, watcher::Result<Event<K>>>,
}

impl<K> Mirror<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + serde::de::DeserializeOwned + Send + Sync + 'static,
{
    /// Returns once the copy is complete.
    async fn new(client: &Client) -> Result<Self, BoxError> {
        let (store, writer) = reflector::store();
        let events = watcher::watcher(kube::Api::all(client.clone()), watcher::Config::default());
        let mut mirror = Self { store, events: reflector::reflector(writer, events).boxed() };
        mirror.changed().await?;
        Ok(mirror)
    }

    async fn changed(&mut self) -> Result<(), BoxError> {
        while let Event::Init | Event::InitApply(_) =
            self.events.next().await.ok_or("the watch has ended")??
        {}
        Ok(())
    }
}

/// The API's own words, without the client's wrapping.
pub fn describe(error: &BoxError) -> String {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.message.clone(),
        _ => error.to_string(),
    }
}

/// Waits for `RETRY` if there is something to retry, and otherwise for ever.
async fn retry_if(is_needed: bool) {
    if is_needed { tokio::time::sleep(RETRY).await } else { std::future::pending().await }
}
