//! Replaces the cluster in the state folder with the one in a backup. Every step that is likely to fail comes first,
//! while the old cluster still runs.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytesize::ByteSize;
use time::OffsetDateTime;

use super::data::Data;
use super::host_files;
use crate::backup::cluster::LOG_SEGMENT;
use crate::backup::scratch::{self, Scratch};
use crate::backup::{Backup, manifest, upgrade};
use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::{Error, refuse_errors};
use crate::config::{Config, Sources};
use crate::etcd::snapshot::Restorer;
use crate::host::{self, Facts, resources::Reserve};
use crate::membership::servers::survivor;
use crate::plan::Plan;
use crate::state::restoration::{self, Placements};
use crate::state::{self, Layout, StateDir, Stored, files};
use crate::systemd::manager::Manager;
use crate::systemd::stopped_service::{self, StoppedService};
use crate::{node, pki};

pub struct Options<'a> {
    pub sources: &'a Sources,
    /// Set if `localkube.service` uses this state folder.
    pub service: Option<&'a Manager>,
    /// Leaves out the backup's configuration.
    pub keeps_config: bool,
}

/// The restored cluster, ready to take the place of the old one.
struct Staged {
    state: StateDir,
    plan: Plan,
    placements: Placements,
    data: Option<Data>,
}

pub async fn cluster(backup: &Backup<'_>, options: Options<'_>) -> Result<(), Error> {
    let config = options.sources.load()?.config;
    let (base, layout, report) = (&config.base, Layout::of(&config.base), |text| backup.progress.step(text));
    // Check the disk space against the declared size first, because reading the whole archive is slow.
    scratch::sweep(layout.root());
    require_disk_space(&layout, &backup.settings.reserve, backup.manifest.snapshot_bytes)?;
    backup.check_listed_files()?;
    state::check_format(&layout).map_err(|error| error.explain(&base.state_dir.origin))?;
    stopped_service::require_data_in_state_dir(&config)?;
    // Without a configuration in the backup, a wrong one is refused before the state folder exists.
    let known = match options.keeps_config || backup.manifest.extras.is_none() {
        true => Some(plan_for(&config, &backup.manifest.cluster).await?),
        false => None,
    };
    if !layout.format().exists() {
        StateDir::of(base)?;
    }
    let scratch = Scratch::within(layout.root())?;
    let Staged { state: staged, plan, mut placements, data } =
        stage(backup, options.sources, &config, known, &scratch).await?;
    let mut service = StoppedService::new(options.service)?;
    backup.report_verified();
    for claim in backup.manifest.extras.iter().flat_map(|extras| &extras.missing) {
        let warning =
            Diagnostic::warning(format!("the data of {claim} was missing when this backup was taken"));
        backup.progress.warn(warning.help("afterwards, restore it from an older backup with --claim"));
    }

    let replace = async {
        service.begin(&report).await?;
        let state = StateDir::of(base)?;
        // The pods belong to the old cluster, and hold its tokens.
        node::tear_down(&plan, &base.bin_dirs.value).await?;
        data.iter().try_for_each(|data| data.hand_over(&mut placements))?;
        Ok::<_, Error>(restoration::replace(&state, staged, &placements)?)
    };
    let result = replace.await;
    let volumes = data.map(|data| data.names.len());
    drop(scratch);
    match result {
        Ok(replaced) => replaced
            .iter()
            .for_each(|kept| report(format!("the previous cluster is kept in {}", kept.display()))),
        Err(error) if layout.restoration().exists() => {
            // The service retries until it can finish the restore, and `status` shows the cause meanwhile.
            let _ = service.end().await;
            return Err(error.with_note(
                "the cluster is stopped; fix this error, then start localkube to finish the restore",
            ));
        }
        Err(error) => {
            let _ = placements.staging.as_deref().map(files::remove_if_present);
            let _ = service.end().await;
            return Err(not_restored(error));
        }
    }
    outcome(&plan, &placements, volumes).into_iter().for_each(report);
    let is_started = service.end().await?;
    report(
        if is_started { "the cluster is ready" } else { "the cluster is stopped; start localkube to use it" }
            .to_owned(),
    );
    Ok(())
}

/// Checks that this host has the programs and the disk space to restore a backup of its own data.
pub async fn require_means(config: &Config, cluster: &Stored, reserve: &Reserve) -> Result<(), Error> {
    let layout = Layout::of(&config.base);
    require_disk_space(&layout, reserve, files::tree_bytes(&layout.etcd_database()))?;
    plan_for(config, cluster).await.map(drop)
}

/// `known` is the plan, if the restore does not change the configuration.
async fn stage(
    backup: &Backup<'_>,
    sources: &Sources,
    host: &Config,
    known: Option<Plan>,
    scratch: &Scratch,
) -> Result<Staged, Error> {
    let (manifest, mut placements, restored) = (&backup.manifest, Placements::default(), &mut None);
    let state =
        StateDir::open(Layout::new(&scratch.layout().root().join("cluster"))).map_err(Error::failed)?;
    let (layout, contents) = (&state.layout, backup.extract_cluster(&state.layout)?);
    let (plan, config) = match known {
        Some(plan) => (plan, host),
        None => {
            let unfit = |error: Error| {
                error.with_note(
                    "this is with the backup's configuration; --keep-config uses this host's instead",
                )
            };
            let future;
            (placements.files, future) = host_files::configuration(sources, host, manifest, layout)
                .map_err(not_restored)
                .map_err(unfit)?;
            let config = &*restored.insert(future.load()?.config);
            stopped_service::require_data_in_state_dir(config).map_err(unfit)?;
            (plan_for(config, &manifest.cluster).await.map_err(unfit)?, config)
        }
    };
    placements.files.extend(host_files::manifests(config, manifest, layout).map_err(not_restored)?);
    upgrade::check_version_change(&manifest.cluster.versions, contents.version, &plan)
        .map_err(not_restored)?;
    pki::check_given_ca(&plan, layout).map_err(Error::refused).map_err(not_restored)?;

    let age = (OffsetDateTime::now_utc() - manifest.created).try_into().unwrap_or_default();
    let (snapshot, data_dir, restorer) =
        (manifest::snapshot(layout), layout.etcd_data(), restorer(&plan, host).await?);
    backup.settings.reserve.guard(layout.root(), restorer.restore(&snapshot, &data_dir, age)).await??;
    fs_err::remove_file(snapshot)?;
    state.store(
        &survivor::leave_peers_behind(layout, &plan, manifest.cluster.clone()).await.map_err(not_restored)?,
    )?;

    let has_data = manifest.has_data();
    if !has_data {
        backup.read_data()?;
    }
    let data = has_data
        .then(|| Data::extract(backup, None, &host::volumes::dir(config)))
        .transpose()
        .map_err(not_restored)?;
    placements.moves.extend(
        data.as_ref().map(|data| data.stage_images(backup, &config.images.dir.value)).transpose()?.flatten(),
    );
    Ok(Staged { state, plan, placements, data })
}

async fn plan_for(config: &Config, cluster: &Stored) -> Result<Plan, Error> {
    let any_ranges = Stored { allows_cidr_change: true, ..cluster.clone() };
    let facts = Facts::gather(config, &Default::default()).await?;
    let plan = Plan::new(config, &facts, &any_ranges).map_err(not_restored)?;
    refuse_errors(cidr_mismatches(&plan, cluster))?;
    restorer(&plan, config).await?;
    Ok(plan)
}

async fn restorer<'a>(plan: &'a Plan, config: &Config) -> Result<Restorer<'a>, Error> {
    let etcd = plan
        .child(Component::Etcd)
        .ok_or_else(|| Error::failed("cannot restore a backup: this host does not run etcd"))?;
    Restorer::find(etcd, &config.base.bin_dirs.value).await
}

fn not_restored(error: Error) -> Error {
    error.with_note("nothing was restored")
}

/// `volumes` counts the restored volumes.
fn outcome(plan: &Plan, placements: &Placements, volumes: Option<usize>) -> Vec<String> {
    let (root, dir) = (plan.cluster.layout.root().display(), &plan.cluster.volumes);
    let mut lines =
        Vec::from_iter(placements.files.iter().map(|file| format!("wrote {}", file.to.display())));
    let kept = placements.moves.iter().filter(|step| step.keep != step.to && step.keep.exists());
    lines.extend(kept.map(|step| format!("the previous volume is kept in {}", step.keep.display())));
    match volumes {
        Some(count) => lines
            .push(format!("restored the cluster in {root}, and its volumes ({count}) in {}", dir.display())),
        None => lines.push(format!("restored the cluster in {root}, without the data in its volumes")),
    }
    if volumes.is_none() && plan.cluster.topology.node().is_some() && !dir.exists() {
        lines.push(format!(
            "if the cluster has volumes, copy their data to {}, then run `localkube kubectl label pv --all localkube/awaiting-data-`",
            dir.display()
        ));
    }
    lines
}

/// Space is needed for the snapshot, and for the database and the log that are made from it.
fn require_disk_space(layout: &Layout, reserve: &Reserve, snapshot: u64) -> Result<(), Error> {
    let new = snapshot.saturating_add(2 * LOG_SEGMENT.as_u64());
    let device = |path: &Path| path.metadata().ok().map(|folder| folder.dev());
    // If etcd has a separate disk, the old data is moved off that disk before the new data is copied to it.
    let has_own_disk = device(&layout.etcd_member()).is_some_and(|own| Some(own) != device(layout.root()));
    let old = if has_own_disk { files::tree_bytes(&layout.etcd_member()) } else { 0 };
    let room = reserve
        .require(layout.root(), ByteSize(new.saturating_add(snapshot.max(old))))
        .and_then(|()| reserve.require(&layout.etcd_data(), ByteSize(new.saturating_sub(old))));
    room.map_err(|error| Error::failed(error).with_note("nothing was changed"))
}

fn cidr_mismatches(plan: &Plan, backup: &Stored) -> Vec<Diagnostic> {
    let network = &plan.cluster.network;
    let ranges =
        [("service", &network.services, &backup.service_cidr), ("pod", &network.pods, &backup.pod_cidr)];
    let differing = ranges.into_iter().filter(|(_, set, stored)| !stored.is_empty() && !set.value.is(stored));
    differing
        .map(|(kind, set, stored)| {
            Diagnostic::error(format!("the cluster in the backup has a different {kind} CIDR"))
                .at(&set.origin, format!("the configured CIDR is {}", set.value))
                .help(format!(
                    "set `network.{kind}-cidr = {}`; `localkube migrate-network` can change the CIDR after the restore",
                    serde_json::json!(stored)
                ))
        })
        .collect()
}
