//! Runs localkube's own commands inside the nodes of a test.

use std::io;
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;
use tokio::io::{AsyncRead, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::protocol::{self, NodeId, Output, Request, SOCKET};
use crate::base::error::Error;
use crate::testenv::folder::Paths;
use crate::testenv::json_lines;

pub struct Remote {
    folder: PathBuf,
}

impl Remote {
    /// `None` if the test has no real nodes.
    pub fn of(Paths(folder): &Paths) -> Option<Self> {
        folder.join(SOCKET).exists().then(|| Self { folder: folder.clone() })
    }

    pub async fn on_server(&self, args: &[String]) -> io::Result<Output> {
        self.run(NodeId::SERVER, args, tokio::io::empty()).await
    }

    /// Returns the first failure, or else the server's output.
    pub async fn on_every_node(&self, args: &[String]) -> io::Result<Output> {
        let runs = self.nodes().await?.map(|node| self.run(node, args, tokio::io::empty()));
        worst(try_join_all(runs).await?)
    }

    /// Imports an archive into every node. `path` may be a pipe.
    pub async fn import(&self, path: &Path) -> Result<Output, Error> {
        let copy = tempfile::NamedTempFile::new_in(&self.folder)?;
        let file = if path.is_file() { path } else { copy.path() };
        if file != path {
            tokio::io::copy(
                &mut tokio::fs::File::open(path).await?,
                &mut tokio::fs::File::create(file).await?,
            )
            .await?;
        }
        let import =
            async |node| self.run(node, &["image", "import", "-"], tokio::fs::File::open(file).await?).await;
        let mut output = worst(try_join_all(self.nodes().await?.map(import)).await?)?;
        output.stderr = output.stderr.replace("/dev/stdin", &path.to_string_lossy());
        Ok(output)
    }

    pub(super) async fn nodes(&self) -> io::Result<impl Iterator<Item = NodeId> + use<>> {
        Ok(NodeId::all(json_lines::receive(&mut BufReader::new(self.ask(&Request::Count).await?)).await?))
    }

    pub(super) async fn run(
        &self,
        node: NodeId,
        args: &[impl AsRef<str>],
        mut input: impl AsyncRead + Unpin,
    ) -> io::Result<Output> {
        let args = args.iter().map(|arg| arg.as_ref().to_owned()).collect();
        let (reader, mut writer) = self.ask(&Request::Run { node, args }).await?.into_split();
        let mut reader = BufReader::new(reader);
        let feed = async {
            // The command may stop reading early. If the input ends early instead, the command says so.
            let _ = tokio::io::copy(&mut input, &mut writer).await;
            let _ = writer.shutdown().await;
        };
        tokio::join!(feed, json_lines::receive(&mut reader)).1
    }

    pub(super) async fn ask(&self, request: &Request) -> io::Result<UnixStream> {
        let stream = protocol::with_socket(&self.folder, std::os::unix::net::UnixStream::connect)?;
        stream.set_nonblocking(true)?;
        let mut stream = UnixStream::from_std(stream)?;
        json_lines::send(&mut stream, request).await?;
        Ok(stream)
    }
}

/// `outputs` are in the order of the nodes.
fn worst(outputs: Vec<Output>) -> io::Result<Output> {
    let nodes = NodeId::all(u8::MAX).zip(&outputs);
    let failed =
        Vec::from_iter(nodes.filter(|(_, output)| output.status != 0).map(|(node, _)| node.to_string()));
    let is_partial = !failed.is_empty() && failed.len() < outputs.len();
    let worst = outputs.into_iter().min_by_key(|output| output.status == 0);
    let mut worst = worst.ok_or_else(|| io::Error::other("the test has no nodes"))?;
    if is_partial {
        worst.stderr +=
            &format!("note: this failed on {}, and succeeded on the other nodes\n", failed.join(", "));
    }
    Ok(worst)
}
