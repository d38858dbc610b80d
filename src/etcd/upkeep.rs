//! Keeps etcd within its space quota, and gives back to the disk what it no longer uses.
//!
//! A long defragmentation makes etcd unready, which ends this chore. So each step follows from what
//! etcd reports, and none from having done the one before.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use serde_json::{Value, json};

use crate::chore::{BoxError, Failure, Reporter};
use crate::host::resources;
use crate::http::Client;
use crate::plan::identity::Access;

const LOOK_EVERY: Duration = Duration::from_secs(5);
/// Less is not worth holding up every request for.
const WORTH_FREEING: ByteSize = ByteSize::mib(64);
/// Gives a large database a longer rest between compactions, a minute at the default quota.
const BYTES_PER_SECOND_OF_REST: u64 = 32 << 20;

#[derive(Clone)]
pub struct Upkeep {
    pub etcd: Access,
    pub quota: ByteSize,
    pub folder: PathBuf,
}

#[derive(Clone, Copy, Debug)]
struct Space {
    quota: u64,
    size: u64,
    in_use: u64,
    revision: u64,
    /// etcd refuses writes until it is told otherwise.
    is_alarmed: bool,
}

impl Space {
    fn is_tight(self) -> bool {
        self.size >= self.quota / 5 * 4
    }

    /// With some to spare, or the next write would raise the alarm again.
    fn has_room(self) -> bool {
        self.size <= self.quota / 20 * 19
    }

    fn is_fragmented(self) -> bool {
        let unused = self.size.saturating_sub(self.in_use);
        unused >= if self.is_tight() { self.quota / 10 } else { self.in_use.max(WORTH_FREEING.as_u64()) }
    }

    fn problem(self) -> Option<String> {
        let state = match self.is_alarmed {
            true => "is reached, so writes fail",
            false if self.in_use >= self.quota / 10 * 9 => "is nearly reached",
            false => return None,
        };
        Some(format!(
            "its space quota {state}, and compacting does not free enough of the {}; delete objects, or raise `quota-backend-bytes` in [etcd.args] and reload",
            ByteSize(self.quota)
        ))
    }
}

impl Upkeep {
    pub async fn keep(self, reporter: Reporter) -> Failure {
        let (client, mut rested_since) = (&mut Client::default(), Instant::now());
        loop {
            let (mut space, mut problems) = (self.space(client).await?, Vec::new());
            let is_rested = rested_since.elapsed().as_secs() >= space.size / BYTES_PER_SECOND_OF_REST;
            // The apiserver compacts every five minutes. Doing it sooner makes its watchers list again.
            let mut has_compacted = false;
            if space.is_tight() && is_rested {
                has_compacted = self.compact(client, space.revision).await?;
                (space, rested_since) = (self.space(client).await?, Instant::now());
            }
            // What is in use is counted again only at a write, and under the alarm there is none.
            if space.is_fragmented() || (has_compacted && space.is_alarmed) {
                match resources::require_room(&self.folder, ByteSize(space.in_use)) {
                    Ok(()) => {
                        self.post(client, "maintenance/defragment", json!({})).await?;
                        let before = std::mem::replace(&mut space, self.space(client).await?);
                        reporter.info(format!(
                            "defragmented etcd from {} to {}",
                            ByteSize(before.size),
                            ByteSize(space.size)
                        ));
                    }
                    Err(_) => {
                        problems.push("the disk has no room to defragment it; free some space".to_owned())
                    }
                }
            }
            if space.is_alarmed && space.has_room() {
                self.disarm(client).await?;
                space.is_alarmed = false;
                reporter.info("etcd is within its space quota again, and takes writes".to_owned());
            }
            problems.extend(space.problem().filter(|_| problems.is_empty() && is_rested));
            if is_rested || !space.is_tight() {
                reporter.set(problems);
            }
            tokio::time::sleep(LOOK_EVERY).await;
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

    /// Returns whether anything had been written since the last time.
    async fn compact(&self, client: &mut Client, revision: u64) -> Result<bool, BoxError> {
        match self.post(client, "kv/compaction", json!({ "revision": revision, "physical": true })).await {
            Err(error) if error.to_string().contains("has been compacted") => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// After a restore, an alarm can be that of a member which no longer exists.
    async fn disarm(&self, client: &mut Client) -> Result<(), BoxError> {
        let raised = self.post(client, "maintenance/alarm", json!({ "action": "GET" })).await?;
        for alarm in raised.get("alarms").and_then(Value::as_array).into_iter().flatten() {
            let order =
                json!({ "action": "DEACTIVATE", "alarm": "NOSPACE", "memberID": alarm.get("memberID") });
            self.post(client, "maintenance/alarm", order).await?;
        }
        Ok(())
    }

    async fn post(&self, client: &mut Client, call: &str, body: Value) -> Result<Value, BoxError> {
        client.post(&self.etcd, &format!("/v3/{call}"), &body).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn space(size: u64, in_use: u64) -> Space {
        Space { quota: 2000 << 20, size: size << 20, in_use: in_use << 20, revision: 1, is_alarmed: false }
    }

    #[test]
    fn it_is_defragmented_when_that_frees_much_or_room_is_short() {
        let cases = [(60, 1), (130, 60), (1000, 600), (1700, 1400), (1700, 1600), (2000, 2000)];
        assert_eq!(
            cases.map(|(size, in_use)| space(size, in_use).is_fragmented()),
            [false, true, false, true, false, false]
        );
    }
}
