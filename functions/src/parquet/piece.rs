//! A row group, and how far it has been read. Stored scans and cursors hold this.

use std::fmt;
use std::path::PathBuf;

use anabranch_files::storage::Version;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Piece {
    pub file: Pinned,
    pub row_group: usize,
    pub rows_read: usize,
}

/// One version of a file. On disk that is stored as its path, its size and its time. An object has no time, and
/// starts with an empty path to say so.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pinned {
    pub path: PathBuf,
    pub version: Version,
}

impl Serialize for Pinned {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.version {
            Version::OnDisk(bytes, modified) => (&self.path, bytes, modified).serialize(serializer),
            Version::InBucket(bytes, tag) => ("", bytes, (&self.path, tag)).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Pinned {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple(3, Parts)
    }
}

struct Parts;

impl<'de> Visitor<'de> for Parts {
    type Value = Pinned;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a file and its version")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Pinned, A::Error> {
        let short = || A::Error::custom("a part is missing");
        let path: PathBuf = parts.next_element()?.ok_or_else(short)?;
        let bytes = parts.next_element()?.ok_or_else(short)?;
        if !path.as_os_str().is_empty() {
            return Ok(Pinned {
                path,
                version: Version::OnDisk(bytes, parts.next_element()?.ok_or_else(short)?),
            });
        }
        let (path, tag) = parts.next_element()?.ok_or_else(short)?;
        Ok(Pinned { path, version: Version::InBucket(bytes, tag) })
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn the_stored_bytes_stay() {
        let cases = [
            // As release 0.1.0 wrote it.
            (Version::OnDisk(9, UNIX_EPOCH + Duration::new(7, 5)), &b"\x01f\x09\x07\x05\x02\x03"[..]),
            (Version::InBucket(9, "tag".into()), b"\x00\x09\x01f\x03tag\x02\x03"),
        ];
        for (version, bytes) in cases {
            let piece = Piece { file: Pinned { path: "f".into(), version }, row_group: 2, rows_read: 3 };
            assert_eq!(postcard::to_stdvec(&piece).unwrap(), bytes);
            assert_eq!(postcard::from_bytes::<Piece>(bytes).unwrap(), piece);
        }
    }
}
