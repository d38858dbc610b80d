//! A client in the test host that creates ten objects a second. What it is told is kept outside, where no
//! fault reaches.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

use crate::support::*;

const CURL: &str = "cd /var/lib/localkube; curl -sN -A writer --cacert pki/ca.crt --cert generated/admin.crt --key generated/admin.key";
const URL: &str = "https://127.0.0.1:8443/api/v1/namespaces/default/configmaps";

/// It stops when this is dropped and the host is gone.
pub struct Writer {
    /// The uid of each object that the API has said it created.
    acknowledged: Arc<Mutex<Vec<String>>>,
}

impl Writer {
    pub fn start(host: &Host) -> Self {
        let object = r#"-H 'Content-Type: application/json' -d '{"metadata": {"generateName": "written-"}}'"#;
        let script = format!(
            "while sleep 0.1; do {CURL} -m 10 --rate 10/s --fail-early {object} '{URL}?n=[1-50]'; echo; done"
        );
        let mut command = host.command("run", &["bash", "-c", &script]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let writer = Self { acknowledged: Arc::default() };
        let acknowledged = Arc::downgrade(&writer.acknowledged);
        std::thread::spawn(move || {
            while acknowledged.strong_count() > 0 {
                let mut client = command.spawn().unwrap();
                for line in BufReader::new(client.stdout.take().unwrap()).lines() {
                    let answer: Value = serde_json::from_str(&line.unwrap()).unwrap_or_default();
                    if let (Some(uid), Some(acknowledged)) =
                        (answer["metadata"]["uid"].as_str(), acknowledged.upgrade())
                    {
                        acknowledged.lock().unwrap().push(uid.to_owned());
                    }
                }
                client.wait().unwrap();
                // The host is down.
                std::thread::sleep(Duration::from_millis(200));
            }
        });
        writer
    }

    pub fn count(&self) -> usize {
        self.acknowledged.lock().unwrap().len()
    }

    /// For writes that a reset or a restore has taken back, as it was asked to.
    pub fn forget(&self, writes: std::ops::Range<usize>) -> usize {
        self.acknowledged.lock().unwrap().drain(writes).count()
    }

    /// `None` if the API does not answer.
    pub fn lost(&self, host: &Host) -> Option<Vec<String>> {
        let mut lost = self.acknowledged.lock().unwrap().clone();
        let list = host
            .sh(&format!(r#"set -o pipefail; {CURL} -f -m 60 {URL} | grep -o '"uid":"[^"]*' | cut -c8-"#));
        let present: std::collections::HashSet<_> = list.stdout.lines().collect();
        lost.retain(|uid| !present.contains(uid.as_str()));
        (list.code == Some(0)).then_some(lost)
    }
}
