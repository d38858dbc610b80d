//! Writes to the journal under an identifier and a priority of our choosing.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;

use tracing::{Dispatch, Level, event};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::layer::SubscriberExt;

/// Whether standard error leads to the journal. The variable alone is not proof: a terminal that
/// was started by a service inherits it.
pub fn is_stderr() -> bool {
    let stream = std::env::var("JOURNAL_STREAM");
    nix::sys::stat::fstat(io::stderr())
        .is_ok_and(|stderr| stream == Ok(format!("{}:{}", stderr.st_dev, stderr.st_ino)))
}

/// A tracing-journald layer has one identifier, and tracing has no level for "critical". So there is a
/// layer for each pair of identifier and priority in use, outside any global subscriber.
#[derive(Default)]
pub struct Journal {
    layers: HashMap<(&'static str, u8), Dispatch>,
}

impl Journal {
    /// Blocks while the journal is behind.
    pub fn write(&mut self, identifier: &'static str, priority: Priority, text: &str) -> io::Result<()> {
        let layer = match self.layers.entry((identifier, priority as u8)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let layer = tracing_journald::layer()?
                    .with_syslog_identifier(identifier.to_owned())
                    .with_priority_mappings(PriorityMappings { info: priority, ..PriorityMappings::new() });
                entry.insert(Dispatch::new(tracing_subscriber::registry().with(layer)))
            }
        };
        tracing::dispatcher::with_default(layer, || event!(Level::INFO, "{text}"));
        Ok(())
    }
}
