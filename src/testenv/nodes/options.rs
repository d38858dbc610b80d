//! Turns `test --nodes` and the user's settings into a request for the helper.

use std::collections::BTreeMap;
use std::env;
use std::num::NonZeroU16;
use std::path::PathBuf;

use ipnet::IpNet;

use super::protocol::ClusterSpec;
use super::requirements;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::{Error, refuse_errors};
use crate::config::{Flags, Sources, Value};
use crate::host::{self, Firewall, PROXY_VARIABLES, user};
use crate::testenv::options::{Features, find, named_paths};

const PLAIN_HTTP_PORT: u16 = 8080;
/// The settings that make a node what it is.
const FIXED: [&str; 9] = [
    "role",
    "state-dir",
    "node.name",
    "node.ip",
    "worker.token",
    "worker.server",
    "server.token",
    "storage.dir",
    "containerd.endpoint",
];

#[derive(Clone, Debug, Default, clap::Args)]
pub struct NodeFlags {
    /// Run N real nodes, on which containers run; needs root or sudo
    #[arg(
        long,
        value_name = "N",
        default_value_t = 0,
        hide_default_value = true,
        conflicts_with = "fake_nodes"
    )]
    pub nodes: u16,
    /// Load this image archive into every real node; may be repeated
    #[arg(long = "image", value_name = "FILE", requires = "nodes")]
    pub images: Vec<PathBuf>,
    /// Let the real nodes and their pods reach this TCP port of the host's 127.0.0.1; may be repeated
    #[arg(long = "share-port", value_name = "PORT", requires = "nodes")]
    pub shared_ports: Vec<NonZeroU16>,
}

#[derive(Debug)]
pub struct ClusterOptions {
    pub(super) spec: ClusterSpec,
    pub(super) images: Vec<PathBuf>,
    /// The program that runs the helper and the daemons.
    pub(super) localkube: PathBuf,
    pub kubectl: Option<PathBuf>,
    pub warnings: Vec<Diagnostic>,
}

impl ClusterOptions {
    /// May ask for the user's password. Without `localkube`, that program is looked up like the others.
    pub fn new(
        flags: &Flags,
        (features, nodes): (Features, NodeFlags),
        downloaded: &[PathBuf],
        localkube: Option<PathBuf>,
    ) -> Result<Self, Error> {
        let mut loaded = Sources::read_without_system_files(flags).load()?;
        let (config, mut problems) = (&loaded.config, loaded.problems);
        for (name, setting) in &config.merged {
            if FIXED.contains(&name.as_str()) && !setting.is_default() {
                let problem = Diagnostic::error(format!("`{name}` cannot be set for a test with real nodes"));
                problems.push(problem.at(&setting.origin, "remove this setting"));
            }
        }
        problems.extend(host::missing_folders(&config.base.bin_dirs));
        let is_shared = |port: u16| nodes.shared_ports.iter().any(|shared| shared.get() == port);
        for (name, setting) in &config.merged {
            if let Value::Integer(port) = setting.value
                && name.ends_with("port")
                && let Ok(port) = u16::try_from(port)
                && is_shared(port)
            {
                let problem = Diagnostic::error(format!(
                    "cannot share the port {port}, because the nodes use it for `{name}`"
                ));
                problems.push(problem.help(format!("share another port, or set `{name}` with --config")));
            }
        }
        problems.extend(requirements::too_many(nodes.nodes));
        problems.extend(nodes.images.iter().filter_map(|path| requirements::unreadable_image(path)));

        let bin_dirs = [downloaded, &config.base.bin_dirs.value].concat();
        let mut programs = requirements::programs(config, &bin_dirs, &mut problems);
        let localkube = localkube.map_or_else(|| requirements::localkube(&bin_dirs), Ok);
        let localkube = localkube.map_err(|problem| problems.push(problem)).unwrap_or_default();
        let firewall =
            Firewall::find(&bin_dirs).map_err(|problem| Error::refused(problem).after(&problems))?;
        let warnings = refuse_errors(problems)?;
        requirements::require_root(&localkube)?;
        programs.helpers.push(localkube.clone());

        let (api, ingress) = (&config.apiserver.server.bind.port, &config.ingress);
        let api_port = if api.is_default() { 0 } else { api.value };
        let ingress_ports = [ingress.http_port.value, ingress.https_port.value];
        let needs_plain_http = features.insecure && config.apiserver.insecure.port.value == 0;
        let plain_http_port =
            (PLAIN_HTTP_PORT..=u16::MAX).find(|port| !is_shared(*port)).filter(|_| needs_plain_http);
        let ranges = [&config.network.pod_cidr, &config.network.service_cidr]
            .into_iter()
            .flat_map(|set| set.value.iter());
        let ranges = ranges
            .filter_map(|range| if let IpNet::V4(range) = range { Some(range) } else { None })
            .collect();
        loaded.merged.retain(|table, setting| !table.is_empty() && !setting.is_default());
        let named = named_paths(&loaded.merged);
        let visible = programs.components.values().chain(&programs.helpers).cloned().chain(named);
        let spec = ClusterSpec {
            count: u8::try_from(nodes.nodes).map_err(Error::failed)?,
            settings: loaded.merged.without_origins(),
            visible: visible.flat_map(|path| path.canonicalize().into_iter().chain([path])).collect(),
            programs: programs.components,
            bin_dirs: bin_dirs
                .iter()
                .cloned()
                .chain(user::components_dir().filter(|dir| dir.is_dir()))
                .collect(),
            firewall,
            environment: environment(),
            shared_ports: nodes.shared_ports,
            api_port,
            plain_http_port: plain_http_port.unwrap_or(0),
            ranges,
            ingress_ports,
        };
        Ok(Self { spec, images: nodes.images, localkube, kubectl: find("kubectl", &bin_dirs).ok(), warnings })
    }
}

fn environment() -> BTreeMap<String, String> {
    let proxies = PROXY_VARIABLES.into_iter().flat_map(|name| [name.to_owned(), name.to_lowercase()]);
    proxies.chain(["PATH".to_owned()]).filter_map(|name| Some((name.clone(), env::var(name).ok()?))).collect()
}
