//! etcd's files, snapshots and space quota. The runner starts etcd itself.

pub mod backup_store;
mod client;
pub mod damage;
pub mod database;
mod error;
pub mod external;
pub mod maintenance;
pub mod members;
mod objects;
pub mod record;
pub mod seeds;
pub mod snapshot;
mod space;
pub mod version;
mod wal;

pub use error::EtcdError;
