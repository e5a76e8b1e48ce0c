//! `jobs`: lists and deletes jobs, in a store or through a server.

use std::sync::Arc;

use anabranch_core::Job;
use anabranch_store::{JobName, JobStore};
use anyhow::{bail, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Arg, Args, Subcommand};
use indicatif::{HumanBytes, HumanCount, HumanDuration};

use super::config::{self, ConfigFile};
use super::print;
use super::remote::{Remote, from_server};
use super::store::StoreLocation;
use super::terminal::{columns, counted, printable};

#[derive(Args)]
pub(super) struct Jobs {
    #[command(subcommand)]
    action: Option<Action>,

    /// The SQLite file or postgres:// URL that has the jobs [default: a file in $XDG_STATE_HOME/anabranch]
    #[arg(long, value_name = "PATH|URL", value_parser = PathBufValueParser::new().map(StoreLocation::from))]
    store: Option<StoreLocation>,

    /// Only this principal's jobs in the store. A server goes by the token [default: everyone's]
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,

    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten, next_help_heading = "Asking a server")]
    remote: Remote,
}

#[derive(Subcommand)]
enum Action {
    /// Lists the jobs, which is the default
    List,
    /// Deletes a job with its answers, so that its rows are called for again
    Delete {
        /// The job
        name: String,
    },
}

/// Fits the flags that other commands have too, and lets each follow `delete`.
pub(super) fn with_defaults(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "config" | "store" => config::with_variable(flag),
        "server" => {
            flag.help("The Flight URL of a server whose jobs these are [default: the store is read here]")
        }
        _ => flag,
    }
    .global(true)
}

impl Jobs {
    pub(super) async fn run(&self, program: &str) -> anyhow::Result<()> {
        if self.remote.is_named() {
            ensure!(
                self.principal.is_none(),
                "a server tells the principal by the token, so leave --principal out"
            );
            let client = self.remote.connect().await?;
            return match &self.action {
                None | Some(Action::List) => print(&table(&client.jobs().await.map_err(from_server)?)),
                Some(Action::Delete { name }) => client.delete_job(name).await.map_err(from_server),
            };
        }
        let store = self.open(program).await?;
        let jobs = match &store {
            Some(store) => store.jobs(self.principal.as_deref()).await?,
            None => Vec::new(),
        };
        let Some(Action::Delete { name }) = &self.action else { return print(&table(&jobs)) };
        match (store, &Vec::from_iter(jobs.into_iter().filter(|job| job.name == *name))[..]) {
            (Some(store), [Job { principal, .. }]) => {
                store.delete_job(&JobName { principal: principal.clone(), name: name.clone() }).await?;
                Ok(store.free_jobs().await?)
            }
            (_, []) => bail!("there is no job `{}`", printable(name)),
            _ => bail!("several principals have a job `{}`; choose one with --principal", printable(name)),
        }
    }

    /// Looking must not create a store.
    async fn open(&self, program: &str) -> anyhow::Result<Option<Arc<dyn JobStore>>> {
        match StoreLocation::for_jobs(self.store.as_ref(), program)? {
            StoreLocation::Default(path) if !path.exists() => Ok(None),
            StoreLocation::File(path) if !path.exists() => bail!("there is no store {}", path.display()),
            location => location.open_jobs().await.map(Some),
        }
    }
}

fn table(jobs: &[Job]) -> String {
    let summary = counted(jobs.len() as u64, "job") + "\n";
    if jobs.is_empty() {
        return summary;
    }
    let principal = if jobs.iter().any(|job| !job.principal.is_empty()) { "PRINCIPAL" } else { "" };
    let header = ["JOB", "ROWS", "SIZE", "LAST USED", "EXPIRES", principal].map(String::from);
    let rows = jobs.iter().map(|Job { principal, name, rows, bytes, idle, retention, .. }| {
        let left = retention.saturating_sub(*idle);
        let (used, expires) =
            (format!("{} ago", HumanDuration(*idle)), format!("in {}", HumanDuration(left)));
        [
            name.clone(),
            HumanCount(*rows).to_string(),
            HumanBytes(*bytes).to_string(),
            used,
            expires,
            principal.clone(),
        ]
    });
    format!("{}\n{summary}", columns("", [header].into_iter().chain(rows).collect()))
}
