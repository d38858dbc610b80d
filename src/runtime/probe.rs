//! Asks a child how it is.

use std::io::{self, ErrorKind};
use std::time::Duration;

use hyper::StatusCode;
use hyper::body::Bytes;

use super::https::{Client, HttpsError};
use crate::plan::{DefaultServiceAccount, Probe};
use crate::supervisor::Health;

/// Longer than the two seconds that the apiserver gives etcd within its own check.
const TIMEOUT: Duration = Duration::from_secs(3);
const DEFAULT_SERVICE_ACCOUNT: &str = "/api/v1/namespaces/default/serviceaccounts/default";

/// For one process: a restarted child gets a new one.
pub struct Prober {
    probe: Probe,
    client: Client,
    /// Until the account has been seen.
    awaited: Option<(DefaultServiceAccount, Client)>,
}

impl Prober {
    pub fn new(probe: &Probe) -> Self {
        let awaited = probe.awaits.as_ref().map(|account| (account.clone(), Client::new(&account.api)));
        Self { probe: probe.clone(), client: Client::new(&probe.access), awaited }
    }

    pub async fn check(&mut self) -> Health {
        let reason = match get(&mut self.client, self.probe.ready_path).await {
            Ok((StatusCode::OK, _)) => return self.check_awaited().await,
            Ok((status, body)) => complaint(status, &body),
            Err(silence) => return Health::Silent(silence),
        };
        match self.probe.live_path {
            Some(path) if !matches!(get(&mut self.client, path).await, Ok((StatusCode::OK, _))) => {
                Health::Silent(reason)
            }
            _ => Health::Unready(reason),
        }
    }

    async fn check_awaited(&mut self) -> Health {
        let Some((account, api)) = &mut self.awaited else { return Health::Ready };
        let has_token = |body: &[u8]| {
            serde_json::from_slice(body)
                .is_ok_and(|found: serde_json::Value| found.pointer("/secrets/0").is_some())
        };
        match get(api, DEFAULT_SERVICE_ACCOUNT).await {
            Ok((StatusCode::OK, body)) if !account.with_token || has_token(&body) => {
                self.awaited = None;
                Health::Ready
            }
            Ok((StatusCode::OK, _)) => Health::Unready("the default service account has no token".to_owned()),
            _ => Health::Unready("the default service account does not exist".to_owned()),
        }
    }
}

async fn get(client: &mut Client, path: &str) -> Result<(StatusCode, Bytes), String> {
    match tokio::time::timeout(TIMEOUT, client.get(path)).await {
        Ok(result) => result.map_err(|error| describe(&error)),
        Err(_) => Err(format!("no answer in {} s", TIMEOUT.as_secs())),
    }
}

fn describe(error: &HttpsError) -> String {
    match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == ErrorKind::ConnectionRefused => "not listening".to_owned(),
        _ => error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}")),
    }
}

/// Kubernetes lists each failing check as `[-]name failed: reason withheld`.
fn complaint(status: StatusCode, body: &[u8]) -> String {
    let body = String::from_utf8_lossy(body);
    let failing: Vec<_> =
        body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).collect();
    match failing[..] {
        [] => format!("{status}: {}", body.trim().chars().take(200).collect::<String>()),
        [only] => format!("its check {only} fails"),
        [first, ref others @ ..] => format!("its check {first} and {} more fail", others.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_complaint_names_the_failing_check() {
        let body = b"[+]ping ok\n[-]etcd failed: reason withheld\nreadyz check failed\n";
        assert_eq!(complaint(StatusCode::INTERNAL_SERVER_ERROR, body), "its check etcd fails");
        assert_eq!(
            complaint(StatusCode::SERVICE_UNAVAILABLE, b"no leader\n"),
            "503 Service Unavailable: no leader"
        );
    }
}
