//! What became of one row.

use crate::batch::LEAST_ROW_WEIGHT;
use crate::job::Page;
use crate::{Error, Log};

/// A row that its function tells of as failed has both a page and a failure.
#[derive(Clone, Default)]
pub(super) struct Outcome {
    pub(super) page: Option<Page>,
    pub(super) failure: Option<Error>,
}

impl Outcome {
    pub(super) fn given(page: Page) -> Self {
        Self { page: Some(page), failure: None }
    }

    pub(super) fn failed(error: Error) -> Self {
        Self { page: None, failure: Some(error) }
    }

    /// Whether the row has a further page.
    pub(super) fn has_more(&self) -> bool {
        self.page.as_ref().is_some_and(|page| !page.is_last())
    }

    pub(super) fn weight(&self) -> usize {
        let failure = self.failure.as_ref().map_or(0, |failure| failure.message().len());
        LEAST_ROW_WEIGHT + failure + self.page.as_ref().map_or(0, |page| page.0.len())
    }
}

/// What a slice sends: the outcomes of its rows in order, or some pages of its only row.
#[derive(Default)]
pub(super) struct Delivery {
    pub(super) outcomes: Vec<Outcome>,
    pub(super) logs: Vec<Log>,
}

impl Delivery {
    pub(super) fn weight(&self) -> usize {
        let outcomes = self.outcomes.iter().map(|outcome| size_of::<Outcome>() + outcome.weight());
        outcomes.chain(self.logs.iter().map(|log| log.message.len())).sum()
    }
}
