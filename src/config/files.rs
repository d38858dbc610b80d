//! Finds and reads the configuration file and its drop-ins.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use super::fragment::Fragment;
use crate::diagnostic::Diagnostic;
use crate::origin::SourceFile;

pub const DEFAULT_PATH: &str = "/etc/localkube.toml";
const MAX_FILE_SIZE: ByteSize = ByteSize::kib(256);
const MAX_DROP_INS: usize = 256;

/// Reads `explicit` or else the default file, then its drop-ins, lowest precedence first.
pub fn read(explicit: Option<&Path>, problems: &mut Vec<Diagnostic>) -> Vec<Fragment> {
    let main = explicit.unwrap_or(Path::new(DEFAULT_PATH));
    let mut paths = Vec::new();
    if explicit.is_some() || main.symlink_metadata().is_ok() {
        paths.push(main.to_owned());
    }
    let mut folder = main.as_os_str().to_owned();
    folder.push(".d");
    match drop_ins(Path::new(&folder), problems) {
        Ok(found) => paths.extend(found),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => problems.push(Diagnostic::error(error)),
    }
    let parsed = paths.into_iter().map(|path| Fragment::parse(load(path)?));
    parsed.filter_map(|result| result.map_err(|problem| problems.push(problem)).ok()).collect()
}

fn drop_ins(folder: &Path, problems: &mut Vec<Diagnostic>) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with(['.', '#']) {
            continue;
        }
        if name.ends_with(".toml") {
            paths.push(path);
        } else if !is_set_aside(&name) {
            let title = format!("{} is not read", path.display());
            problems.push(Diagnostic::warning(title).help("the name of a drop-in ends in `.toml`"));
        }
        if paths.len() > MAX_DROP_INS {
            return Err(io::Error::other(format!(
                "{} has more than {MAX_DROP_INS} drop-ins",
                folder.display()
            )));
        }
    }
    paths.sort();
    Ok(paths)
}

/// A copy left by an editor or a package manager, or a drop-in renamed to switch it off.
fn is_set_aside(name: &str) -> bool {
    name.ends_with('~') || name.starts_with("README") || (name.contains(".toml.") && !name.ends_with(".txt"))
}

fn load(path: PathBuf) -> Result<SourceFile, Diagnostic> {
    let mut bytes = Vec::new();
    fs_err::File::open(&path)
        .and_then(|file| file.take(MAX_FILE_SIZE.0 + 1).read_to_end(&mut bytes))
        .map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => {
                Diagnostic::error(error).help("use sudo, or --config with a file of your own")
            }
            _ => Diagnostic::error(error),
        })?;
    if ByteSize(bytes.len() as u64) > MAX_FILE_SIZE {
        return Err(Diagnostic::error(format!("{} is larger than {MAX_FILE_SIZE}", path.display())));
    }
    match String::from_utf8(bytes) {
        Ok(text) => Ok(SourceFile { path, text }),
        Err(error) => Err(Diagnostic::error(format!("{} is not UTF-8 text: {error}", path.display()))
            .help("save it with the UTF-8 encoding")),
    }
}
