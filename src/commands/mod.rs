//! Operations that run once and exit. `cli/` parses their options and prints their results.

pub mod doctor;
pub mod fetch;
pub mod install;
pub mod join;
pub mod leave;
pub mod merge_kubeconfig;
pub mod migrate_network;
pub mod recover;
pub mod reset;
