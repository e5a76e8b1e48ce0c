//! Servers, each in a child process on a free loopback port.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use tempfile::TempDir;

use crate::measure::Observed;

/// A server that is killed when this is dropped.
pub struct Server {
    process: Child,
    address: String,
    _files: Option<TempDir>,
}

impl Server {
    pub fn stock() -> anyhow::Result<Self> {
        Self::start(&mut Command::new(env!("CARGO_BIN_EXE_stock-server")), None)
    }

    pub fn tuned() -> anyhow::Result<Self> {
        Self::start(&mut Command::new(env!("CARGO_BIN_EXE_tuned-server")), None)
    }

    pub fn stock_on_one_thread() -> anyhow::Result<Self> {
        Self::start(Command::new(env!("CARGO_BIN_EXE_stock-server")).env("TOKIO_WORKER_THREADS", "1"), None)
    }

    pub fn raw_tcp(message_bytes: usize) -> anyhow::Result<Self> {
        Self::start(Command::new(env!("CARGO_BIN_EXE_tcp-server")).arg(message_bytes.to_string()), None)
    }

    pub fn peer(command: &[String]) -> anyhow::Result<Self> {
        let (program, arguments) = command.split_first().context("the peer has no command")?;
        Self::start(Command::new(program).args(arguments), None)
    }

    pub fn in_memory() -> anyhow::Result<Self> {
        Self::start(anabranch().args(["--store", "memory"]), None)
    }

    pub fn on_one_thread() -> anyhow::Result<Self> {
        Self::start(anabranch().args(["--store", "memory", "--threads", "1"]), None)
    }

    pub fn on_sqlite() -> anyhow::Result<Self> {
        // Under target/, because /tmp is often kept in memory.
        let files = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        Self::start(anabranch().arg("--store").arg(files.path().join("state.db")), Some(files))
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Does `work`, and notes how long this server's threads ran meanwhile, in the kernel too.
    pub fn timing(&self, work: impl FnOnce() -> anyhow::Result<Observed>) -> anyhow::Result<Observed> {
        let (before, observed) = (self.cpu_time()?, work()?);
        Ok(Observed { server_cpu: self.cpu_time()? - before, ..observed })
    }

    #[cfg(target_os = "linux")]
    fn cpu_time(&self) -> anyhow::Result<Duration> {
        let process = nix::unistd::Pid::from_raw(self.process.id().try_into()?);
        Ok(nix::time::clock_getcpuclockid(process)?.now()?.into())
    }

    /// No measure that needs it is taken here.
    #[cfg(not(target_os = "linux"))]
    fn cpu_time(&self) -> anyhow::Result<Duration> {
        Ok(Duration::ZERO)
    }

    pub fn resident_bytes(&self) -> anyhow::Result<f64> {
        self.status_bytes("VmRSS:")
    }

    pub fn peak_resident_bytes(&self) -> anyhow::Result<f64> {
        self.status_bytes("VmHWM:")
    }

    fn status_bytes(&self, key: &str) -> anyhow::Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let kib = status.split_whitespace().skip_while(|&word| word != key).nth(1);
        Ok(kib.with_context(|| format!("the process's status has no {key}"))?.parse::<f64>()? * 1024.0)
    }

    fn start(command: &mut Command, files: Option<TempDir>) -> anyhow::Result<Self> {
        let process =
            command.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot run {command:?}"))?;
        let mut server = Self { process, address: String::new(), _files: files };
        for line in BufReader::new(server.process.stdout.take().context("the server has no stdout")?).lines()
        {
            let line = line?;
            match line.split_once("://") {
                Some((_, address)) => server.address = address.to_owned(),
                None if line == "ready" => return Ok(server),
                None => {}
            }
        }
        bail!("{command:?} ended before it was ready")
    }
}

fn anabranch() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_anabranch-server"));
    command.args(["serve", "--flight", "127.0.0.1:0", "--log", "warn"]);
    command
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
