//! `DoAction` and `ListActions`: the life of a fan-out, what a caller has open, its jobs, and the catalogs.

use anabranch_core::{Error, Execution, Result};
use anabranch_proto::{Encoding, v1};
use arrow_flight::{Action, ActionType, Empty};

use super::{Native, opened, send_each};
use crate::service::Messages;
use crate::wire::Reader;
use crate::wire::status::{bad_request, invalid};
use crate::{OpenSubstream, catalog, jobs, udf};

const ACTIONS: [(&str, &str); 8] = [
    ("open", r#"Starts a fan-out. Takes a call, such as {"function": "f"}, and returns its execution_id."#),
    ("status", r#"Tells which substreams have committed. Takes {"execution_id": "..."}."#),
    ("release", r#"Stops an execution's work, and frees it. Takes {"execution_id": "..."}."#),
    ("activity", "Lists the caller's open substreams, as one JSON result for each. Takes nothing."),
    ("jobs", "Lists the caller's jobs. Takes {}."),
    ("delete_job", r#"Deletes a job with its answers. Takes {"name": "..."}."#),
    ("catalogs", "Lists the catalogs, with their options. Takes {}."),
    ("attach", r#"Lists all that a catalog holds. Takes {"catalog": "...", "options": {}}."#),
];

impl Native {
    pub(crate) async fn list_actions(self, reader: Reader) -> Result<Messages> {
        let Empty {} = self.opening(reader.only_message()).await?;
        Ok(send_each(
            ACTIONS.map(|(name, text)| ActionType { r#type: name.into(), description: text.into() }),
        ))
    }

    pub(crate) async fn do_action(self, reader: Reader) -> Result<Messages> {
        let Action { r#type: name, body } = self.opening(reader.only_message()).await?;
        let encoding = Encoding::of(&body);
        let result = match name.as_str() {
            "open" => encoding.encode(&self.open(&body).await?),
            "status" => encoding.encode(&self.status(&body).await?),
            "release" => {
                self.execution_in(&body).await?.release().await?;
                encoding.encode(&v1::Released {})
            }
            "activity" => return self.activity(),
            "jobs" => encoding.encode(&self.jobs(&body).await?),
            "delete_job" => {
                let v1::JobRef { name } = anabranch_proto::decode(&body).map_err(bad_request)?;
                self.runtime.delete_job(&name, &self.principal).await?;
                encoding.encode(&v1::Released {})
            }
            "catalogs" => encoding.encode(&self.catalogs(&body)?),
            "attach" => {
                let attach = anabranch_proto::decode(&body).map_err(bad_request)?;
                encoding.encode(&catalog::to_wire(self.attach(attach).await?)?)
            }
            udf::VERSION_ACTION => udf::VERSION.to_vec(),
            _ => {
                let known = ACTIONS.map(|(name, _)| name).join(", ");
                return Err(invalid(
                    "unknown_action",
                    format_args!("the actions are {known}, and not {name:?}"),
                ));
            }
        };
        Ok(send_each([arrow_flight::Result::new(result)]))
    }

    async fn open(&self, body: &[u8]) -> Result<v1::Opened> {
        let call = self.call(anabranch_proto::decode(body).map_err(bad_request)?).await?.unconditional()?;
        Ok(opened(&self.runtime.open(call).await?))
    }

    async fn status(&self, body: &[u8]) -> Result<v1::Status> {
        let status = self.execution_in(body).await?.status().await?;
        let substreams = status.substreams.iter().map(|substream| v1::SubstreamStatus {
            id: substream.id,
            committed: substream.committed,
            attempts: substream.attempts,
        });
        Ok(v1::Status {
            substreams: substreams.collect(),
            sealed: status.sealed,
            finalized: status.finalized,
        })
    }

    async fn jobs(&self, body: &[u8]) -> Result<v1::Jobs> {
        let v1::ListJobs {} = anabranch_proto::decode(body).map_err(bad_request)?;
        let jobs = self.runtime.jobs(&self.principal).await?;
        Ok(v1::Jobs { jobs: jobs.into_iter().map(jobs::job_to_wire).collect() })
    }

    fn catalogs(&self, body: &[u8]) -> Result<v1::Catalogs> {
        let v1::ListCatalogs {} = anabranch_proto::decode(body).map_err(bad_request)?;
        Ok(v1::Catalogs {
            catalogs: self.runtime.catalogs().into_iter().map(catalog::to_wire).collect::<Result<_>>()?,
        })
    }

    fn activity(&self) -> Result<Messages> {
        let own = self.runtime.open_substreams().into_iter().filter(|open| open.principal == self.principal);
        let results =
            own.map(|open| serde_json::to_vec(&OpenSubstream::from(open)).map(arrow_flight::Result::new));
        Ok(send_each(results.collect::<Result<Vec<_>, _>>().map_err(Error::failed)?))
    }

    async fn execution_in(&self, body: &[u8]) -> Result<Execution> {
        let v1::ExecutionRef { execution_id } = anabranch_proto::decode(body).map_err(bad_request)?;
        self.execution(&execution_id).await
    }
}
