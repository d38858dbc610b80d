//! kube-scheduler.

use super::kubernetes;
use crate::base::component::Component;
use crate::plan::draft::{Draft, Supervision};
use crate::plan::probe::{Check, Probe};

pub fn describe(draft: &mut Draft) -> Supervision {
    let config = draft.config;
    let listener = kubernetes::control_loop(draft, &config.scheduler);
    if config.fake_nodes().is_some() && draft.flags.is_supported("kube-api-qps") {
        draft.flags.default("kube-api-qps", kubernetes::RATE_FOR_FAKE_NODES);
        draft.flags.default("kube-api-burst", 2 * kubernetes::RATE_FOR_FAKE_NODES);
    }
    // --help does not mention /readyz, so the version decides.
    let ready_path = if draft.is_at_least(1, 31) { "/readyz" } else { "/healthz" };
    let probe = Probe::new(Check::Https(kubernetes::daemon_access(draft, &listener), ready_path));
    Supervision {
        needs: vec![Component::ApiServer],
        first_needs: draft.api_with_roles(),
        listeners: vec![listener],

        // Printed on SIGTERM.
        false_alarms: &["finished without leader elect"],
        ..draft.supervision(probe)
    }
}
