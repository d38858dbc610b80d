//! Which chores a plan calls for.

use futures_util::FutureExt;

use crate::backup::schedule::Scheduled;
use crate::beat;
use crate::cluster::storage::{Folders, Storage};
use crate::cluster::{self, Api, mesh::Mesh, workers::Workers};
use crate::component::Component;
use crate::etcd::{shelf::Shelf, upkeep::Upkeep};
use crate::host::folder::POLL_INTERVAL;
use crate::node::{images, importer::Importer, resolvers::Resolvers};
use crate::plan::{Node, Plan};
use crate::runtime::chores::{Chores, Need};
use crate::worker;

pub fn all(chores: &mut Chores, plan: &Plan) {
    let (api, addons, layout) = (Api::new(plan), &plan.addons, &plan.cluster.layout);
    let as_worker = worker::Upkeep::of(plan);
    // A worker's kubelet is ready only while the server answers.
    let through_api =
        Need::Ready(if as_worker.is_some() { Component::Kubelet } else { Component::ApiServer });
    if let Some(etcd) = &plan.etcd {
        chores.add("etcd", Need::Ready(Component::Etcd), Upkeep::new(plan, etcd), Upkeep::keep);
    }
    if let Some((schedule, etcd)) = addons.backups.schedule.zip(plan.etcd.clone()) {
        chores.add(
            "backup",
            through_api,
            Scheduled { shelf: Shelf::of(plan), etcd, schedule },
            Scheduled::keep,
        );
    }
    if let Some(folder) = &addons.manifests {
        chores.add("manifests", through_api, (api.clone(), folder.clone()), |(api, folder), to| {
            cluster::manifests::keep(api, folder, to)
        });
    }
    if let Some(reception) = addons.reception.clone() {
        chores.add(
            "workers",
            through_api,
            Workers { api: api.clone(), reception, ca: plan.api.ca.clone() },
            Workers::keep,
        );
    }
    if let Some(node) = &plan.cluster.node {
        let folders = Folders { node: node.name.clone(), parent: layout.volumes() };
        if let Some(mesh) = Mesh::of(plan) {
            chores.add("mesh", through_api, mesh, Mesh::keep);
        }
        if let Some(upkeep) = as_worker {
            chores.add("membership", through_api, upkeep, worker::Upkeep::keep);
            chores.add("storage", through_api, (folders, api), |(folders, api), to| {
                folders.keep_on_worker(api, to)
            });
        } else {
            of_the_servers_node(chores, plan, node, folders);
        }
        chores.add("resolvers", Need::Nothing, Resolvers::new(&plan.cluster), async |resolvers, to| {
            loop {
                beat::wait(POLL_INTERVAL).await;
                resolvers.refresh()?;
                to.set(Vec::new());
            }
        });
    }
    if let Some(settings) = &addons.images {
        let importer = Importer { ctr: settings.ctr.clone(), layout: layout.clone() };
        // containerd is not ready until this has done its work.
        chores.add("sandbox-image", Need::Nothing, importer.clone(), images::keep_sandbox_image);
        chores.add(
            "images",
            Need::Ready(Component::Containerd),
            (importer, settings.folder.clone()),
            images::keep_folder,
        );
    }
}

fn of_the_servers_node(chores: &mut Chores, plan: &Plan, node: &Node, own: Folders) {
    let (api, through_api) = (Api::new(plan), Need::Ready(Component::ApiServer));
    // So that they are there before the components that need them start.
    chores.add(
        "objects",
        Need::Serving(Component::ApiServer),
        (api.clone(), plan.objects.clone()),
        |(api, objects), to| cluster::objects::keep(api, objects, to),
    );
    chores.add(
        "storage",
        through_api,
        Storage { api: api.clone(), enabled: plan.addons.storage, own },
        Storage::keep,
    );
    let balance = if plan.addons.load_balancer {
        |(api, ips), to| cluster::load_balancer::keep(api, ips, to).boxed()
    } else {
        |(api, ips), to| cluster::load_balancer::withdraw(api, ips, to).boxed()
    };
    chores.add("load-balancer", through_api, (api, node.ips.clone()), balance);
}
