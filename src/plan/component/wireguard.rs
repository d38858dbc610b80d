//! wireguard-go, which runs only while there is another node and the kernel has no WireGuard.

use crate::host::network::WIREGUARD_SOCKET;
use crate::plan::draft::{Draft, Supervision};
use crate::plan::probe::{Check, Probe};

pub fn describe(draft: &mut Draft) -> Supervision {
    draft.supervision(Probe::new(Check::Socket(WIREGUARD_SOCKET.into())))
}
