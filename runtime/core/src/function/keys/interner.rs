//! Numbers distinct byte strings, in the order that they first come.
//!
//! With millions of them, the time goes to cache misses. So they lie end to end in one buffer, and neither
//! growing the table nor sorting has to visit them there, unless two begin alike.

use std::ops::Index;

use ahash::RandomState;
use anabranch_values::prefix;
use hashbrown::HashTable;

/// This many strings are looked up before any is inserted. Lookups that do not wait on one another miss the cache
/// side by side, and leave it warm for the inserts.
const GROUP: usize = 256;

/// A string's hash and its number.
type Slot = (u64, usize);

#[derive(Default)]
pub(super) struct Interner {
    strings: Strings,
    table: HashTable<Slot>,
    hasher: RandomState,
}

#[derive(Default)]
struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Strings {
    fn get(&self, number: usize) -> &[u8] {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[number]]
    }

    fn matcher(&self, hash: u64, string: &[u8]) -> impl Fn(&Slot) -> bool {
        move |&(other, number)| other == hash && self.get(number) == string
    }

    fn push(&mut self, string: &[u8]) -> usize {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len());
        self.ends.len() - 1
    }
}

impl Interner {
    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    /// The memory that it takes, with what sorting it would.
    pub(super) fn size(&self) -> usize {
        let Strings { bytes, ends } = &self.strings;
        bytes.capacity()
            + size_of::<usize>() * (ends.capacity() + 4 * ends.len())
            + self.table.allocation_size()
    }

    pub(super) fn reserve(&mut self, more: usize) {
        self.table.reserve(more, |&(hash, _)| hash);
    }

    /// The number of each string. A new one gets the next number.
    pub(super) fn intern<'a>(&mut self, mut strings: impl Iterator<Item = &'a [u8]>) -> Vec<usize> {
        let mut hashed = Vec::new();
        let mut numbers = Vec::with_capacity(strings.size_hint().0);
        loop {
            hashed.extend(
                strings.by_ref().take(GROUP).map(|string| (self.hasher.hash_one(string), string, None)),
            );
            if hashed.is_empty() {
                return numbers;
            }
            for (hash, string, found) in &mut hashed {
                *found = self.find_hashed(*hash, string);
            }
            for (hash, string, found) in hashed.drain(..) {
                numbers.push(found.unwrap_or_else(|| self.insert(hash, string)));
            }
        }
    }

    pub(super) fn find(&self, string: &[u8]) -> Option<usize> {
        self.find_hashed(self.hasher.hash_one(string), string)
    }

    fn find_hashed(&self, hash: u64, string: &[u8]) -> Option<usize> {
        self.table.find(hash, self.strings.matcher(hash, string)).map(|&(_, number)| number)
    }

    fn insert(&mut self, hash: u64, string: &[u8]) -> usize {
        let entry = self.table.entry(hash, self.strings.matcher(hash, string), |&(hash, _)| hash);
        entry.or_insert_with(|| (hash, self.strings.push(string))).get().1
    }

    /// All the numbers, in the order of their strings.
    pub(super) fn sorted(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.len()).map(|number| (prefix(&self[number]), number)).collect();
        order.sort_unstable_by(|(a, i), (b, j)| a.cmp(b).then_with(|| self[*i].cmp(&self[*j])));
        order.into_iter().map(|(_, number)| number).collect()
    }
}

impl Index<usize> for Interner {
    type Output = [u8];

    fn index(&self, number: usize) -> &[u8] {
        self.strings.get(number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_that_share_a_prefix_stay_apart_and_sort_by_all_their_bytes() {
        let long = |last| [&[7; 16][..], &[last]].concat();
        let strings = [long(2), vec![0, 0], vec![], long(1), vec![7; 16], vec![0], vec![255]];
        let mut interner = Interner::default();
        for _ in 0..2 {
            let twice = strings.iter().chain(&strings).map(Vec::as_slice);
            assert_eq!(interner.intern(twice), [[0, 1, 2, 3, 4, 5, 6]; 2].concat());
        }
        assert_eq!((interner.find(&long(1)), interner.find(&long(3))), (Some(3), None));
        assert_eq!(interner.sorted(), [2, 5, 1, 4, 3, 0, 6]);
    }
}
