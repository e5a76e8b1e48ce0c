//! Binds a call without running it, for a planner.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use crate::function::BindNotes;
use crate::invocation::Invocation;
use crate::supervisor::bind_noting;
use crate::{Call, Cardinality, Function, Result, Runtime, SecretLookup};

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
        self.bind_only(call, input_schema, &Arc::default()).await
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
        let cardinality = notes.lock().cardinality;
        Ok(Description {
            function: binding.function.clone(),
            schema: binding.shape.schema().clone(),
            cardinality,
        })
    }
}

/// Like [`Runtime::describe`], but first asks for the secrets that the function looks up.
pub async fn negotiate(
    runtime: &Runtime,
    call: Call,
    input_schema: Option<SchemaRef>,
) -> Result<Negotiation> {
    let (notes, secrets) = (Arc::default(), call.secrets.clone());
    let overloads = runtime.function_for(&call.principal, call.function())?;
    let described = runtime.bind_only(call, input_schema, &notes).await;
    // What was sent for another lookup may not be the best match for this one.
    let was_sent = |lookup: &SecretLookup| {
        overloads.iter().all(|function| function.metadata().secrets.contains(lookup))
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
