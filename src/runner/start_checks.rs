//! Detects states in which a component would start, report itself healthy, and do harm.

use std::path::Path;

use bytesize::ByteSize;

use super::exit::ExitReason;
use crate::base::component::Component;
use crate::etcd::damage;
use crate::host::resources::Reserve;
use crate::state::{Layout, RUN_DIR};

/// Checks etcd's data only after a crash, because the daemon's start has already checked it.
pub fn reason_not_to_start(
    component: Component,
    layout: &Layout,
    is_after_crash: bool,
) -> Option<ExitReason> {
    match component {
        Component::Etcd if is_after_crash => damage::quick_check(layout).map(ExitReason::CorruptData),
        // On a full disk containerd forgets each container whose status it cannot write, and the kubelet then
        // starts a duplicate.
        Component::Containerd if has_running_containers() => {
            let shortage = Reserve::default().require(&layout.containerd_data(), ByteSize(0)).err()?;
            Some(ExitReason::Unknown(format!("was not started because {shortage}")))
        }
        _ => None,
    }
}

fn has_running_containers() -> bool {
    let tasks = Path::new(RUN_DIR).join("containerd/io.containerd.runtime.v2.task/k8s.io");
    tasks.read_dir().is_ok_and(|mut tasks| tasks.next().is_some())
}
