//! Speaking to systemd. Outside systemd, all of this finds nobody to talk to and does nothing.

pub mod journal;
pub mod notify;
