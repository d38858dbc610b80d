//! What localkube knows of etcd beyond running it: its files, its snapshots and its need for room.

pub mod damage;
pub mod database;
pub mod snapshot;
pub mod upkeep;
