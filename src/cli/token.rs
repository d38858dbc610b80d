//! `localkube token`

use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use super::{print, setup};
use crate::base::component::Component;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::{Error, root_cause};
use crate::clients::control;
use crate::config::{Base, Flags, JOIN_COMMAND, PartialAddress, ServerAddress, TunnelKind, parse_duration};
use crate::controllers;
use crate::controllers::ApiError;
use crate::controllers::cluster_info::PublishedInfo;
use crate::controllers::servers::record::Record;
use crate::controllers::workers::join_tokens;
use crate::host::locate;
use crate::network::tunnel;
use crate::runner::block_on;
use crate::state::{Layout, ServerMembership, Stored};

const HOUR: Duration = Duration::from_secs(3600);
const MAX_TTL: Duration = HOUR.saturating_mul(24);

#[derive(clap::Args)]
pub struct Options {
    /// What the host becomes; a server gets the cluster's keys, so its token works only once
    #[arg(long = "for", value_name = "ROLE", default_value = "worker")]
    becomes: Role,
    /// Where the host reaches the API: a DNS name, a forwarded port or a load balancer
    #[arg(long, value_name = "HOST[:PORT]")]
    address: Option<PartialAddress>,
    /// How long the join token is valid [default: 1h, or 15m for a server]; at most 24h, or 1h for a server
    #[arg(long, value_name = "DURATION", value_parser = lifetime)]
    ttl: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Role {
    Worker,
    Server,
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=MAX_TTL;
    parse_duration(text).filter(|ttl| allowed.contains(ttl)).ok_or("expected 1s to 24h, such as 15m")
}

pub fn run(flags: &Flags, Options { becomes, address, ttl }: Options) -> Result<ExitCode, Error> {
    let (base, is_for_server) = (setup::find_cluster(flags)?, becomes == Role::Server);
    let (kubeconfig, _) = setup::admin_kubeconfig(&base)?;
    let ttl = ttl.unwrap_or(if is_for_server { HOUR / 4 } else { HOUR });
    if is_for_server && ttl > HOUR {
        return Err(Error::failed("a join token for a server is valid for at most 1h; lower --ttl"));
    }
    let join_token = block_on(async {
        let client = controllers::client_of(&kubeconfig).await.map_err(explain)?;
        let published = PublishedInfo::read(&client).await.map_err(explain)?;
        if !published.info.accepts_join_tokens {
            return Err(workers_not_accepted());
        }
        let server = published.info.server.ok_or_else(|| {
            let help = "the API needs TLS on an address other than loopback; check `apiserver.address`, `apiserver.port` and `node.ip`";
            Error::Failed(Diagnostic::error("no other host can reach this cluster's API").help(help))
        })?;
        let has_tunnel = published
            .info
            .cluster_settings
            .server_node
            .as_ref()
            .is_some_and(|node| !node.pod_cidrs.is_empty());
        if has_tunnel && published.info.shared.tunnel == TunnelKind::WireGuard {
            require_wireguard(&base).await?;
        }
        if is_for_server {
            accept_servers(&Layout::of(&base))?;
        }
        let server = own_api(&client, &Layout::of(&base)).await.unwrap_or(server);
        let server = address.map_or(server.into(), |given| given.or_port(server.port));
        join_tokens::make(&client, &published, server, ttl, is_for_server).await.map_err(|error| {
            Error::Failed(
                Diagnostic::error(format!("cannot create a join token: {error}"))
                    .help("see `localkube doctor`"),
            )
        })
    })?;
    let advice = format!(
        "For {}, {} the cluster at {}.\n\
        To revoke the token: localkube kubectl -n kube-system delete secret {}\n\
        Run this as root on the new host:\n",
        humantime::format_duration(ttl),
        if is_for_server {
            "one host with this token can get all the keys of"
        } else {
            "any host with this token can join"
        },
        join_token.server,
        join_tokens::secret_name(&join_token.token)
    );
    let _ = std::io::stderr().write_all(advice.as_bytes());
    print::text(&format!("{JOIN_COMMAND}{}\n", join_token.expose()))
}

/// With several servers, the published address is that of the last leader, which may be down.
async fn own_api(client: &kube::Client, layout: &Layout) -> Option<ServerAddress> {
    let member = Stored::read(layout).ok()?.server.filter(ServerMembership::has_peers)?;
    Some(Record::read(client).await.ok()?.servers.remove(&member.name)?.api)
}

async fn require_wireguard(base: &Base) -> Result<(), Error> {
    if locate(Component::WireGuard.program(), &base.bin_dirs.value).is_ok()
        || tunnel::is_wireguard_in_kernel().await
    {
        return Ok(());
    }
    let help =
        "then run `systemctl reload localkube`; or set `network.tunnel = \"vxlan\"`, which does not encrypt";
    Err(Error::Failed(Diagnostic::error(tunnel::wireguard::MISSING).help(help)))
}

fn accept_servers(layout: &Layout) -> Result<(), Error> {
    let reply = control::ask_to_accept_servers(layout).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => Error::Failed(Diagnostic::error(error).help("use sudo")),
        _ => error.into(),
    })?;
    match reply.map(|reply| reply.failure) {
        Some(None) => Ok(()),
        Some(Some(failure)) => Err(Error::failed(failure.summary)),
        None => Err(Error::Failed(
            Diagnostic::error("the running daemon cannot accept servers")
                .help("run `systemctl restart localkube`"),
        )),
    }
}

fn workers_not_accepted() -> Error {
    let help = "set `apiserver.accept-workers = true`, leave `enable-bootstrap-token-auth` on, and restart the service";
    Error::Failed(Diagnostic::error("this cluster does not accept workers").help(help))
}

fn explain(error: ApiError) -> Error {
    let (reason, help) = match &error {
        _ if error.is_not_found() => return workers_not_accepted(),
        ApiError::Status(status) => (status.message.clone(), "see `localkube doctor`"),
        _ => (root_cause(&error).to_string(), "the cluster must be running; see `localkube status`"),
    };
    Error::Failed(Diagnostic::error(format!("cannot create a join token: {reason}")).help(help))
}
