//! The options of a throwaway control plane: the daemon's configuration with different defaults.

use std::collections::BTreeMap;
use std::env;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::{Error, refuse_errors};
use crate::commands::fetch::{self, VersionRequest};
use crate::config::{Config, FakeNodeSettings, Flags, Merged, Role, Sources, Throwaway, Value};
use crate::host::folder::Stamp;
use crate::host::inputs::Input;
use crate::host::ports::Reservation;
use crate::host::{self};

/// The most that Kubernetes supports.
const MAX_FAKE_NODES: u16 = 5000;
/// The usual pod range has room for this many nodes.
const NODES_IN_USUAL_RANGE: u16 = 256;
const LARGE_POD_RANGE: &str = "10.128.0.0/11";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Features {
    /// Run the controller-manager: garbage collection, namespace deletion, service accounts
    #[arg(long)]
    pub controllers: bool,
    /// Run the scheduler
    #[arg(long)]
    pub scheduler: bool,
    /// Also serve the API over plain HTTP, where every local user is an administrator
    #[arg(long)]
    pub insecure: bool,
    /// Add N nodes on which pods become Ready without running; implies --controllers and --scheduler
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    #[serde(default)]
    pub fake_nodes: u16,
}

#[derive(Debug, Default, clap::Args)]
pub struct Download {
    /// Run this version, such as 1.35.9 or 1.35; the first use downloads it into ~/.cache/localkube
    #[arg(long, value_name = "VERSION")]
    pub kubernetes_version: Option<VersionRequest>,
}

impl Download {
    /// The folders of its programs.
    pub async fn folders(&self, has_real_nodes: bool) -> Result<Vec<PathBuf>, Error> {
        match &self.kubernetes_version {
            Some(request) => {
                fetch::cache::get(request, if has_real_nodes { "all" } else { "control-plane" }).await
            }
            None => Ok(Vec::new()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct PlaneOptions {
    sources: Sources,
    pub spec: PlaneSpec,
    pub kubectl: Option<PathBuf>,
    /// Whether a pool can start this kind of control plane in advance.
    pub is_poolable: bool,
    pub warnings: Vec<Diagnostic>,
}

/// What a client requests from a pool. Control planes with equal specs are interchangeable. Other releases read
/// this, so the field names must stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlaneSpec {
    pub features: Features,
    pub programs: BTreeMap<Component, Stamp>,
    /// As TOML.
    pub settings: String,
    /// The files that the settings name. A warm control plane has already read them.
    pub files: Vec<Input>,
}

impl PlaneOptions {
    /// `downloaded` are the folders of `--kubernetes-version`, which are searched first.
    pub fn new(flags: &Flags, features: Features, downloaded: &[PathBuf]) -> Result<Self, Error> {
        let has_nodes = features.fake_nodes > 0;
        let (controllers, scheduler) = (features.controllers || has_nodes, features.scheduler || has_nodes);
        let features = Features { controllers, scheduler, ..features };
        let given = Sources::read_without_system_files(flags);
        let base = given.load()?.config.base;
        let role = (base.role.value != Role::ControlPlane).then_some(&base.role.origin);
        let ignored = role.into_iter().chain([&base.state_dir.origin]).filter(|origin| !origin.is_default());
        let label = "a test always runs only a control plane, in a temporary folder";
        let mut problems: Vec<_> = ignored
            .map(|origin| Diagnostic::warning("this setting has no effect on a test").at(origin, label))
            .collect();

        problems.extend(host::missing_folders(&base.bin_dirs));
        problems.extend(too_many_fake_nodes(features.fake_nodes));
        let bin_dirs = &[downloaded, &base.bin_dirs.value].concat();
        let mut programs = BTreeMap::new();
        for component in components(features) {
            let found = find(component.program(), bin_dirs)
                .and_then(|path| Stamp::of(&path).map_err(Diagnostic::error));
            programs.extend(found.map(|stamp| (component, stamp)).map_err(|problem| problems.push(problem)));
        }
        let options = Self::of(given, features, programs)?;
        problems.extend(options.warnings);
        let kubectl = find("kubectl", bin_dirs).ok();
        Ok(Self { kubectl, warnings: refuse_errors(problems)?, ..options })
    }

    pub fn from_spec(spec: PlaneSpec) -> Result<Self, Error> {
        Self::of(Sources::of_text("the test's settings", spec.settings)?, spec.features, spec.programs)
    }

    fn of(given: Sources, features: Features, programs: BTreeMap<Component, Stamp>) -> Result<Self, Error> {
        let sources = given.with([("", "role", "control-plane".into())]);
        let mut loaded = sources.load()?;
        loaded.merged.retain(|table, setting| !table.is_empty() && !setting.is_default());
        let prevents_pooling = |name: &str| {
            // A component's configuration file can name further files, which could change unnoticed.
            name.contains("config") && !name.ends_with("runtime-config")
                || name.starts_with("manifests.")
                || name.contains(".limits.")
                || ["port", "address", "urls"].iter().any(|end| name.ends_with(end))
        };
        let (written, read): (Vec<_>, Vec<_>) =
            named_paths(&loaded.merged).into_iter().partition(|path| !path.is_file());
        let files = read.iter().filter_map(|path| Input::of(path)).collect();
        // Idle control planes in a pool would write to the same log or folder.
        let has_log = loaded.config.apiserver.server.process.args.contains_key("audit-log-path");
        let is_poolable = written.is_empty()
            && !has_log
            && !loaded.merged.settings().any(|(name, _)| prevents_pooling(&name));
        let spec = PlaneSpec { features, programs, settings: loaded.merged.without_origins(), files };
        Ok(Self { sources, spec, kubectl: None, is_poolable, warnings: loaded.problems })
    }

    /// The ports stay reserved until the reservations are dropped.
    pub fn config(&self, state_dir: &Path) -> Result<(Config, Vec<Reservation>), Error> {
        let mut keys = vec![
            ("etcd", "port"),
            ("etcd", "peer-port"),
            ("apiserver", "port"),
            ("controller-manager", "port"),
            ("scheduler", "port"),
        ];
        keys.extend(self.spec.features.insecure.then_some(("apiserver", "insecure-port")));
        let mut ports = keys.iter().map(|_| Reservation::new()).collect::<Result<Vec<_>, _>>()?;
        let numbers = keys
            .into_iter()
            .zip(&ports)
            .map(|((table, key), held)| (table, key, Value::Integer(held.port.get().into())));
        // The apiserver is short-lived, so trade memory for less garbage collection.
        let others = [("apiserver", "address", "127.0.0.1".into()), ("apiserver.env", "GOGC", "400".into())];
        let count = self.spec.features.fake_nodes;
        let range = (count > NODES_IN_USUAL_RANGE).then(|| ("network", "pod-cidr", LARGE_POD_RANGE.into()));
        let sources = self.sources.clone().with_defaults(numbers.chain(others).chain(range));
        let sources = sources.with([
            ("", "state-dir", state_dir.to_string_lossy().as_ref().into()),
            ("", "bin-dirs", Value::Array(Vec::new())),
        ]);
        let programs =
            self.spec.programs.iter().map(|(component, stamp)| (*component, stamp.path.clone())).collect();
        let mut fake_nodes = None;
        if let Some(count) = NonZeroU16::new(count) {
            let reservation = Reservation::new()?;
            fake_nodes = Some(FakeNodeSettings { count, kubelet_port: reservation.port });
            ports.push(reservation);
        }
        Ok((Config { throwaway: Some(Throwaway { programs, fake_nodes }), ..sources.load()?.config }, ports))
    }
}

/// Every value, or part of a list in a value, that looks like a path.
pub fn named_paths(settings: &Merged) -> Vec<PathBuf> {
    let texts = settings.settings().flat_map(|(_, setting)| setting.value.items()).filter_map(Value::text);
    let parts = |text: &str| {
        let items = text.split(',').filter(|item| !item.starts_with("http:") && !item.starts_with("https:"));
        Vec::from_iter(items.flat_map(|item| item.split(':')).map(PathBuf::from))
    };
    let paths = texts.flat_map(|text| parts(&text));
    paths.filter(|path| path.is_absolute()).collect()
}

fn too_many_fake_nodes(count: u16) -> Option<Diagnostic> {
    // Measured, without pods.
    let needed = ByteSize::mib(500) + ByteSize::kib(200) * count;
    let reason = match host::resources::available_memory() {
        _ if count > MAX_FAKE_NODES => format!("Kubernetes supports at most {MAX_FAKE_NODES} nodes"),
        Some(free) if count > 0 && free < needed => {
            format!("they need about {needed} of memory, and {free} is available")
        }
        _ => return None,
    };
    Some(Diagnostic::error(format!("cannot start {count} fake nodes: {reason}")).help("ask for fewer nodes"))
}

fn components(features: Features) -> impl Iterator<Item = Component> {
    let optional =
        [(features.controllers, Component::ControllerManager), (features.scheduler, Component::Scheduler)];
    [Component::Etcd, Component::ApiServer]
        .into_iter()
        .chain(optional.into_iter().filter_map(|(wanted, component)| wanted.then_some(component)))
}

/// envtest's variables come after `bin-dirs`, and before all the usual places.
pub fn find(program: &str, bin_dirs: &[PathBuf]) -> Result<PathBuf, Diagnostic> {
    let variable = |name: &str| {
        env::var_os(name).filter(|value| !value.is_empty()).and_then(|value| std::path::absolute(value).ok())
    };
    let own_variable = format!("TEST_ASSET_{}", program.to_uppercase().replace('-', "_"));
    if bin_dirs.iter().any(|dir| dir.join(program).is_file()) {
        return host::locate(program, bin_dirs);
    }
    match (variable(&own_variable), variable("KUBEBUILDER_ASSETS")) {
        (Some(path), _) if path.is_file() => Ok(path),
        (Some(path), _) => Err(Diagnostic::error(format!(
            "{own_variable} is set to {}, which is not a file",
            path.display()
        ))),
        (None, Some(assets)) if !assets.is_dir() => Err(Diagnostic::error(format!(
            "KUBEBUILDER_ASSETS is set to {}, which is not a folder, so {program} was not found",
            assets.display()
        ))),
        (None, assets) => host::locate(program, &[bin_dirs, assets.as_slice()].concat()),
    }
}
