//! Runs a short-lived helper program.

use std::io;
use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncRead, AsyncWriteExt};

/// Gives its standard output, or its own words as the error.
pub async fn run(program: &Path, args: &[&str], mut input: impl AsyncRead + Unpin) -> io::Result<String> {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let mut command = tokio::process::Command::new(program);
    command
        .args(args)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    let mut child = command
        .spawn()
        .map_err(|error| io::Error::other(format!("cannot run {}: {error}", program.display())))?;
    let stdin = child.stdin.take();
    let feed = async move {
        let Some(mut stdin) = stdin else { return Ok(()) };
        tokio::io::copy(&mut input, &mut stdin).await?;
        stdin.shutdown().await
    };
    let (fed, output) = tokio::join!(feed, child.wait_with_output());
    let output = output?;
    if !output.status.success() {
        return Err(io::Error::other(format!(
            "{name} failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    }
    // A program may be done before the padding at the end of its input.
    fed.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
