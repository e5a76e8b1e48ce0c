//! One call's constants, secrets, facts and input schema, which a worker is sent once.

use std::sync::Arc;
use std::time::Instant;

use anabranch_core::{Arguments, Bind, Error, Result, Secret, Value};
use arrow::array::{ArrayRef, ListBuilder, NullArray, StringBuilder};
use bytes::Bytes;
use parking_lot::Mutex;

use crate::description::{Description, Fact, WantedFact};
use crate::row::{encode_row, options, record, text};
use crate::wire::{Op, Reply, Request};
use crate::worker::Lodged;
use crate::workers::Lease;

#[derive(Default)]
pub(crate) struct Binding {
    function: usize,
    constants: Bytes,
    input_schema: Bytes,
    /// One for each worker that has it.
    lodged: Mutex<Vec<Lodged>>,
}

impl Binding {
    pub(crate) fn new(
        function: usize,
        description: &Description,
        bind: &Bind<Arguments<Self>>,
    ) -> Result<Self> {
        let mut columns = Vec::new();
        for (name, values) in bind.args().iter() {
            columns.extend(values.first().map(|value| (name, value.array().clone())));
        }
        // All are looked up before any is missed, since a client is asked only once.
        let found = Vec::from_iter(description.secrets.iter().map(|wanted| bind.secret(&wanted.lookup())));
        for (wanted, found) in description.secrets.iter().zip(found) {
            let secret =
                if wanted.is_optional { found } else { Some(bind.require_secret(&wanted.lookup())?) };
            columns.push((
                &wanted.parameter,
                secret.map_or_else(|| Ok(Arc::new(NullArray::new(1)) as _), as_struct)?,
            ));
        }
        for wanted in &description.facts {
            columns.push((&wanted.parameter, fact(wanted, bind)?));
        }
        let constants = encode_row(columns)?;
        let input_schema =
            anabranch_ipc::write_stream(bind.input_schema(), []).map_err(Error::failed)?.into();
        Ok(Self { function, constants, input_schema, lodged: Mutex::default() })
    }

    /// The number under which a worker has it, if it does.
    pub(crate) fn number_in(&self, lease: &Lease) -> Option<u64> {
        let lodged = self.lodged.lock();
        lodged.iter().find(|each| Arc::ptr_eq(&each.process, &lease.process)).map(|each| each.number)
    }

    /// Sends it. The reply has the output's schema.
    pub(crate) async fn lodge(&self, lease: Lease, deadline: Option<Instant>) -> Result<(Lease, u64, Reply)> {
        let lodged = Lodged::new(&lease.process);
        let (binding, blob, data) = (lodged.number, self.constants.clone(), self.input_schema.clone());
        let request = Request { binding, blob, data, ..Request::new(Op::Bind { function: self.function }) };
        let (lease, reply) = lease.ask(request, None, deadline).await?;
        let mut all = self.lodged.lock();
        all.retain(|each| each.process.is_alive());
        all.push(lodged);
        Ok((lease, binding, reply))
    }
}

fn as_struct(secret: &Secret) -> Result<ArrayRef> {
    let mut scope = ListBuilder::new(StringBuilder::new());
    scope.append_value(secret.scope().iter().map(Some));
    let values = record(secret.values().map(|(key, value)| (key, value.array().clone())).collect())?;
    record(vec![("name", text(secret.name())), ("scope", Arc::new(scope.finish())), ("values", values)])
}

fn fact(wanted: &WantedFact, bind: &Bind<Arguments<Binding>>) -> Result<ArrayRef> {
    match (wanted.fact, bind.at()) {
        (Fact::Options, _) => {
            wanted.options.iter().try_for_each(|name| bind.attach_options().get::<Value>(name).map(drop))?;
            options(bind.attach_options())
        }
        (Fact::Principal, _) => Ok(text(bind.principal())),
        (Fact::At, Some(at)) => record(vec![("unit", text(&at.unit)), ("value", text(&at.value))]),
        (Fact::At, None) => Ok(Arc::new(NullArray::new(1))),
    }
}
