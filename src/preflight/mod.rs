//! Checks a configuration before a start. Nothing here changes the host or the cluster.

mod attempt;
mod isolation;
pub mod listeners;
mod stored_state;
pub mod trial;

use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::{Error, refuse_errors};
use crate::clients::control;
use crate::config::{Config, Loaded, Sources, TunnelKind};
use crate::host::{self, Facts, cache::Cache, ports};
use crate::network::tunnel;
use crate::pki;
use crate::plan::{Plan, support};
use crate::state::Stored;

async fn load_state_and_facts(
    config: &Config,
    stored_override: Option<Stored>,
    problems: &mut Vec<Diagnostic>,
) -> Result<(Stored, Facts), Error> {
    let mut stored = match stored_override {
        Some(stored) => stored,
        None => stored_state::stored(config, problems).await.map_err(|error| error.after(problems))?,
    };
    let facts = gather_facts(config).await.map_err(|error| error.after(problems))?;
    stored_state::require_own_address(&facts, &stored).map_err(|error| error.after(problems))?;
    problems.extend(stored_state::compare_with_external_etcd(config, &facts, &mut stored));
    Ok((stored, facts))
}

/// For a start, which has no time for trials and ends at the first stage that fails. The plan has every warning.
pub async fn plan(loaded: &Loaded) -> Result<(Plan, Facts), Error> {
    plan_with(loaded, |facts| facts).await
}

pub async fn plan_with(
    Loaded { config, problems, .. }: &Loaded,
    adjust: impl FnOnce(Facts) -> Facts,
) -> Result<(Plan, Facts), Error> {
    let mut problems = problems.clone();
    let (stored, facts) = load_state_and_facts(config, None, &mut problems).await?;
    let facts = adjust(facts);
    let plan = Plan::new(config, &facts, &stored).map_err(|error| error.after(&problems))?;
    problems.extend(plan.warnings.iter().cloned().chain(missing_files(&plan)));
    problems.extend(pki::check_given_ca(&plan, &plan.cluster.layout).err());
    problems.extend(host_problems(config, &plan, &stored).await);
    Ok((Plan { warnings: refuse_errors(problems)?, ..plan }, facts))
}

/// The cluster that a reload would change, as its daemon knows it.
#[derive(Clone, Copy)]
pub struct Running<'a> {
    pub facts: &'a Facts,
    pub plan: &'a Plan,
    pub with_trials: bool,
}

/// The dry run. A rejected setting is left out and the rest goes on to the next stage, so
/// all problems are found at once. Every warning is in the plan, or in the error.
pub async fn examine(
    sources: &Sources,
    stored_override: Option<Stored>,
    running: Option<Running<'_>>,
) -> Result<(Plan, Facts), Error> {
    let Loaded { config, mut problems, .. } = sources.load_leniently()?;
    // The join token may be missing only because it was rejected.
    if config.is_worker() && config.worker.join_token.is_none() {
        problems = refuse_errors(problems)?;
    }
    let (stored, mut facts) = load_state_and_facts(&config, stored_override, &mut problems).await?;
    if let Some(running) = running {
        facts.spare_port = running.facts.spare_port.clone();
        facts.network = facts.network.preferring(running.plan.host_addresses());
    }

    let (mut sources, mut config) = (sources.clone(), config);
    let mut is_first_round = true;
    let plan = loop {
        let (plan, found) = match Plan::draft(&config, &facts, &stored) {
            Ok((plan, found)) => (Some(plan), found),
            Err(error) => (None, error.diagnostics().to_vec()),
        };
        let refused = found.iter().filter(|problem| problem.is_error()).filter_map(Diagnostic::origin);
        let has_changed = sources.remove(refused);
        // Later rounds also report problems with the defaults that replaced the rejected settings.
        let is_new = |problem: &Diagnostic| {
            is_first_round
                || problem
                    .origin()
                    .is_some_and(|origin| problems.iter().all(|old| old.origin() != Some(origin)))
        };
        problems.extend(found.into_iter().filter(is_new).collect::<Vec<_>>());
        if !has_changed {
            break plan;
        }
        (config, is_first_round) = (sources.load_leniently()?.config, false);
    };
    let Some(plan) = plan else { return Err(Error::Refused(problems)) };

    let is_as_given = !problems.iter().any(Diagnostic::is_error);
    let obstacles = match running {
        Some(Running { plan: old, .. }) => listeners::obstacles(&plan, |wanted, holder| {
            holder == Some(std::process::id())
                || old.listeners().any(|(.., held)| ports::overlap(held.socket(), wanted))
        }),
        None => obstacles_ignoring_own_ports(&plan),
    };
    problems.extend(obstacles.into_iter().filter(|obstacle| is_as_given || obstacle.origin().is_some()));
    let unsuitable_ca = pki::check_given_ca(&plan, &plan.cluster.layout).err();
    if unsuitable_ca.is_none() && running.is_none_or(|running| running.with_trials) {
        problems.extend(trial::try_all(&sources, &facts, &plan).await);
    }
    problems.extend(unsuitable_ca);
    problems.extend(host_problems(&config, &plan, &stored).await);
    let unreported =
        |missing: &Diagnostic| problems.iter().all(|old| !old.is_error() || old.origin() != missing.origin());
    problems.extend(missing_files(&plan).filter(unreported).collect::<Vec<_>>());
    Ok((Plan { warnings: refuse_errors(problems)?, ..plan }, facts))
}

/// What both a start and the dry run report about the host's programs.
async fn host_problems(config: &Config, plan: &Plan, stored: &Stored) -> Vec<Diagnostic> {
    let mut problems = Vec::from_iter(missing_wireguard(plan).await);
    problems.extend(host::backups::warnings(config));
    problems.extend(support::warnings(&plan.children, &stored.versions));
    problems
}

/// A single node needs no tunnel, so it is not asked.
async fn missing_wireguard(plan: &Plan) -> Option<Diagnostic> {
    let topology = &plan.cluster.topology;
    let has_tunnel = topology.node().is_some_and(|node| !node.subnets.is_empty())
        && (topology.is_worker() || topology.peers().is_some())
        && plan.cluster.shared.tunnel == TunnelKind::WireGuard;
    let is_missing =
        has_tunnel && plan.child(Component::WireGuard).is_none() && !tunnel::is_wireguard_in_kernel().await;
    is_missing.then(|| {
        Diagnostic::error(tunnel::wireguard::MISSING).note("the cluster's nodes talk through WireGuard")
    })
}

/// Some files are read only once the API is up, which never happens in a trial.
fn missing_files(plan: &Plan) -> impl Iterator<Item = Diagnostic> {
    let layout = &plan.cluster.layout;
    let is_input = |name: &str| name.ends_with("-file") && host::inputs::is_input(name);
    let settings = plan
        .children
        .iter()
        .flat_map(|child| &child.user_settings)
        .filter(move |setting| is_input(&setting.name));
    settings.filter_map(|setting| {
        let path = layout
            .root()
            .join(setting.values.first().filter(|value| !value.is_empty() && !value.contains(','))?);
        let will_be_written = path.starts_with(layout.generated()) || path.starts_with(layout.pki());
        (!will_be_written && path.try_exists().is_ok_and(|exists| !exists)).then(|| {
            Diagnostic::warning(format!("{} does not exist", path.display()))
                .at(&setting.origin, "the component fails if it needs this file")
        })
    })
}

/// A running cluster holds its own ports, and this user may not be allowed to ask for its status.
fn obstacles_ignoring_own_ports(plan: &Plan) -> Vec<Diagnostic> {
    let running = control::ask_status(&plan.cluster.layout);
    listeners::obstacles(plan, |_, holder| match &running {
        Ok(Some(status)) => {
            status.pid == holder || status.components.values().any(|component| component.pid == holder)
        }
        Ok(None) => false,
        Err(_) => holder.is_none(),
    })
}

async fn gather_facts(config: &Config) -> Result<Facts, Error> {
    let mut facts = Facts::gather(config, &Cache::of(&config.base)).await?;
    if let Some(etcd) = config.external_etcd() {
        facts.external_etcd =
            Some(crate::etcd::external::inspect(etcd, &config.apiserver.server.process).await?);
    }
    Ok(facts)
}
