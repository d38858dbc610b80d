//! Moves a cluster that exists to the ranges that its configuration now gives.

use std::rc::Rc;
use std::time::Instant;

use crate::cluster::{Api, readdress};
use crate::component::Component;
use crate::config::{Base, Config, Sources, Value};
use crate::diagnostic::Diagnostic;
use crate::error::Error;
use crate::host::Facts;
use crate::plan::Plan;
use crate::runtime::{self, logs::Log, remote::Remote, signals::Signals};
use crate::state::{Layout, Migration, StateDir, StateError, Stored};
use crate::systemd::manager::{Manager, SERVICE};
use crate::{node, preflight};

/// `service` is the manager, if `localkube.service` runs on this state folder. `tell` gets each step.
pub async fn migrate(
    sources: &Sources,
    service: Option<&Manager>,
    tell: impl Fn(String),
) -> Result<(), Error> {
    let config = sources.load()?.config;
    let layout = Layout::new(&config.base.state_dir.value);
    let explain = |error: StateError| error.explain(&config.base.state_dir.origin);
    let unfinished = Migration::unfinished(&layout).map_err(explain)?;
    let before =
        unfinished.as_ref().map_or_else(|| Stored::read(&layout), |earlier| earlier.stored_before(&layout));
    let before = before.map_err(explain)?;
    if before.service_cidr.is_empty() {
        return Err(Error::failed(format!("no cluster has been started in {}", layout.root().display())));
    }
    refuse_data_elsewhere(&config)?;

    let moving = Stored { is_being_moved: true, ..before.clone() };
    let (plan, facts) = preflight::examine(sources, |_, _| Ok(moving.clone()), None).await?;
    let network = &plan.cluster.network;
    let after = Stored {
        service_cidr: network.services.value.iter().collect(),
        pod_cidr: network.pods.value.iter().filter(|_| !before.pod_cidr.is_empty()).collect(),
        ..before.clone()
    };
    if after == before && unfinished.is_none() {
        tell("the cluster already has these ranges".to_owned());
        return Ok(());
    }

    let mut is_wanted_running = unfinished.is_some();
    if let Some(manager) = service {
        is_wanted_running |= manager.active_state(SERVICE).await.is_some_and(|state| state != "inactive");
        manager.stop_and_wait(SERVICE).await.map_err(Error::failed)?;
    }
    let state = open(&config.base)?;
    if let Some(earlier) = Migration::unfinished(&layout).map_err(explain)? {
        tell("starting again from the backup of a run that was interrupted".to_owned());
        earlier.undo(&state)?;
    }
    let migration = Migration::begin(&state)?;
    tell(format!("backed up to {}", migration.backup(&layout).display()));
    let work = async {
        let moves = rewrite(sources, facts, &moving, &state, &plan).await?;
        node::vacate(&plan, &config.base.bin_dirs.value).await?;
        Ok::<_, Error>(moves)
    };
    match work.await {
        Ok(moves) => {
            migration.finish(&state, &after)?;
            state.record_failure(None);
            moves.into_iter().for_each(&tell);
        }
        Err(error) => {
            migration.undo(&state)?;
            tell("the data is back as it was; the cluster is stopped".to_owned());
            return Err(error);
        }
    }
    tell(format!("Services now use {}, and pods {}", network.services.value, network.pods.value));
    drop(state);
    if let Some(manager) = service.filter(|_| is_wanted_running) {
        if !manager.start_and_wait(SERVICE).await.map_err(Error::failed)? {
            return Err(Error::Failed(
                Diagnostic::error("the service did not start").help("run `localkube doctor`"),
            ));
        }
        tell("the cluster is ready".to_owned());
    }
    Ok(())
}

/// Returns the ranges that the cluster has again.
pub fn undo(base: &Base) -> Result<Stored, Error> {
    let (layout, explain) =
        (Layout::new(&base.state_dir.value), |error: StateError| error.explain(&base.state_dir.origin));
    let none = || {
        let help =
            "to go back from one that was completed, set the old ranges and run `localkube migrate-network`";
        Error::Failed(Diagnostic::error("no migration is unfinished").help(help))
    };
    Migration::unfinished(&layout).map_err(explain)?.ok_or_else(none)?;
    let state = open(base)?;
    // Again, now that no other run can be at work.
    Migration::unfinished(&layout).map_err(explain)?.ok_or_else(none)?.undo(&state)?;
    Stored::read(&layout).map_err(explain)
}

fn open(Base { state_dir, .. }: &Base) -> Result<StateDir, Error> {
    StateDir::open(Layout::new(&state_dir.value)).map_err(|error| error.explain(&state_dir.origin))
}

fn refuse_data_elsewhere(config: &Config) -> Result<(), Error> {
    for (component, flag) in [(Component::Etcd, "wal-dir"), (Component::ApiServer, "etcd-servers-overrides")]
    {
        if let Some(arg) = config.process(component).args.get(flag) {
            let diagnostic = Diagnostic::error("the backup would be incomplete");
            return Err(Error::refused(
                diagnostic.at(&arg.origin, "this keeps data outside the state folder"),
            ));
        }
    }
    Ok(())
}

/// Runs etcd and the apiserver alone, out of every client's reach, for as long as the objects take.
async fn rewrite(
    sources: &Sources,
    mut facts: Facts,
    stored: &Stored,
    state: &StateDir,
    real: &Plan,
) -> Result<Vec<String>, Error> {
    facts.node = None;
    facts.programs.retain(|component, _| [Component::Etcd, Component::ApiServer].contains(component));
    // These depend on pods and controllers, which are not running.
    let mut admission = vec!["MutatingAdmissionWebhook", "ValidatingAdmissionWebhook", "ResourceQuota"];
    let is_since = |minor| real.child(Component::ApiServer).is_some_and(|api| api.version.minor >= minor);
    admission.extend(is_since(26).then_some("ValidatingAdmissionPolicy"));
    admission.extend(is_since(32).then_some("MutatingAdmissionPolicy"));
    let sources = sources.with([
        ("", "role", "control-plane".into()),
        ("daemon", "port", Value::Integer(0)),
        ("manifests", "enabled", Value::Boolean(false)),
        ("apiserver.args", "bind-address", "127.0.0.1".into()),
        ("apiserver.args", "secure-port", Value::Integer(facts.spare_port.port.get().into())),
        ("apiserver.args", "insecure-bind-address", "127.0.0.1".into()),
        ("apiserver.args", "insecure-port", Value::Integer(0)),
        ("apiserver.args", "endpoint-reconciler-type", "none".into()),
        ("apiserver.args", "enable-admission-plugins", "".into()),
        ("apiserver.args", "disable-admission-plugins", admission.join(",").as_str().into()),
    ]);
    let mut plan = Plan::new(&sources.load()?.config, &facts, stored)?;
    // The user's kubeconfig keeps the real listener, and a shell has no cgroup to limit anything with.
    plan.kubeconfigs.clear();
    plan.children.iter_mut().for_each(|child| child.limits = Default::default());

    let (plan, mut moves) = (Rc::new(plan), None);
    let work = async |Remote { started, .. }| {
        started.await.map_err(Error::failed)?;
        moves = Some(readdress::all(&Api::new(&plan), &real.cluster.network).await.map_err(Error::failed)?);
        Ok(())
    };
    runtime::run(&plan, state, &mut Log::discarding(), &mut Signals::catch()?, Instant::now(), work).await?;
    moves.ok_or_else(|| Error::failed("interrupted"))
}
