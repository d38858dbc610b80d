//! What every other folder uses: errors, origins, component names and background tasks.

pub mod allocator;
pub mod component;
pub mod descriptors;
pub mod diagnostic;
pub mod digest;
pub mod error;
pub mod json;
pub mod meta;
pub mod origin;
pub mod quantity;
pub mod sync;
pub mod task;
pub mod tick;
