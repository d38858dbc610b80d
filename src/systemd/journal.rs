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

/// A tracing-journald layer has one identifier and a socket of its own. So there is a layer for each
/// identifier, outside any global subscriber.
#[derive(Default)]
pub struct Journal {
    layers: HashMap<&'static str, Dispatch>,
}

impl Journal {
    /// Blocks while the journal is behind.
    pub fn write(&mut self, identifier: &'static str, priority: Priority, text: &str) -> io::Result<()> {
        let layer = match self.layers.entry(identifier) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                // tracing has no level for "critical", and we have no other use for its lowest.
                let priorities = PriorityMappings {
                    trace: Priority::Critical,
                    error: Priority::Error,
                    warn: Priority::Warning,
                    info: Priority::Informational,
                    debug: Priority::Debug,
                };
                let layer = tracing_journald::layer()?
                    .with_syslog_identifier(identifier.to_owned())
                    .with_priority_mappings(priorities);
                entry.insert(Dispatch::new(tracing_subscriber::registry().with(layer)))
            }
        };
        tracing::dispatcher::with_default(layer, || match priority {
            Priority::Emergency | Priority::Alert | Priority::Critical => event!(Level::TRACE, "{text}"),
            Priority::Error => event!(Level::ERROR, "{text}"),
            Priority::Warning => event!(Level::WARN, "{text}"),
            Priority::Notice | Priority::Informational => event!(Level::INFO, "{text}"),
            Priority::Debug => event!(Level::DEBUG, "{text}"),
        });
        Ok(())
    }
}
