//! Builds a [`Plan`] from the configuration, the facts and the stored state.

use super::child::Child;
use super::cluster::Cluster;
use super::draft::{Draft, Wanted};
use super::flags::Flags;
use super::gateway::Gateway;
use super::identity::{self, Leaf};
use super::listener::{self, Listener};
use super::task_settings::TaskSettings;
use super::topology::{Datastore, Purpose, Topology};
use super::{Plan, backups, component, gates, safeguards, servers, throwaway, versions, workers};
use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::{Error, refuse_errors};
use crate::config::Config;
use crate::host::{Facts, ports};
use crate::state::Stored;

impl Plan {
    pub fn new(config: &Config, facts: &Facts, stored: &Stored) -> Result<Self, Error> {
        let (plan, problems) = Self::draft(config, facts, stored)?;
        Ok(Self { warnings: refuse_errors(problems)?, ..plan })
    }

    /// Builds as much of the plan as possible, and returns it with its problems.
    pub fn draft(config: &Config, facts: &Facts, stored: &Stored) -> Result<(Self, Vec<Diagnostic>), Error> {
        let mut problems = facts.warnings.clone();
        let Some(cluster) = Cluster::resolve(config, facts, stored, &mut problems) else {
            return Err(Error::Refused(problems));
        };

        let mut wanted = Wanted::default();
        if let Topology::Server { .. } = cluster.topology {
            wanted.administrators_kubeconfigs(config, &cluster);
        }
        let gateway = Gateway::resolve(config, &cluster, &mut wanted, &mut problems);

        let api_version = facts.programs.get(&Component::ApiServer).map(|api| &api.version);
        let roles_exist = stored.versions.kubernetes.as_ref() == api_version;
        let mut children: Vec<Child> = Vec::new();
        for (&component, program) in &facts.programs {
            let mut draft = Draft {
                component,
                config,
                facts,
                cluster: &cluster,
                program,
                roles_exist,
                flags: Flags::new(component, program, &config.process(component).args),
                wanted: &mut wanted,
                problems: &mut problems,
                user_settings: Vec::new(),
                inputs: Default::default(),
            };
            let supervision = component::describe(&mut draft);
            if let Some(mut child) = supervision.map(|supervision| draft.finish(supervision)) {
                let needed = children.iter().filter(|earlier| child.needs.contains(&earlier.component));
                let socket =
                    cluster.topology.etcd_socket().filter(|_| child.needs.contains(&Component::Etcd));
                child.noise.echoes = needed
                    .filter_map(|needed| needed.probe.connection_error_text())
                    .chain(socket.map(|socket| socket.connection_error_text()))
                    .collect();
                children.push(child);
            }
        }

        problems.extend(gates::unknown(config, facts));
        problems.extend(safeguards::review(config));
        problems.extend(backups::problem(config));
        problems.extend(versions::forbidden_steps(&stored.versions, &children));
        let is_throwaway = cluster.purpose == Purpose::Throwaway;
        if !is_throwaway {
            problems.extend(versions::skew(&cluster, &children));
        }
        problems.extend(workers::worker_mismatches(config, &cluster, stored));
        problems.extend(servers::mismatches(config, &cluster, &children));
        problems
            .extend(servers::virtual_ip_problem(config, &cluster).filter(|_| !cluster.topology.is_worker()));

        let api = wanted.access(&cluster, &cluster.api.tls, Leaf::daemon());
        let task_settings =
            TaskSettings::resolve(config, facts, &cluster, &children, &mut wanted, &mut problems);
        let Wanted { leaves, kubeconfigs, files, objects } = wanted;

        let to_store = Stored {
            versions: versions::of(&children),
            backed_up_for: None,
            has_external_etcd: matches!(cluster.topology.datastore(), Some(Datastore::External(_))),
            ..cluster.to_store(config, stored)
        };
        let given_ca = identity::given_ca(config).map_err(|problem| problems.push(problem)).ok().flatten();
        let given_ca = given_ca.filter(|_| !cluster.topology.is_worker());
        let mut plan = Self {
            own_entry: servers::own_entry(config, &cluster, &children),
            cluster,
            children,
            leaves,
            kubeconfigs,
            files,
            objects,
            api,
            gateway,
            monitor: None,
            given_ca,
            signing_algorithm: config.pki.service_account_algorithm.as_ref().map(|set| set.value),
            task_settings,
            to_store,
            timeouts: config.timeouts,

            is_system_cluster: config.base.is_system_cluster(),
            warnings: Vec::new(),
        };
        // The default listener is dropped if the user gave its port to another listener.
        let is_free = |own: &Listener| {
            !plan.listeners().any(|(.., other)| ports::overlap(own.socket(), other.socket()))
        };
        plan.monitor = Listener::if_enabled(config.daemon.clone())
            .filter(|own| !own.is_default() || (!is_throwaway && is_free(own)));
        problems.extend(listener::clashes(
            &plan.listeners().map(|(name, _, listener)| (name, listener)).collect::<Vec<_>>(),
        ));
        problems.extend(component::ingress::port_clashes(config, &plan.listeners().collect::<Vec<_>>()));
        if is_throwaway {
            problems.extend(throwaway::adapt(&mut plan));
        }
        Ok((plan, problems))
    }
}
