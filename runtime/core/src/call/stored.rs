//! A request as the store holds it.
//!
//! The encoding has no field names, so these types never change, and no public type that can grow is part of them.
//! A request that has more to say becomes a further variant of [`Stored`].

use std::sync::Arc;
use std::time::Duration;

use anabranch_filter::Filter;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{At, Columns, CopyFile, OrderBy, Paging, Request, Sample};
use crate::{Error, Result, Value, batch};

#[derive(Serialize, Deserialize)]
enum Stored {
    V1(RequestV1),
    WithDeadline(RequestV1, Duration),
    WithRowOptions(RequestV1, Option<Duration>, RowOptionsV1),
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
        let stored = postcard::to_stdvec(&match self.deadline {
            deadline if self.is_by_row() || self.max_errors.is_some() || self.progress => {
                let (on_error, max_errors) =
                    (self.on_error.to_string(), self.max_errors.map(|most| most.to_string()));
                let options =
                    RowOptionsV1 { job: self.job.clone(), on_error, max_errors, progress: self.progress };
                Stored::WithRowOptions(request, deadline, options)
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
            Stored::WithRowOptions(
                request,
                deadline,
                RowOptionsV1 { job, on_error, max_errors, progress },
            ) => {
                let (on_error, max_errors) =
                    (on_error.parse()?, max_errors.map(|most| most.parse()).transpose()?);
                Self { deadline, job, on_error, max_errors, progress, ..request.into_request()? }
            }
        }))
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
    fn a_copy_format_loses_the_catalog_that_it_was_stored_with() {
        let stored = Call::new("f").copy(CopyFile::writing("a.lines", "p")).request.encode().unwrap();
        assert_eq!(Request::decode(&stored).unwrap().copy, Some(CopyFile::writing("lines", "p")));
    }
}
