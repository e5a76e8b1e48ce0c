//! What a reader assumed.

use std::path::Path;

/// A folder of alike files would repeat a note for each.
const MOST_NOTES: usize = 20;

/// Remarks for the user, each with the name of its file.
#[derive(Debug, Default)]
pub struct Notes {
    kept: Vec<String>,
    more: usize,
}

impl Notes {
    /// Keeps what `work` notes about a file, also if it fails.
    pub(crate) fn about<T>(&mut self, file: &Path, work: impl FnOnce(&mut Vec<String>) -> T) -> T {
        let mut notes = Vec::new();
        let outcome = work(&mut notes);
        // However many columns one file has notes on, none is lost.
        if self.kept.len() < MOST_NOTES || file.as_os_str().is_empty() {
            let place =
                if file.as_os_str().is_empty() { String::new() } else { format!("{}: ", file.display()) };
            self.kept.extend(notes.into_iter().map(|note| format!("{place}{note}")));
        } else {
            self.more += usize::from(!notes.is_empty());
        }
        outcome
    }

    /// The lines to show.
    pub fn lines(self) -> impl Iterator<Item = String> {
        let more = (self.more > 0)
            .then(|| format!("{} more files have notes; read one alone to see its own", self.more));
        self.kept.into_iter().chain(more)
    }
}
