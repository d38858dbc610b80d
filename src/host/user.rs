//! Who is running localkube, and where that user keeps things.

use std::env;
use std::path::PathBuf;

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// The state folder of a user other than root.
pub fn state_dir() -> Option<PathBuf> {
    xdg_dir("XDG_STATE_HOME", ".local/state")
}

/// Where the installer puts the components for a user other than root.
pub fn components_dir() -> Option<PathBuf> {
    Some(xdg_dir("XDG_DATA_HOME", ".local/share")?.join("bin"))
}

fn xdg_dir(variable: &str, under_home: &str) -> Option<PathBuf> {
    if is_root() {
        return None;
    }
    let configured = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(configured.or_else(|| Some(env::home_dir()?.join(under_home)))?.join("localkube"))
}
