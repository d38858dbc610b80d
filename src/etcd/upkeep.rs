//! Keeps etcd within its space quota, and gives back to the disk what it no longer uses.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::space::{History, Space, Step};
use crate::beat;
use crate::chore::{BoxError, Failure, Reporter};
use crate::host::resources;
use crate::http::Client;
use crate::plan::Plan;
use crate::plan::identity::Access;

const LOOK_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Upkeep {
    etcd: Access,
    quota: ByteSize,
    folder: PathBuf,
    /// Outlives the chore, which a long defragmentation ends by making etcd unready.
    history: Arc<Mutex<History>>,
}

impl Upkeep {
    pub fn new(plan: &Plan, etcd: &Access) -> Self {
        let (quota, folder) = (plan.addons.etcd_quota, plan.cluster.layout.etcd_data());
        Self { etcd: etcd.clone(), quota, folder, history: Arc::default() }
    }

    pub async fn keep(self, reporter: Reporter) -> Failure {
        let (client, mut history) = (&mut Client::default(), self.history.lock().await);
        loop {
            let space = self.space(client).await?;
            let problem = match history.next_step(space, Instant::now()) {
                None => space.problem(),
                Some(Step::Defragment)
                    if resources::require_room(&self.folder, ByteSize(space.in_use)).is_err() =>
                {
                    let state = if space.is_alarmed { "its space quota is reached, and " } else { "" };
                    Some(format!("{state}the disk has no room to defragment it; free some space"))
                }
                Some(step) => {
                    history.begin(step, space, Instant::now());
                    reporter.info(self.perform(client, step, space).await?);
                    continue;
                }
            };
            reporter.set(Vec::from_iter(problem));
            beat::wait(LOOK_EVERY).await;
        }
    }

    /// Returns what to log.
    async fn perform(
        &self,
        client: &mut Client,
        step: Step,
        Space { size, revision, .. }: Space,
    ) -> Result<String, BoxError> {
        match step {
            Step::Compact => match self
                .post(client, "kv/compaction", json!({ "revision": revision, "physical": true }))
                .await
            {
                Err(error) if !error.to_string().contains("has been compacted") => Err(error),
                _ => {
                    Ok(format!("compacted etcd, which has {} of its quota of {}", ByteSize(size), self.quota))
                }
            },
            Step::Defragment => {
                self.post(client, "maintenance/defragment", json!({})).await?;
                Ok(format!(
                    "defragmented etcd from {} to {}",
                    ByteSize(size),
                    ByteSize(self.space(client).await?.size)
                ))
            }
            Step::Disarm => {
                self.disarm(client).await?;
                Ok("etcd is within its space quota again, and takes writes".to_owned())
            }
        }
    }

    async fn space(&self, client: &mut Client) -> Result<Space, BoxError> {
        let status = self.post(client, "maintenance/status", json!({})).await?;
        // Numbers of 64 bits come as strings.
        let number = |pointer| {
            let number = status.pointer(pointer).and_then(|number| number.as_str()?.parse().ok());
            number.ok_or_else(|| format!("its status lacks {pointer}"))
        };
        Ok(Space {
            quota: self.quota.as_u64(),
            size: number("/dbSize")?,
            in_use: number("/dbSizeInUse")?,
            revision: number("/header/revision")?,
            is_alarmed: status.get("errors").is_some_and(|errors| errors.to_string().contains("NOSPACE")),
        })
    }

    /// After a restore, an alarm can be that of a member which no longer exists.
    async fn disarm(&self, client: &mut Client) -> Result<(), BoxError> {
        let raised = self.post(client, "maintenance/alarm", json!({ "action": "GET" })).await?;
        for alarm in raised.get("alarms").and_then(Value::as_array).into_iter().flatten() {
            let order =
                json!({ "action": "DEACTIVATE", "alarm": "NOSPACE", "memberID": alarm.get("memberID") });
            self.post(client, "maintenance/alarm", order).await?;
        }
        if self.space(client).await?.is_alarmed {
            Err("its space alarm cannot be disarmed".into())
        } else {
            Ok(())
        }
    }

    async fn post(&self, client: &mut Client, call: &str, body: Value) -> Result<Value, BoxError> {
        client.post(&self.etcd, &format!("/v3/{call}"), &body).await
    }
}
