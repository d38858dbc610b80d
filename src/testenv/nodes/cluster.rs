//! A cluster with real nodes, as the test's own process sees it.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread::JoinHandle;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::process::Command;
use tokio::sync::oneshot;

use super::options::ClusterOptions;
use super::protocol::{self, Access, Failure, Output, Report, Request};
use super::remote::Remote;
use super::role::COMMAND;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::Error;
use crate::controllers::{self, storage};
use crate::host::ports::Reservation;
use crate::host::user;
use crate::pki;
use crate::state::files;
use crate::testenv::folder::Folder;
use crate::testenv::json_lines;
use crate::testenv::plane::{self, Details};

/// The name that manifests for kind and minikube use.
const STORAGE_CLASS: &str = "standard";

/// Dropping it ends the nodes, and blocks until nothing of them is left.
pub struct Cluster {
    pub remote: Remote,
    images: Vec<PathBuf>,
    webhook_port: Reservation,
    started: oneshot::Receiver<Result<Access, Failure>>,
    connection: UnixStream,
    reader: Option<JoinHandle<()>>,
    folder: Folder,
}

impl Cluster {
    pub async fn begin(
        ClusterOptions { mut spec, images, localkube, .. }: ClusterOptions,
    ) -> Result<Self, Error> {
        let (folder, webhook_port) = (Folder::create()?, Reservation::new()?);
        spec.shared_ports.push(webhook_port.port);
        launch_helper(&localkube, &folder.paths.0).await?;
        let remote = Remote::of(&folder.paths).ok_or_else(|| Error::failed("the helper did not start"))?;
        let mut connection = protocol::with_socket(&folder.paths.0, UnixStream::connect)?;
        connection.write_all(json_lines::line(&Request::Start(spec.into()))?.as_bytes())?;
        let ((sender, started), reports) = (oneshot::channel(), connection.try_clone()?);
        let reader =
            std::thread::Builder::new().name("nodes".to_owned()).spawn(|| read_reports(reports, sender))?;
        Ok(Self { remote, images, webhook_port, started, connection, reader: Some(reader), folder })
    }

    /// Call this only once.
    pub async fn ready(&mut self) -> Result<Details, Error> {
        let started = async {
            match (&mut self.started).await {
                Ok(result) => result.map_err(explain),
                Err(_) => Err(Error::failed("the nodes' helper exited before the nodes were ready")),
            }
        };
        // A node that fails to start stops its containerd, so that failure is the cause if the images fail too.
        let (access, loaded) = tokio::try_join!(started, load_images(&self.remote, &self.images).map(Ok))?;
        loaded?;
        let (paths, layout) = (&self.folder.paths, self.folder.paths.state());
        for (name, text) in &access.files {
            let path = layout.root().join(name);
            path.parent().map(files::create_private_dir).transpose()?;
            files::write(&path, text)?;
        }
        pki::issue_leaf(&layout, &plane::webhook_leaf())?;
        plane::link_webhook_certificates(paths, &layout)?;
        let client = controllers::client_of(&layout.admin_kubeconfig()).await.map_err(Error::failed)?;
        storage::create_class(&client, STORAGE_CLASS, json!({})).await.map_err(Error::failed)?;
        Ok(Details {
            paths: paths.clone(),
            server: format!("https://{}", access.api),
            insecure_server: access.plain_api.map(|address| format!("http://{address}")),
            webhook_port: self.webhook_port.port,
            warnings: access.warnings.iter().map(|text| Diagnostic::warning(text).to_string()).collect(),
            fake_nodes: 0,
            nodes: Some(access.addresses),
        })
    }

    pub(super) fn kubeconfig(&self) -> PathBuf {
        self.folder.paths.state().admin_kubeconfig()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.connection.shutdown(Shutdown::Write);
        self.reader.take().map(JoinHandle::join);
    }
}

async fn launch_helper(localkube: &Path, folder: &Path) -> Result<(), Error> {
    let mut command = Command::new(if user::is_root() { localkube } else { Path::new("sudo") });
    command.args((!user::is_root()).then_some(localkube)).args([COMMAND, "launch"]).arg(folder);
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(()),
        Some(2) => Err(Error::refused(
            Diagnostic::error(format!("{} is too old to run real nodes", localkube.display()))
                .help("install the same version as the library"),
        )),
        _ => Err(Error::failed(format!("cannot start the nodes: {}", cause(&stderr)))),
    }
}

/// Returns when the helper has exited.
fn read_reports(connection: UnixStream, sender: oneshot::Sender<Result<Access, Failure>>) {
    let (mut sender, mut is_running) = (Some(sender), false);
    let warn = |text: &str| drop(writeln!(io::stderr(), "{}", Diagnostic::warning(text)));
    for line in BufReader::new(connection).lines().map_while(Result::ok) {
        let mut finish_start = |result| {
            if let Some(sender) = sender.take() {
                let _ = sender.send(result);
            }
        };
        match serde_json::from_str(&line) {
            Ok(Report::Ready(access)) => {
                is_running = true;
                finish_start(Ok(access));
            }
            Ok(Report::Failed(failure)) => finish_start(Err(failure)),
            Ok(Report::Warning(text)) => warn(&text),
            Ok(Report::Ended) => is_running = false,
            Err(error) => finish_start(Err(io::Error::from(error).into())),
        }
    }
    if is_running {
        warn("the nodes have ended, because their helper process was killed");
    }
}

/// Runs while the nodes start. Old imports go last, so that their layers need not be unpacked again.
async fn load_images(remote: &Remote, images: &[PathBuf]) -> Result<(), Error> {
    let remove_old_pods =
        async |node| checked(remote.run(node, &[COMMAND, "remove-old-pods"], tokio::io::empty()).await?);
    try_join_all(remote.nodes().await?.map(remove_old_pods)).await?;
    let mut args = [COMMAND, "remove-old-imports", "--"].map(str::to_owned).to_vec();
    for image in images {
        let output = checked(remote.import(image).await?)?;
        let _ = io::stderr().write_all(output.stderr.as_bytes());
        args.extend(output.stdout.lines().map(str::to_owned));
    }
    checked(remote.on_every_node(&args).await?).map(drop)
}

fn checked(output: Output) -> Result<Output, Error> {
    if output.status == 0 { Ok(output) } else { Err(Error::failed(cause(&output.stderr))) }
}

/// Another localkube has printed `stderr`.
fn cause(stderr: &str) -> &str {
    stderr.trim().trim_start_matches("error: ")
}

fn explain(Failure { is_refusal, summary, details }: Failure) -> Error {
    let diagnostic = details.iter().fold(Diagnostic::error(summary), Diagnostic::note);
    if is_refusal { Error::refused(diagnostic) } else { Error::Failed(diagnostic) }
}
