//! The columns that several files have together.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anabranch_values::has_type;
use arrow::datatypes::{DataType, FieldRef, Fields};

use super::types::{Rule, common, describe, nullable_within};
use crate::{Error, Result};

/// The columns of one file.
#[derive(Clone, Debug)]
pub struct FileColumns {
    /// Their names and types.
    pub fields: Fields,
    /// Writers give a column that has no values whatever type they like.
    pub only_nulls: Vec<bool>,
}

impl From<Fields> for FileColumns {
    fn from(fields: Fields) -> Self {
        Self { only_nulls: vec![false; fields.len()], fields }
    }
}

/// The columns of the files so far.
#[derive(Clone, Debug)]
pub struct Columns {
    fields: Vec<FieldRef>,
    only_nulls: Vec<bool>,
    /// The file from which each column has its type.
    origins: Vec<Arc<Path>>,
    first: Arc<Path>,
    rule: Rule,
}

impl Columns {
    /// Those of a file that is the whole table.
    pub fn only(path: &Path, file: FileColumns) -> Self {
        let (first, FileColumns { fields, only_nulls }) = (Arc::<Path>::from(path), file);
        let origins = vec![first.clone(); fields.len()];
        Self { fields: fields.to_vec(), only_nulls, origins, first, rule: Rule::SameColumns }
    }

    /// Those of the first of several files. Any other may have NULLs where it has none.
    pub fn first(path: &Path, file: FileColumns, union_by_name: bool) -> Result<Self> {
        let rule = if union_by_name { Rule::UnionByName } else { Rule::SameColumns };
        if union_by_name {
            check_unique(&file.fields)?;
        }
        let fields = file.fields.iter().map(nullable_within).collect();
        Ok(Self { rule, ..Self::only(path, FileColumns { fields, ..file }) })
    }

    /// Lets the columns have NULLs.
    #[must_use]
    pub fn nullable(mut self) -> Self {
        self.fields.iter_mut().for_each(|field| Arc::make_mut(field).set_nullable(true));
        self
    }

    pub(super) fn fields(&self) -> &[FieldRef] {
        &self.fields
    }

    /// Whether a further file can only fit these columns or be refused.
    pub fn is_settled(&self) -> bool {
        let lacks_type = |field: &FieldRef| has_type(field.data_type(), |part| *part == DataType::Null);
        self.rule == Rule::SameColumns && !self.fields.iter().any(lacks_type)
    }

    /// Takes in a further file.
    pub fn add(&mut self, path: &Path, file: &FileColumns) -> Result<()> {
        let (path, places) = (Arc::<Path>::from(path), self.checked_places(&file.fields)?);
        let mut is_new = vec![true; file.fields.len()];
        for (column, place) in places.into_iter().enumerate() {
            let Some(place) = place else { continue };
            let (ours, theirs) = (&self.fields[column], &file.fields[place]);
            let merged = match common(ours, theirs, self.rule) {
                Some(merged) => merged,
                None if file.only_nulls[place] => ours.clone(),
                None if self.only_nulls[column] => nullable_within(theirs),
                None => return Err(self.mismatch(column, theirs)),
            };
            if merged != *ours {
                (self.fields[column], self.origins[column]) = (merged, path.clone());
            }
            self.only_nulls[column] &= file.only_nulls[place];
            is_new[place] = false;
        }
        for place in (0..is_new.len()).filter(|place| is_new[*place]) {
            self.fields.push(nullable_within(&file.fields[place]));
            self.only_nulls.push(file.only_nulls[place]);
            self.origins.push(path.clone());
        }
        Ok(())
    }

    pub(super) fn check(&self, file: &FileColumns) -> Result<()> {
        let places = self.checked_places(&file.fields)?;
        if places.iter().flatten().count() < file.fields.len() {
            return Err(Error::changed());
        }
        for (column, place) in places.into_iter().enumerate() {
            let Some(place) = place.filter(|place| !file.only_nulls[*place]) else { continue };
            let (ours, theirs) = (&self.fields[column], &file.fields[place]);
            if common(ours, theirs, self.rule).is_none_or(|merged| merged.data_type() != ours.data_type()) {
                return Err(self.mismatch(column, theirs));
            }
        }
        Ok(())
    }

    /// Where a file has each column.
    pub(super) fn places_in(&self, file: &Fields) -> Vec<Option<usize>> {
        if self.rule == Rule::SameColumns {
            return (0..self.fields.len()).map(Some).collect();
        }
        let places: HashMap<_, _> = file.iter().map(|field| field.name()).zip(0..).collect();
        self.fields.iter().map(|field| places.get(field.name()).copied()).collect()
    }

    fn checked_places(&self, file: &Fields) -> Result<Vec<Option<usize>>> {
        match self.rule {
            Rule::UnionByName => check_unique(file)?,
            Rule::SameColumns => {
                let names =
                    |fields: &[FieldRef]| fields.iter().map(|it| it.name().clone()).collect::<Vec<_>>();
                check_same_names(&names(file), &names(&self.fields), &self.first)?;
            }
        }
        Ok(self.places_in(file))
    }

    fn mismatch(&self, column: usize, theirs: &FieldRef) -> Error {
        let (ours, origin) = (&self.fields[column], &self.origins[column]);
        let would_unite = self.only_nulls[column] || common(ours, theirs, Rule::UnionByName).is_some();
        let remedy = if would_unite && self.rule == Rule::SameColumns { REMEDY } else { "" };
        let (name, ours, theirs) = (ours.name(), describe(ours), describe(theirs));
        Error::invalid(format!(
            "it does not have the same columns as {origin:?}: its `{name}` is {theirs}, and not {ours}{remedy}"
        ))
    }
}

const REMEDY: &str = "; union_by_name, or --union-by-name for `run`, allows that";

/// Refuses a file whose columns are not those of the `first`, in the same order.
pub(crate) fn check_same_names(theirs: &[String], ours: &[String], first: &Path) -> Result<()> {
    let same = theirs.iter().zip(ours).take_while(|(theirs, ours)| theirs == ours).count();
    let cause = match (theirs.get(same), ours.get(same)) {
        (None, None) => return Ok(()),
        (Some(theirs), Some(ours)) => format!("it has `{theirs}` in the place of `{ours}`"),
        (Some(theirs), None) => format!("it has `{theirs}` too"),
        (None, Some(ours)) => format!("it lacks `{ours}`"),
    };
    Err(Error::invalid(format!("it does not have the same columns as {first:?}: {cause}{REMEDY}")))
}

fn check_unique(fields: &Fields) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    fields.iter().find(|field| !seen.insert(field.name())).map_or(Ok(()), |field| {
        Err(Error::invalid(format!(
            "more than one column is named `{}`, so none can go by name",
            field.name()
        )))
    })
}
