//! A table of what was used of late, for whatever must be remembered between requests and that nobody releases.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Values by key. When it is full, the one that was used longest ago makes room. A value is in use for as long as
/// a clone of its `Arc` exists, and is then never forgotten.
#[expect(missing_debug_implementations, reason = "it holds users' data")]
pub struct Recent<K, V: ?Sized> {
    capacity: usize,
    table: Mutex<Table<K, V>>,
}

struct Table<K, V: ?Sized> {
    /// In the order of their last use.
    entries: LinkedHashMap<K, Entry<V>>,
    weight: usize,
}

struct Entry<V: ?Sized> {
    value: Arc<V>,
    weight: usize,
    /// `None` if the value was in use when that was last looked at.
    used: Option<Instant>,
}

impl<K: Hash + Eq, V: ?Sized> Recent<K, V> {
    /// An empty table, whose values may weigh `capacity` together.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, table: Mutex::new(Table { entries: LinkedHashMap::new(), weight: 0 }) }
    }

    /// Uses a value.
    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.table.lock().touch(key)
    }

    /// Whether the key has a value. Asking is not a use.
    pub fn contains(&self, key: &K) -> bool {
        self.table.lock().entries.contains_key(key)
    }

    /// Uses the value of this key, which is `value` unless the key has one already.
    pub fn get_or_insert(&self, key: K, value: Arc<V>, weight: usize) -> Arc<V> {
        let mut table = self.table.lock();
        if let Some(earlier) = table.touch(&key) {
            return earlier;
        }
        table.weight += weight;
        table.entries.insert(key, Entry { value: value.clone(), weight, used: Some(Instant::now()) });
        for _ in 0..table.entries.len() {
            let is_full = table.weight > self.capacity;
            let Some((key, oldest)) = is_full.then(|| table.entries.pop_front()).flatten() else { break };
            match oldest.is_in_use() {
                true => drop(table.entries.insert(key, oldest)),
                false => table.weight -= oldest.weight,
            }
        }
        value
    }

    /// Forgets a value now.
    pub fn remove(&self, key: &K) {
        let mut table = self.table.lock();
        let removed = table.entries.remove(key);
        table.weight -= removed.as_ref().map_or(0, |entry| entry.weight);
        // A large value takes long to free.
        drop(table);
    }

    /// Forgets the values that are not in use, unless they may `stay` after being idle for that long.
    pub fn retain(&self, stay: impl Fn(&V, Duration) -> bool) {
        let Table { entries, weight } = &mut *self.table.lock();
        entries.retain(|_, entry| {
            entry.used = (!entry.is_in_use()).then(|| entry.used.unwrap_or_else(Instant::now));
            let stays = entry.used.is_none_or(|used| stay(&entry.value, used.elapsed()));
            *weight -= if stays { 0 } else { entry.weight };
            stays
        });
    }
}

impl<K: Hash + Eq, V: ?Sized> Table<K, V> {
    fn touch(&mut self, key: &K) -> Option<Arc<V>> {
        let entry = self.entries.to_back(key)?;
        entry.used = Some(Instant::now());
        Some(entry.value.clone())
    }
}

impl<V: ?Sized> Entry<V> {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.value) > 1
    }
}
