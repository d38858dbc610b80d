//! The steps that several commands share, from flags to a plan or to a running cluster.

use std::io::ErrorKind;
use std::path::PathBuf;

use crate::config::{self, Base, Config, Flags, Loaded, Role};
use crate::diagnostic::Diagnostic;
use crate::error::{Error, refuse_errors};
use crate::host::{Facts, ports, user};
use crate::plan::Plan;
use crate::state::{Layout, StateError, Stored};

/// One thread: children must be spawned from a thread that lasts as long as the daemon.
pub fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// A control plane that is run without root is kept in its user's own folder.
pub fn load_config(flags: &Flags) -> Result<Loaded, Error> {
    let loaded = config::load(flags, None)?;
    match user::state_dir() {
        Some(own) if loaded.config.base.role.value == Role::ControlPlane => config::load(flags, Some(&own)),
        _ => Ok(loaded),
    }
}

pub async fn plan(config: &Config) -> Result<Plan, Error> {
    let state_dir = &config.base.state_dir;
    let (stored, unread) = match Stored::read(&Layout::new(&state_dir.value)) {
        Ok(stored) => (stored, None),
        // Looking at the plan should not need sudo. `run` has opened the folder before it gets here.
        Err(StateError::Io(error)) if error.kind() == ErrorKind::PermissionDenied => (
            Stored::default(),
            Some(Diagnostic::warning("not compared with the existing cluster").note(error)),
        ),
        Err(error) => return Err(error.explain(&state_dir.origin)),
    };
    let mut plan = Plan::new(config, &Facts::gather(config).await?, &stored)?;
    plan.warnings.extend(unread);
    Ok(plan)
}

/// Refuses, before anything starts, each listener that a child would fail to bind. `is_own` is
/// asked about the process that holds a port, if that can be seen.
pub fn check_listeners(plan: &Plan, is_own: impl Fn(Option<u32>) -> bool) -> Result<(), Error> {
    let mut problems = Vec::new();
    let gateways: Vec<_> =
        plan.cluster.node.iter().flat_map(|node| &node.subnets).map(|subnet| subnet.gateway).collect();
    for child in &plan.children {
        for listener in &child.listeners {
            if let Err(obstacle) = ports::try_listen(listener.socket()) {
                let setting = match obstacle {
                    ports::Obstacle::Taken(_, ref holder)
                        if is_own(holder.as_ref().map(|holder| holder.pid)) =>
                    {
                        continue;
                    }
                    // The start will add this address.
                    ports::Obstacle::ForeignAddress(address) if gateways.contains(&address) => continue,
                    ports::Obstacle::ForeignAddress(_) => &listener.address.origin,
                    _ => &listener.port.origin,
                };
                problems.push(
                    Diagnostic::error(format!("{} cannot listen on {}", child.component, listener.socket()))
                        .at(setting, obstacle)
                        .help(format!("its address and ports are set in [{}]", child.component.key())),
                );
            }
        }
    }
    refuse_errors(problems).map(drop)
}

/// The cluster that a client command means: the user's own if there is one, unless told otherwise.
pub fn find_cluster(flags: &Flags) -> Result<Base, Error> {
    config::load_base(flags, user::state_dir().filter(|own| own.exists()).as_deref())
}

/// As the daemon wrote it, so it follows what runs and not files that were edited since.
pub fn admin_kubeconfig(base: &Base) -> Result<(PathBuf, String), Error> {
    let path = Layout::new(&base.state_dir.value).admin_kubeconfig();
    match fs_err::read_to_string(&path) {
        Ok(text) => Ok((path, text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::Failed(
            Diagnostic::error(format!("no cluster has been started in {}", base.state_dir.value.display()))
                .help("run `systemctl start localkube`, or give the --config or --state-dir that `localkube run` has"),
        )),
        Err(error) => Err(StateError::Io(error).explain(&base.state_dir.origin)),
    }
}
