//! Objects in S3, or in a store that speaks its protocol.

mod client;
mod upload;

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use object_store::aws::AmazonS3;
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};

use self::client::wait;
use self::upload::Upload;
use super::backend::{Backend, Found, Matches, Ranges, Version, descent};
use super::draft::NewFile;
use super::glob::{Glob, Part};
use crate::{Error, Result};

/// A bucket, or a prefix in one.
pub(super) struct Bucket {
    client: AmazonS3,
    url: PathBuf,
    prefix: PathBuf,
}

impl Bucket {
    pub(super) fn new(url: &Path) -> Result<Self> {
        let text = url.to_string_lossy();
        let text = text.trim_start_matches("s3://");
        let (name, prefix) = text.split_once('/').unwrap_or((text, ""));
        // This also keeps `s3://KEY:SECRET@bucket` from being sent anywhere.
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        {
            return Err(Error::invalid(
                "a URL starts with the name of a bucket, as s3://my-bucket/events does",
            ));
        }
        Ok(Self { client: client::connect(name)?, url: url.to_owned(), prefix: descent(Path::new(prefix))? })
    }

    fn key(&self, path: &Path) -> Result<Key> {
        let path = self.prefix.join(path);
        Key::parse(path.to_str().ok_or_else(|| Error::invalid("it is not UTF-8"))?).map_err(Error::invalid)
    }

    fn list(&self, folder: &Key, options: PaginatedListOptions) -> Result<PaginatedListResult> {
        let (client, prefix) = (self.client.clone(), (!folder.is_root()).then(|| format!("{folder}/")));
        Ok(wait(async move { client.list_paginated(prefix.as_deref(), options).await })??)
    }
}

impl Backend for Bucket {
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        match path.starts_with("s3:") {
            true => descent(path.strip_prefix(&self.url).map_err(|_| Error::outside())?),
            false => descent(path),
        }
    }

    fn location(&self, path: &Path) -> PathBuf {
        self.url.join(path)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn check(&self) -> Result<()> {
        let one = PaginatedListOptions { max_keys: Some(1), ..Default::default() };
        self.list(&self.key(Path::new(""))?, one).map(drop)
    }

    fn without(&self, _: &Path) -> Result<Option<Arc<dyn Backend>>> {
        Ok(None)
    }

    fn look_up(&self, path: &Path) -> Result<Found> {
        if path.as_os_str().is_empty() {
            return Ok(Found::Folder);
        }
        let (client, key) = (self.client.clone(), self.key(path)?);
        match wait(async move { client.head(&key).await })? {
            Err(object_store::Error::NotFound { .. }) => Ok(Found::Nothing),
            Ok(object) if is_folder_marker(&object) => Ok(Found::Folder),
            object => Ok(Found::File(version(&object?)?)),
        }
    }

    /// One listing of everything below the base takes far fewer requests than one for each folder.
    fn each_match(&self, glob: &Glob, found: Matches<'_>) -> Result<()> {
        let base = self.key(&glob.base)?;
        let delimiter = matches!(glob.parts[..], [Part::Wildcards(_)]).then(|| "/".into());
        let mut options = PaginatedListOptions { delimiter, ..Default::default() };
        loop {
            let page = self.list(&base, options.clone())?;
            for object in page.result.objects.iter().filter(|object| !is_folder_marker(object)) {
                let names: Vec<_> = object.location.as_ref().split('/').skip(base.parts_count()).collect();
                if glob.matches(&glob.parts, &names)? {
                    found(glob.base.join(names.join("/")), version(object)?)?;
                }
            }
            options.page_token = page.page_token;
            if options.page_token.is_none() {
                return Ok(());
            }
        }
    }

    fn open(&self, path: &Path, version: &Version) -> Result<Box<dyn Ranges>> {
        let Version::InBucket(_, tag) = version else { return Err(Error::changed()) };
        Ok(Box::new(Object { client: self.client.clone(), key: self.key(path)?, tag: tag.clone() }))
    }

    fn create(&self, path: &Path) -> Result<NewFile> {
        Ok(NewFile::new(Upload::new(self.client.clone(), self.key(path)?)))
    }
}

/// The client's own `Debug` shows the id of its key.
impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Bucket").field(&self.url).finish()
    }
}

/// Consoles and Hadoop mark a folder with an empty object, whose final slash the crate drops.
fn is_folder_marker(object: &ObjectMeta) -> bool {
    let name = object.location.filename().unwrap_or_default();
    object.size == 0 && (!name.contains('.') || name.contains('=') || name.ends_with("_$folder$"))
}

fn version(object: &ObjectMeta) -> Result<Version> {
    let tag =
        tag(object).ok_or_else(|| Error::invalid("the store gives no ETag, so a change would not show"))?;
    Ok(Version::InBucket(object.size, tag.to_owned()))
}

fn tag(object: &ObjectMeta) -> Option<&str> {
    object.e_tag.as_deref().map(|tag| tag.trim_matches('"'))
}

struct Object {
    client: AmazonS3,
    key: Key,
    tag: String,
}

impl Ranges for Object {
    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let (client, key, wanted) = (self.client.clone(), self.key.clone(), self.tag.clone());
        let length = range.end - range.start;
        let options = GetOptions::new().with_range(Some(range)).with_if_match(Some(format!("\"{wanted}\"")));
        let read = wait(async move {
            let answer = client.get_opts(&key, options).await?;
            // Some stores ignore the condition.
            if tag(&answer.meta) == Some(&wanted) { answer.bytes().await.map(Some) } else { Ok(None) }
        });
        match read? {
            Ok(Some(bytes)) if bytes.len() as u64 == length => Ok(bytes),
            Ok(_) | Err(object_store::Error::Precondition { .. } | object_store::Error::NotFound { .. }) => {
                Err(Error::changed())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Each read has checked the ETag.
    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }

    fn read_ahead(&self) -> u64 {
        8 << 20
    }

    fn as_file(&self) -> Option<&File> {
        None
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Object").field(&self.key).finish()
    }
}
