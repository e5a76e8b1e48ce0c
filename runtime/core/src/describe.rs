//! Binds a call without running it, for a planner.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use crate::batch::find_column;
use crate::function::BindNotes;
use crate::invocation::Invocation;
use crate::supervisor::bind_noting;
use crate::{Call, Cardinality, Error, Function, Result, Runtime, SecretLookup, Statistics};

/// What a call would give.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Description {
    /// The overload that it resolves to.
    pub function: Function,
    /// The schema of its output.
    pub schema: SchemaRef,
    /// How many rows to expect.
    pub cardinality: Cardinality,
    /// What is certain of its columns, by their names.
    pub statistics: Vec<(String, Statistics)>,
}

/// The first answer to a caller that holds its secrets back until they are asked for.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "it is returned once for each bind, and never kept")]
pub enum Negotiation {
    /// The call needs no more than it has.
    Bound(Description),
    /// Add those of these secrets that can be found, and [describe](Runtime::describe) the call.
    NeedsSecrets(Vec<SecretLookup>),
}

impl Runtime {
    /// Binds a call, and runs nothing. A table function takes no `input_schema`, and every other kind needs one.
    pub async fn describe(&self, call: Call, input_schema: Option<SchemaRef>) -> Result<Description> {
        self.bind_only(self.resolve(call).await?, input_schema, &Arc::default()).await
    }

    async fn bind_only(
        &self,
        call: Call,
        input_schema: Option<SchemaRef>,
        notes: &Arc<Mutex<BindNotes>>,
    ) -> Result<Description> {
        let (invocation, secrets) = Invocation::ephemeral(self.services(), call)?;
        invocation.function().expect_input(input_schema.is_some())?;
        let binding = bind_noting(&invocation, input_schema.as_ref(), &secrets, None, notes).await?;
        let (function, notes) = (binding.function.clone(), notes.lock());
        if !notes.statistics.is_empty() && !function.metadata().has_unchanging_rows {
            let name = function.name();
            return Err(Error::failed(format!(
                "`{name}` sets statistics, and so needs `with_unchanging_rows`"
            )));
        }
        let bound = binding.shape.bound_schema();
        // An engine drops a filter that the statistics make needless, though the table may require it.
        let required =
            || invocation.call.request.terms.iter().flat_map(|it| it.required_filters.iter().flatten());
        let statistics = notes.statistics.iter().filter(|(column, _)| required().all(|path| path != column));
        let statistics = statistics.map(|(column, statistics)| {
            Ok((column.clone(), statistics.fitted(bound.field(find_column(bound, column)?))?))
        });
        let (schema, statistics) = (binding.shape.schema().clone(), statistics.collect::<Result<_>>()?);
        Ok(Description { function, schema, cardinality: notes.cardinality, statistics })
    }
}

/// Like [`Runtime::describe`], but first asks for the secrets that the function looks up.
pub async fn negotiate(
    runtime: &Runtime,
    call: Call,
    input_schema: Option<SchemaRef>,
) -> Result<Negotiation> {
    let (call, notes) = (runtime.resolve(call).await?, Arc::<Mutex<BindNotes>>::default());
    let (overloads, secrets) =
        (runtime.function_for(&call.principal, call.function())?, call.secrets.clone());
    // A table's reader does not know its function, and so has not sent what that declares.
    let is_table = call.request.reads_table();
    if is_table {
        notes.lock().lookups.extend(overloads.iter().flat_map(|it| it.metadata().secrets.clone()));
    }
    let described = runtime.bind_only(call, input_schema, &notes).await;
    // What was sent for another lookup may not be the best match for this one.
    let was_sent = |lookup: &SecretLookup| {
        !is_table
            && overloads.iter().all(|function| function.metadata().secrets.contains(lookup))
            && secrets.find(lookup).is_some()
    };
    let mut wanted = Vec::new();
    for lookup in std::mem::take(&mut notes.lock().lookups) {
        if !was_sent(&lookup) && !wanted.contains(&lookup) {
            wanted.push(lookup);
        }
    }
    if wanted.is_empty() { described.map(Negotiation::Bound) } else { Ok(Negotiation::NeedsSecrets(wanted)) }
}
