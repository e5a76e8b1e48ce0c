//! Finds a walk that has come back to an earlier page, in a state that does not grow with the walk.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// How many digests are kept from the start of a walk, and again from its end.
const KEPT: usize = 64;

pub(super) type Digest = [u8; 16];

pub(super) fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> Digest {
    let whole = parts
        .into_iter()
        .fold(Sha256::new(), |hasher, part| hasher.chain_update(part).chain_update([0]))
        .finalize();
    std::array::from_fn(|at| whole[at])
}

/// Digests of the requests that were made, and of the pages that came.
///
/// A loop is found at its first repeat if it is short, or leads back to the start. A longer one in the middle needs a
/// landmark, and is found only after some pages have come twice.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Seen(Vec<Digest>);

impl Seen {
    pub(super) fn is_new(&mut self, digest: Digest) -> bool {
        if self.0.contains(&digest) {
            return false;
        }
        if self.0.len() == 2 * KEPT {
            self.0.remove(KEPT);
        }
        self.0.push(digest);
        true
    }
}
