//! What became of a substream's rows.

/// How many different causes are told apart.
const MOST_CAUSES: usize = 32;
const LONGEST_CAUSE: usize = 200;

/// What has become of a substream's input rows so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowCounts {
    /// The rows that have their answer, which may be a failure.
    pub answered: u64,
    /// Those that got it from their [job](crate::Call::job), without a call.
    pub reused: u64,
    /// Those that failed.
    pub failed: Causes,
    /// How often a call or a request was made again.
    pub retries: Causes,
}

impl RowCounts {
    /// Whether any row failed, was retried or was reused.
    pub fn is_notable(&self) -> bool {
        self.reused + self.failed.count + self.retries.count > 0
    }

    /// Adds those of another substream.
    pub fn add(&mut self, other: &Self) {
        self.answered += other.answered;
        self.reused += other.reused;
        for (own, other) in [(&mut self.failed, &other.failed), (&mut self.retries, &other.retries)] {
            own.count += other.count;
            other.commonest.iter().for_each(|(cause, count)| own.attribute(cause, *count));
        }
    }
}

/// How often something happened, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Causes {
    /// How often in all.
    pub count: u64,
    /// The first lines of up to 32 messages, each with how often at least, commonest first.
    pub commonest: Vec<(String, u64)>,
}

impl Causes {
    pub(crate) fn note(&mut self, message: &str) {
        self.count += 1;
        self.attribute(cause(message), 1);
    }

    /// A new cause takes the place of one that was seen only once, so a common one is found however late it begins.
    fn attribute(&mut self, cause: &str, count: u64) {
        let is_full = self.commonest.len() >= MOST_CAUSES;
        match self.commonest.iter_mut().find(|(known, _)| known == cause) {
            Some((_, known)) => *known += count,
            None if !is_full => self.commonest.push((cause.to_owned(), count)),
            None => {
                if let Some(rarest) = self.commonest.iter().position(|(_, count)| *count == 1) {
                    self.commonest.remove(rarest);
                    self.commonest.push((cause.to_owned(), count));
                }
            }
        }
        self.commonest.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    }
}

/// The start of a message.
pub(crate) fn cause(message: &str) -> &str {
    let line = message.lines().next().unwrap_or_default();
    &line[..line.floor_char_boundary(LONGEST_CAUSE)]
}
