//! A control plane for one user, from a pool or started for the purpose.

use std::fs::File;

use tokio::net::UnixStream;

use super::apply::Manifests;
use super::plane::{Details, Plane};
use super::recipe::Recipe;
use super::{folder, socket};
use crate::error::Error;

/// The plane ends when this is dropped.
pub struct Lease {
    pub details: Details,
    _own: Option<Plane>,
    /// The pool destroys the plane when this closes, even if that is because we were killed.
    _pooled: Option<std::os::unix::net::UnixStream>,
}

impl Lease {
    /// With a `log` it is always started afresh, so that the log is whole.
    pub async fn take(recipe: Recipe, manifests: Manifests, log: Option<File>) -> Result<Self, Error> {
        folder::sweep();
        let pooled = if recipe.is_interchangeable && log.is_none() { from_pool(&recipe).await } else { None };
        let lease = match pooled {
            Some((details, stream)) => Self { details, _own: None, _pooled: Some(stream.into_std()?) },
            None => {
                let mut plane = Plane::begin(recipe, log)?;
                Self { details: plane.ready().await?, _own: Some(plane), _pooled: None }
            }
        };
        manifests.apply(&lease.details).await?;
        Ok(lease)
    }
}

/// Whatever is wrong with the pool, a cold start is the answer.
async fn from_pool(recipe: &Recipe) -> Option<(Details, UnixStream)> {
    let mut stream = socket::connect().await.ok()?;
    socket::send(&mut stream, &recipe.order).await.ok()?;
    Some((socket::receive(&mut stream).await.ok()?, stream))
}
