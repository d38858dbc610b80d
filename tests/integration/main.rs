//! Tests of the `localkube` program on the real components. `tests/run` gets what they need.

mod commands;
mod install;
mod limits;
mod node;
mod security;
mod service;
mod supervision;
mod support;
mod versions;
