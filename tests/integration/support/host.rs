//! A throwaway machine with a real systemd.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;

use super::{NEWEST, Outcome, cached, source, stripped_localkube, wait_until};

#[derive(Clone, Copy)]
pub enum Suite {
    /// Debian 12: systemd 252, etcd 3.4 and containerd 1.6.
    Bookworm,
    /// Debian 13: systemd 257, etcd 3.5 and containerd 1.7; firewalld and ufw, which are not running.
    Trixie,
    /// Debian 14: systemd 262 or later, etcd 3.5, containerd 2 and CNI plugins 1.9.
    Forky,
}

pub fn testhost(verb: &str, name: &str) -> Command {
    let mut command = Command::new(if nix::unistd::geteuid().is_root() { "env" } else { "sudo" });
    command.arg(format!("LOCALKUBE_TEST_CACHE={}", cached("").display()));
    command.arg(source("tests/tools/testhost")).args([verb, name]);
    command
}

pub struct Host {
    name: String,
}

impl Host {
    pub const INSTALL: &str =
        "/var/src/packaging/install.sh --binary /var/src/localkube --components /var/src/bin";

    /// Booted, with what the installer needs in /var/src.
    pub fn boot(suite: Suite) -> Self {
        Self::boot_with(suite, NEWEST)
    }

    pub fn boot_with(suite: Suite, kubernetes: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let host =
            Self { name: format!("test-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)) };
        let (suite, systemd) = match suite {
            Suite::Bookworm => ("bookworm", "systemd 252"),
            Suite::Trixie => ("trixie", "systemd 257"),
            Suite::Forky => ("forky", "systemd 2"),
        };
        host.tool("up", &[suite]).ok();
        assert!(host.sh("systemctl --version").ok().starts_with(systemd));
        for folder in ["packaging", "systemd", "etc"] {
            host.put(&source(folder), &format!("/var/src/{folder}"));
        }
        host.put(&stripped_localkube(), "/var/src/localkube");
        host.tool("lend", &[cached(&format!("kubernetes/{kubernetes}")).to_str().unwrap(), "/var/src/bin"])
            .ok();
        host
    }

    /// Installed as a control plane, and not yet started.
    pub fn installed(suite: Suite) -> Self {
        let host = Self::boot(suite);
        host.install_by_links();
        host.write("/etc/localkube.toml", "role = \"control-plane\"");
        host
    }

    /// Spares each test half a gigabyte of copying.
    pub fn link_components(&self) {
        self.sh("mkdir -p /usr/local/lib/localkube/bin /var/empty; ln -s /var/src/bin/* /usr/local/lib/localkube/bin").ok();
    }

    pub fn install_by_links(&self) {
        self.link_components();
        self.sh("/var/src/localkube install").ok();
    }

    pub fn command(&self, verb: &str, args: &[&str]) -> Command {
        let mut command = testhost(verb, &self.name);
        command.args(args);
        command
    }

    pub fn tool(&self, verb: &str, args: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(verb, args))
    }

    pub fn put(&self, from: &Path, to: &str) {
        self.tool("put", &[from.to_str().unwrap(), to]).ok();
    }

    pub fn sh(&self, script: &str) -> Outcome {
        self.tool("run", &["timeout", "300", "bash", "-ec", script])
    }

    pub fn write(&self, path: &str, text: &str) {
        let script = r#"mkdir -p "${1%/*}"; printf '%s\n' "$2" >"$1"; systemctl daemon-reload"#;
        self.tool("run", &["bash", "-ec", script, "-", path, text]).ok();
    }

    pub fn configure(&self, text: &str) {
        self.write("/etc/localkube.toml.d/10-test.toml", text);
    }

    pub fn override_unit(&self, lines: &str) {
        self.write("/etc/systemd/system/localkube.service.d/test.conf", &format!("[Service]\n{lines}"));
    }

    pub fn property(&self, name: &str) -> String {
        self.sh(&format!("systemctl show --value -p {name} localkube")).ok()
    }

    pub fn status(&self) -> Value {
        self.sh("localkube status --json").json()
    }

    pub fn journal(&self, filter: &str) -> String {
        self.sh(&format!("journalctl --sync; journalctl --all --no-pager -q -o cat {filter}")).ok()
    }

    pub fn await_active(&self) {
        wait_until("the unit is active", || self.property("ActiveState") == "active");
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "the journal:\n{}",
                self.sh("journalctl --no-pager -n 40 -t localkube; journalctl --no-pager -n 12 -p err -u localkube | cut -c-400").stdout
            );
        }
        self.tool("rm", &[]);
    }
}
