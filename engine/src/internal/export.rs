//! Writing one object to a bucket. Every call blocks.

use ripple_storage::store::{Cache, Store, Upload, open_s3};

use crate::{Error, ErrorKind, Result};

/// Starts an upload to the `s3://` URL `url`. The object appears only when the upload is finished.
pub fn create_object(url: &str) -> Result<Box<dyn Upload>> {
    // Whatever comes before an `@` may be a password, so the URL is not shown.
    let place = url.strip_prefix("s3://").filter(|place| !place.contains('@'));
    let Some((folder, name)) = place.and_then(|place| place.rsplit_once('/')).filter(|(_, name)| !name.is_empty())
    else {
        let message = "cannot write to this URL; give a file, or s3://bucket/name without `@` or credentials";
        return Err(Error::new(ErrorKind::Storage, message));
    };
    let store = open_s3(&format!("s3://{folder}"), Cache::new(None, 0))?;
    store.create(name).map_err(|error| Error::new(ErrorKind::Storage, format!("cannot write {url}: {error}")))
}
