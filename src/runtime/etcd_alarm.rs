//! Tells of a full etcd. Its probe lets that pass, because the API is needed to delete things.

use std::time::Duration;

use crate::chore::{Failure, Reporter};
use crate::http::Client;
use crate::plan::identity::Access;

/// `lenient_path` is the probe's.
pub async fn watch((etcd, lenient_path): (Access, &'static str), reporter: Reporter) -> Failure {
    let mut client = Client::default();
    loop {
        let failing = async |client: &mut Client, path| {
            client.get(etcd.server, Some(&etcd), path).await.map(|(status, _)| !status.is_success())
        };
        let is_full = failing(&mut client, "/health").await? && !failing(&mut client, lenient_path).await?;
        let advice = "its space quota is reached, so writes fail; raise `quota-backend-bytes` in [etcd.args], then run `etcdctl alarm disarm`";
        reporter.set(Vec::from_iter(is_full.then(|| advice.to_owned())));
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}
