//! Answers a test's requests while its cluster exists.

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::io::BufReader;
use tokio::net::{UnixListener, UnixStream};

use super::nodes::Nodes;
use crate::testenv::json_lines;
use crate::testenv::nodes::inside::spec::LOG_FILE;
use crate::testenv::nodes::protocol::{Output, Request};

pub async fn serve(listener: &UnixListener, nodes: &Nodes) -> Infallible {
    let mut answers = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => answers.push(answer(BufReader::new(stream), nodes)),
                // Probably out of file descriptors, which is temporary.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            // An error means that the client has gone.
            Some(_) = answers.next() => {}
        }
    }
}

async fn answer(mut stream: BufReader<UnixStream>, nodes: &Nodes) -> io::Result<()> {
    match json_lines::receive(&mut stream).await? {
        Request::Start(_) => Ok(()),
        Request::Count => json_lines::send(&mut stream, &nodes.spec.count).await,
        Request::Run { node, args } => {
            let failure =
                |error| Output { status: 1, stdout: String::new(), stderr: format!("error: {error}\n") };
            let output = nodes.get(node)?.run_localkube(&args, &mut stream).await.unwrap_or_else(failure);
            json_lines::send(&mut stream, &output).await
        }
        Request::Logs { node } => {
            let (logs, stream) = (nodes.get(node)?.slot.logs(), stream.into_inner().into_std()?);
            stream.set_nonblocking(false)?;
            tokio::task::spawn_blocking(move || archive(&logs, stream)).await?
        }
    }
}

/// The logs grow and vanish meanwhile, so each is read whole before its header is written.
fn archive(logs: &Path, to: impl io::Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(to);
    let entries = [LOG_FILE, "pods"].into_iter().flat_map(|name| walkdir::WalkDir::new(logs.join(name)));
    for entry in entries.flatten().filter(|entry| entry.file_type().is_file()) {
        if let (Ok(bytes), Ok(name)) = (fs_err::read(entry.path()), entry.path().strip_prefix(logs)) {
            let mut header = tar::Header::new_gnu();
            header.set_metadata(&entry.metadata()?);
            header.set_size(bytes.len() as u64);
            archive.append_data(&mut header, name, bytes.as_slice())?;
        }
    }
    archive.finish()
}
