//! The whole node, with real pods. Each test has a test host of its own.

mod addons;
mod hosts;
mod lifecycle;
mod reset;
mod runtimes;
mod workloads;

use crate::support::*;

const WEB: &str = "kubectl exec deploy/web --";
/// What the pod `web` serves at /image.
const PAGE: &str = "localhost/box:1";
const NEIGHBOUR: &str = "ip netns exec neighbour";

impl Host {
    /// Installed with the default configuration and one image, and not yet started.
    fn node(suite: Suite, kubernetes: &str) -> Self {
        let host = Self::boot_with(suite, kubernetes);
        host.put(&source("tests/node"), "/var/src/node");
        host.sh(&format!("{} --no-start", Self::INSTALL)).ok();
        host.write("/usr/local/bin/kubectl", "#!/bin/sh\nexec localkube kubectl \"$@\"");
        host.sh("chmod +x /usr/local/bin/kubectl; /var/src/node/make-image /usr/local/share/localkube/images/box.tar localhost/box:1").ok();
        host
    }

    fn start_web(&self) {
        self.sh("systemctl start localkube; kubectl apply -f /var/src/node/web.yaml; kubectl rollout status deploy/web --timeout=120s").ok();
    }

    #[track_caller]
    fn await_output(&self, script: &str, part: &str) {
        let mut last = String::new();
        let has_part = || {
            let outcome = self.sh(script);
            let said = outcome.stdout + &outcome.stderr;
            if said != last {
                println!("{script}: {said}");
            }
            last = said;
            last.contains(part)
        };
        wait_until(&format!("`{script}` says {part:?}"), has_part);
    }

    /// `client` is a prefix that says where the request is made.
    #[track_caller]
    fn await_page(&self, client: &str, authority: &str) {
        self.await_output(
            &format!("{client} busybox timeout 3 busybox wget -qO- http://{authority}/image"),
            PAGE,
        );
    }
}
