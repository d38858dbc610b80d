//! The service manager's notification protocol.

use std::io;
use std::time::Duration;

use sd_notify::NotifyState;

pub fn ready() -> io::Result<()> {
    sd_notify::notify(&[NotifyState::Ready])
}

/// The line that `systemctl status` shows.
pub fn status(text: &str) {
    // A line break would begin another assignment, and systemd drops a message over 4 KiB whole.
    let line: String = text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(900).collect();
    send(NotifyState::Status(&line));
}

/// Asks for the start or stop under way to be given at least `more` from now.
pub fn extend_timeout(more: Duration) {
    // So that our own timeouts, which come with a reason, fire before systemd's.
    let more = more + Duration::from_secs(10);
    send(NotifyState::ExtendTimeoutUsec(more.as_micros().try_into().unwrap_or(u32::MAX)));
}

pub fn stopping() {
    send(NotifyState::Stopping);
}

/// How often [`feed_watchdog`] must be called, if the unit has a watchdog.
pub fn watchdog_interval() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|timeout| (timeout / 3).max(Duration::from_millis(1)))
}

pub fn feed_watchdog() {
    send(NotifyState::Watchdog);
}

/// A lost message is no reason to stop a cluster; systemd's own timeouts deal with lasting silence.
fn send(state: NotifyState) {
    let _ = sd_notify::notify(&[state]);
}
