//! Numbers distinct byte strings, in the order that they first come.
//!
//! With millions of them, the time goes to cache misses and to new memory. So they lie end to end in one buffer, the table's
//! slots are small, and neither growing the table nor sorting has to visit the strings, unless two begin alike.

use std::ops::Index;
use std::sync::OnceLock;

use ahash::RandomState;
use anabranch_values::prefix;
use hashbrown::HashTable;

/// A slot has 32 bits for a string's number.
pub(super) const MOST_STRINGS: usize = u32::MAX as usize;

/// This many strings are looked up before any is inserted. Lookups that do not wait on one another miss the cache
/// side by side, and leave it warm for the inserts.
const GROUP: usize = 256;

/// A string's hash and its number.
type Slot = (u32, u32);

/// The table takes its buckets from the low bits of a hash, and its tags from the high ones.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// It must not be given more than [`MOST_STRINGS`].
#[derive(Default)]
pub(super) struct Interner {
    strings: Strings,
    /// Built when a string is first looked up, which for the only state of a finalize is never.
    table: OnceLock<HashTable<Slot>>,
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

    fn matcher(&self, hash: u32, string: &[u8]) -> impl Fn(&Slot) -> bool {
        move |&(other, number)| other == hash && self.get(number as usize) == string
    }

    fn push(&mut self, string: &[u8]) -> u32 {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len());
        (self.ends.len() - 1) as u32
    }
}

impl Interner {
    pub(super) fn len(&self) -> usize {
        self.strings.ends.len()
    }

    /// The memory that it takes, with what its table and sorting it would.
    pub(super) fn size(&self) -> usize {
        let Strings { bytes, ends } = &self.strings;
        let table = self.table.get().map_or(2 * size_of::<Slot>() * ends.len(), HashTable::allocation_size);
        bytes.capacity() + size_of::<usize>() * (ends.capacity() + 3 * ends.len()) + table
    }

    /// Adds strings that are known to be new, and to differ from one another.
    pub(super) fn extend<'a>(&mut self, strings: impl Iterator<Item = &'a [u8]>) {
        self.table.take();
        strings.for_each(|string| _ = self.strings.push(string));
    }

    /// The number of each string. A new one gets the next number.
    pub(super) fn intern<'a>(&mut self, mut strings: impl Iterator<Item = &'a [u8]>) -> Vec<usize> {
        let mut table = self.table.take().unwrap_or_else(|| self.new_table());
        let (mut hashed, mut numbers) = (Vec::new(), Vec::with_capacity(strings.size_hint().0));
        loop {
            hashed.extend(strings.by_ref().take(GROUP).map(|string| (self.hash(string), string, None)));
            if hashed.is_empty() {
                self.table = table.into();
                return numbers;
            }
            for (hash, string, found) in &mut hashed {
                *found = table.find(widen(*hash), self.strings.matcher(*hash, string)).copied();
            }
            for (hash, string, found) in hashed.drain(..) {
                let (_, number) = found.unwrap_or_else(|| {
                    let entry =
                        table.entry(widen(hash), self.strings.matcher(hash, string), |slot| widen(slot.0));
                    *entry.or_insert_with(|| (hash, self.strings.push(string))).get()
                });
                numbers.push(number as usize);
            }
        }
    }

    pub(super) fn find(&self, string: &[u8]) -> Option<usize> {
        let (table, hash) = (self.table.get_or_init(|| self.new_table()), self.hash(string));
        table.find(widen(hash), self.strings.matcher(hash, string)).map(|&(_, number)| number as usize)
    }

    fn hash(&self, string: &[u8]) -> u32 {
        self.hasher.hash_one(string) as u32
    }

    fn new_table(&self) -> HashTable<Slot> {
        let mut table = HashTable::with_capacity(self.len());
        for number in 0..self.len() {
            let hash = self.hash(&self[number]);
            table.insert_unique(widen(hash), (hash, number as u32), |slot| widen(slot.0));
        }
        table
    }

    /// All the numbers, in the order of their strings.
    pub(super) fn sorted(&self) -> Vec<usize> {
        let entry = |number: usize| {
            let (high, low) = prefix(&self[number]);
            (high, (low >> 32) as u32, number as u32)
        };
        let mut order: Vec<_> = (0..self.len()).map(entry).collect();
        order.sort_unstable_by(|&(a, b, i), &(c, d, j)| {
            (a, b).cmp(&(c, d)).then_with(|| self[i as usize].cmp(&self[j as usize]))
        });
        order.into_iter().map(|(.., number)| number as usize).collect()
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

    #[test]
    fn strings_that_were_added_without_a_lookup_are_found() {
        let mut interner = Interner::default();
        interner.extend([b"a", b"b"].into_iter().map(|string| &string[..]));
        assert_eq!(interner.find(b"b"), Some(1));
        interner.extend([&b"c"[..]].into_iter());
        assert_eq!(interner.intern([b"c", b"d", b"a"].into_iter().map(|string| &string[..])), [2, 3, 0]);
    }

    #[test]
    fn strings_whose_hashes_collide_stay_apart() {
        // Among so many, about thirty pairs share their 32 bits.
        let strings = Vec::from_iter((0..500_000_u32).map(u32::to_be_bytes));
        let numbers = Interner::default().intern(strings.iter().map(|string| &string[..]));
        assert!(numbers.into_iter().eq(0..strings.len()));
    }
}
