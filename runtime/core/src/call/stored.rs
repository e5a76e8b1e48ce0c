//! A request as the store holds it.
//!
//! The encoding has no field names, so these types never change, and no public type that can grow is part of them.
//! A request that has more to say becomes a further variant of [`Stored`].

use std::sync::Arc;
use std::time::Duration;

use anabranch_filter::Filter;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{At, AttachOptions, Columns, CopyFile, OrderBy, Paging, Request, Sample, TableTerms};
use crate::{Error, Result, Value, batch};

#[derive(Serialize, Deserialize)]
enum Stored {
    V1(RequestV1),
    WithDeadline(RequestV1, Duration),
    WithRowOptions(RequestV1, Option<Duration>, RowOptionsV1),
    WithCatalog(RequestV1, Option<Duration>, RowOptionsV1, CatalogV1),
}

#[derive(Serialize, Deserialize)]
struct CatalogV1 {
    attach_options: Vec<(String, Value)>,
    /// Its title, its columns as an Arrow IPC stream, and its required filters.
    table: Option<(String, Bytes, Vec<Vec<String>>)>,
}

/// The ones that can grow are kept as their text.
#[derive(Serialize, Deserialize)]
struct RowOptionsV1 {
    job: Option<String>,
    on_error: String,
    max_errors: Option<String>,
    progress: bool,
}

#[derive(Serialize, Deserialize)]
struct RequestV1 {
    function: String,
    arguments: Vec<(Option<String>, Value)>,
    settings: Vec<(String, Value)>,
    columns: Option<ColumnsV1>,
    filter: Option<Filter>,
    group_by: Vec<String>,
    order_by: Option<(String, bool, bool, Option<u64>)>,
    sample: Option<(f64, Option<i64>)>,
    at: Option<(String, String)>,
    /// The schema is an Arrow IPC stream.
    copy: Option<(String, String, Option<Bytes>)>,
    parent_row: bool,
    max_workers: Option<usize>,
    paging: PagingV1,
}

#[derive(Serialize, Deserialize)]
enum ColumnsV1 {
    Named(Vec<String>),
    At(Vec<usize>),
}

#[derive(Serialize, Deserialize)]
enum PagingV1 {
    Push,
    OnRequest,
    Joined,
}

impl Request {
    pub(crate) fn encode(&self) -> Result<Bytes> {
        let request = RequestV1::new(self.clone())?;
        let row_options = || RowOptionsV1 {
            job: self.job.clone(),
            on_error: self.on_error.to_string(),
            max_errors: self.max_errors.map(|most| most.to_string()),
            progress: self.progress,
        };
        let stored = postcard::to_stdvec(&match self.deadline {
            deadline if self.terms.is_some() || !self.attach_options.0.is_empty() => {
                Stored::WithCatalog(request, deadline, row_options(), CatalogV1::new(self)?)
            }
            deadline if self.is_by_row() || self.max_errors.is_some() || self.progress => {
                Stored::WithRowOptions(request, deadline, row_options())
            }
            None => Stored::V1(request),
            Some(deadline) => Stored::WithDeadline(request, deadline),
        });
        stored.map(Bytes::from).map_err(|error| Error::invalid(format!("the call cannot be stored: {error}")))
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Arc<Self>> {
        Ok(Arc::new(match postcard::from_bytes(bytes).map_err(|error| Error::unreadable("call", error))? {
            Stored::V1(request) => request.into_request()?,
            Stored::WithDeadline(request, deadline) => {
                Self { deadline: Some(deadline), ..request.into_request()? }
            }
            Stored::WithRowOptions(request, deadline, options) => {
                options.add_to(Self { deadline, ..request.into_request()? })?
            }
            Stored::WithCatalog(request, deadline, options, catalog) => {
                catalog.add_to(options.add_to(Self { deadline, ..request.into_request()? })?)?
            }
        }))
    }
}

impl RowOptionsV1 {
    fn add_to(self, request: Request) -> Result<Request> {
        let Self { job, on_error, max_errors, progress } = self;
        let (on_error, max_errors) = (on_error.parse()?, max_errors.map(|most| most.parse()).transpose()?);
        Ok(Request { job, on_error, max_errors, progress, ..request })
    }
}

impl CatalogV1 {
    fn new(request: &Request) -> Result<Self> {
        let table = request.terms.clone().map(|TableTerms { title, columns, required_filters }| {
            batch::encode(&columns, &[]).map(|columns| (title, columns, required_filters))
        });
        Ok(Self { attach_options: request.attach_options.0.clone(), table: table.transpose()? })
    }

    fn add_to(self, request: Request) -> Result<Request> {
        let terms = self.table.map(|(title, columns, required_filters)| {
            batch::decode(&columns).map(|(columns, _)| TableTerms { title, columns, required_filters })
        });
        Ok(Request {
            attach_options: AttachOptions(self.attach_options),
            terms: terms.transpose()?,
            ..request
        })
    }
}

impl RequestV1 {
    fn new(request: Request) -> Result<Self> {
        let copy = request.copy.map(|CopyFile { format, path, expected_schema }| {
            let schema = expected_schema.map(|schema| batch::encode(&schema, &[])).transpose();
            schema.map(|schema| (format, path, schema))
        });
        Ok(Self {
            function: request.function,
            arguments: request.arguments,
            settings: request.settings,
            columns: request.columns.map(|columns| match columns {
                Columns::Named(names) => ColumnsV1::Named(names),
                Columns::At(indices) => ColumnsV1::At(indices),
            }),
            filter: request.filter,
            group_by: request.group_by,
            order_by: request.order_by.map(|OrderBy { column, descending, nulls_first, limit }| {
                (column, descending, nulls_first, limit)
            }),
            sample: request.sample.map(|Sample { percentage, seed }| (percentage, seed)),
            at: request.at.map(|At { unit, value }| (unit, value)),
            copy: copy.transpose()?,
            parent_row: request.parent_row,
            max_workers: request.max_workers,
            paging: match request.paging {
                Paging::Push => PagingV1::Push,
                Paging::OnRequest => PagingV1::OnRequest,
                Paging::Joined => PagingV1::Joined,
            },
        })
    }

    fn into_request(self) -> Result<Request> {
        let copy = self.copy.map(|(format, path, schema)| {
            let schema = schema.map(|bytes| batch::decode(&bytes).map(|(schema, _)| schema)).transpose();
            // Format 1 can hold a name that is still qualified by its catalog.
            let format = format.rsplit('.').next().unwrap_or_default().to_owned();
            schema.map(|expected_schema| CopyFile { format, path, expected_schema })
        });
        Ok(Request {
            function: self.function,
            arguments: self.arguments,
            settings: self.settings,
            columns: self.columns.map(|columns| match columns {
                ColumnsV1::Named(names) => Columns::Named(names),
                ColumnsV1::At(indices) => Columns::At(indices),
            }),
            filter: self.filter,
            group_by: self.group_by,
            order_by: self.order_by.map(|(column, descending, nulls_first, limit)| OrderBy {
                column,
                descending,
                nulls_first,
                limit,
            }),
            sample: self.sample.map(|(percentage, seed)| Sample { percentage, seed }),
            at: self.at.map(|(unit, value)| At { unit, value }),
            copy: copy.transpose()?,
            parent_row: self.parent_row,
            max_workers: self.max_workers,
            paging: match self.paging {
                PagingV1::Push => Paging::Push,
                PagingV1::OnRequest => Paging::OnRequest,
                PagingV1::Joined => Paging::Joined,
            },
            ..Request::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Call;

    #[test]
    fn the_layout_of_version_1_stays() {
        let order = OrderBy { column: "o".into(), descending: true, nulls_first: false, limit: Some(7) };
        let call =
            Call::new("f").columns_at([2]).group_by(["g"]).order_by(order).sample(Sample::new(2.0, Some(1)));
        let call = call.at(At::new("u", "v")).copy(CopyFile::writing("c", "p"));
        let call = call.parent_row(true).max_workers(3).paging(Paging::Joined);
        let bytes = b"\0\x01f\0\0\x01\x01\x01\x02\0\x01\x01g\x01\x01o\x01\0\x01\x07\
            \x01\0\0\0\0\0\0\0\x40\x01\x02\x01\x01u\x01v\x01\x01c\x01p\0\x01\x01\x03\x02";
        assert_eq!(call.request.encode().unwrap(), bytes[..]);
        assert_eq!(format!("{:?}", Request::decode(bytes).unwrap()), format!("{:?}", call.request));
    }

    #[test]
    fn the_layout_with_a_deadline_stays() {
        let (deadline, bytes) = (Duration::new(3, 5), b"\x01\x01f\0\0\0\0\0\0\0\0\0\0\0\0\x03\x05");
        assert_eq!(Call::new("f").deadline(deadline).request.encode().unwrap(), bytes[..]);
        assert_eq!(Request::decode(bytes).unwrap().deadline, Some(deadline));
    }

    #[test]
    fn the_layout_with_row_options_stays() {
        let call =
            Call::new("f").job("j").on_error(crate::OnError::Null).max_errors(crate::MaxErrors::Percent(0.5));
        let bytes = b"\x02\x01f\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\x01j\x04null\x01\x040.5%\0";
        assert_eq!(call.request.encode().unwrap(), bytes[..]);
        assert_eq!(format!("{:?}", Request::decode(bytes).unwrap()), format!("{:?}", call.request));
    }

    #[test]
    fn the_layout_with_a_catalog_stays() {
        let (value, columns) = (Value::from(7), Arc::new(arrow::datatypes::Schema::empty()));
        let parts = (value.clone(), batch::encode(&columns, &[]).unwrap());
        let call = Call::new("f").edit(|request| {
            request.attach_options = AttachOptions(vec![("o".into(), value)]);
            request.terms =
                Some(TableTerms { title: "t".into(), columns, required_filters: vec![vec!["a".into()]] });
        });
        let bytes = [
            &b"\x03\x01f\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x04fail\0\0\x01\x01o"[..],
            &postcard::to_stdvec(&parts.0).unwrap(),
            b"\x01\x01t",
            &postcard::to_stdvec(&parts.1).unwrap(),
            b"\x01\x01\x01a",
        ];
        assert_eq!(call.request.encode().unwrap(), bytes.concat());
        assert_eq!(format!("{:?}", Request::decode(&bytes.concat()).unwrap()), format!("{:?}", call.request));
    }

    #[test]
    fn a_copy_format_loses_the_catalog_that_it_was_stored_with() {
        let stored = Call::new("f").copy(CopyFile::writing("a.lines", "p")).request.encode().unwrap();
        assert_eq!(Request::decode(&stored).unwrap().copy, Some(CopyFile::writing("lines", "p")));
    }
}
