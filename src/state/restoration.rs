//! Replaces a cluster's data, keys and record as one. The new ones come under `restoring` by a single
//! rename; from then on, whoever takes the folder's lock finishes the work.

use std::io;
use std::path::PathBuf;

use super::{Layout, StateDir, files};

fn parts(layout: &Layout) -> [PathBuf; 3] {
    // Only what is inside `etcd`, since a disk may be mounted on that.
    [layout.etcd_member(), layout.pki(), layout.cluster_record()]
}

/// What is replaced shares its files with the live cluster until that has gone, and so has no proper name yet.
fn outgoing(layout: &Layout) -> Layout {
    Layout::new(&layout.backups().join("replaced.new"))
}

/// `staged` is a state folder on the same file system. Returns the one that keeps what was replaced.
pub fn replace(StateDir { layout, .. }: &StateDir, staged: StateDir) -> io::Result<Option<PathBuf>> {
    let outgoing = outgoing(layout);
    for (part, kept) in parts(layout).iter().zip(parts(&outgoing)).filter(|(part, _)| part.exists()) {
        files::create_private_dir(&layout.backups())?;
        files::create_private_dir(outgoing.root())?;
        files::link_tree(part, &kept)?;
        files::write(&outgoing.format(), fs_err::read(layout.format())?)?;
    }
    files::sync_tree(staged.layout.root())?;
    files::publish(staged.layout.root(), &layout.restoration())?;
    finish(layout)
}

/// Can be interrupted and repeated. If there is nothing to finish, it takes away what one left behind.
pub(super) fn finish(layout: &Layout) -> io::Result<Option<PathBuf>> {
    let (incoming, outgoing) = (Layout::new(&layout.restoration()), outgoing(layout));
    let (spent, mut kept) = (files::staging_path(incoming.root()), None);
    if incoming.root().try_exists()? {
        for (new, part) in parts(&incoming).iter().zip(parts(layout)) {
            files::remove_if_present(&part)?;
            files::link_tree(new, &part)?;
        }
        files::remove_if_present(&layout.migration())?;
        files::remove_if_present(&layout.last_failure())?;
        if outgoing.root().try_exists()? {
            let name = layout.backups().join(format!("replaced-{}", files::timestamp()?));
            files::publish(outgoing.root(), kept.insert(name))?;
        }
        files::publish(incoming.root(), &spent)?;
    }
    files::remove_if_present(&spent)?;
    files::remove_if_present(outgoing.root())?;
    Ok(kept)
}
