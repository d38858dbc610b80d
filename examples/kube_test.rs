//! A test on the kube crate. Run it with `cargo test --example kube_test`.
#![cfg(test)]

use k8s_openapi::api::core::v1::ConfigMap;
use kube::config::Kubeconfig;
use kube::{Api, Client};

#[tokio::test]
async fn only_the_administrator_may_read() -> Result<(), Box<dyn std::error::Error>> {
    let plane = localkube::testenv::Builder::new().start().await?;

    let administrator = Client::try_from(Kubeconfig::read_from(plane.kubeconfig())?)?;
    let maps: Api<ConfigMap> = Api::default_namespaced(administrator);
    let mut map = ConfigMap::default();
    map.metadata.name = Some("settings".to_owned());
    maps.create(&Default::default(), &map).await?;

    let visitor = Client::try_from(Kubeconfig::from_yaml(&plane.kubeconfig_for("visitor", &[])?)?)?;
    let answer = Api::<ConfigMap>::default_namespaced(visitor).get("settings").await;
    assert!(matches!(answer, Err(kube::Error::Api(status)) if status.code == 403));
    Ok(())
}
