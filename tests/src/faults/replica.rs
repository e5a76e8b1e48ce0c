//! A server process behind its proxy, as the harness controls it.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Options;
use crate::proxy::{Proxy, Route};
use crate::server::{Order, Report, Sabotage};
use crate::tally::Tally;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Replica {
    launcher: Launcher,
    process: Process,
    proxy: Proxy,
}

struct Launcher {
    store: String,
    sabotage: Option<Sabotage>,
    memory_budget: usize,
    python: Option<PathBuf>,
    /// Where functions in Python learn of a storm, and list their faults.
    weather: TempDir,
    route: watch::Sender<Route>,
    rng: Rng,
    tally: Tally,
}

struct Process {
    child: Child,
    orders: ChildStdin,
    /// A message when it is ready, and one for each order that it has carried out.
    done: mpsc::Receiver<()>,
    listening: JoinSet<()>,
}

impl Replica {
    pub async fn start(store: &str, options: &Options, mut rng: Rng, tally: Tally) -> Result<Self> {
        let route = watch::Sender::default();
        let proxy = Proxy::start(route.subscribe(), rng.fork(), tally.clone()).await?;
        let (sabotage, memory_budget) = (options.sabotage, options.memory_mib << 20);
        let (python, weather) = (options.python.clone(), TempDir::new()?);
        let mut launcher =
            Launcher { store: store.into(), sabotage, memory_budget, python, weather, route, rng, tally };
        let mut process = launcher.launch()?;
        process.answer().await?;
        Ok(Self { launcher, process, proxy })
    }

    pub fn url(&self) -> String {
        format!("grpc://{}", self.proxy.address)
    }

    /// Starts or stops the faults of the server and of the proxy.
    pub async fn set_stormy(&mut self, stormy: bool) -> Result<()> {
        self.launcher.route.send_modify(|route| route.stormy = stormy);
        let Launcher { weather, tally, .. } = &self.launcher;
        let (flag, faults) = (weather.path().join("stormy"), weather.path().join("faults"));
        if stormy {
            fs::write(&faults, "").and(fs::write(flag, ""))?;
        } else {
            fs::remove_file(flag)?;
            fs::read_to_string(faults)?.lines().for_each(|fault| tally.count(&format!("fault: {fault}")));
        }
        self.process.order(Order::Stormy(stormy)).await
    }

    /// For a moment, the kernel refuses to write to the store's files past a random offset.
    pub async fn fill_disk(&mut self) -> Result<()> {
        let Launcher { rng, tally, .. } = &mut self.launcher;
        tally.count("fault: disk full");
        // SQLite's log grows to 8 MiB, and then starts again from its beginning.
        self.process.order(Order::LimitFiles(Some(rng.u64(..4 << 20)))).await?;
        sleep(Duration::from_millis(rng.u64(10..80))).await;
        self.process.order(Order::LimitFiles(None)).await
    }

    pub async fn kill_and_restart(&mut self) -> Result<()> {
        self.kill("fault: kill -9").await?;
        if self.launcher.rng.u8(..4) == 0 {
            self.process = self.launcher.launch()?;
            sleep(Duration::from_millis(self.launcher.rng.u64(..30))).await;
            self.kill("fault: kill -9 again, just after the restart").await?;
        }
        self.process = self.launcher.launch()?;
        self.process.answer().await?;
        self.process.order(Order::Stormy(true)).await
    }

    async fn kill(&mut self, fault: &str) -> Result<()> {
        self.launcher.route.send_modify(|route| route.upstream = None);
        self.process.child.start_kill()?;
        let status = self.process.child.wait().await?;
        ensure!(status.signal() == Some(nix::libc::SIGKILL), "a server had ended by itself, with {status}");
        self.launcher.tally.count(fault);
        // Its last reports still count.
        self.process.listening.join_next().await;
        Ok(())
    }
}

impl Launcher {
    fn launch(&mut self) -> Result<Process> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["serve", "--seed", &self.rng.u64(..).to_string(), "--store"]).arg(&self.store);
        command.args(["--memory-budget", &self.memory_budget.to_string()]);
        if let Some(interpreter) = &self.python {
            command.arg("--python").arg(interpreter).env("FAULTS_WEATHER", self.weather.path());
        }
        if let Some(sabotage) = self.sabotage.and_then(|sabotage| sabotage.to_possible_value()) {
            command.args(["--sabotage", sabotage.get_name()]);
        }
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (orders, reports) = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
        let ((sender, done), mut listening) = (mpsc::channel(1), JoinSet::new());
        listening.spawn(listen(reports, sender, self.route.clone(), self.tally.clone()));
        Ok(Process { child, orders, done, listening })
    }
}

impl Process {
    async fn order(&mut self, order: Order) -> Result<()> {
        let line = serde_json::to_string(&order)? + "\n";
        self.orders.write_all(line.as_bytes()).await.context("a server ended by itself")?;
        self.answer().await
    }

    async fn answer(&mut self) -> Result<()> {
        timeout(PATIENCE, self.done.recv())
            .await
            .context("a server hangs")?
            .context("a server ended by itself")
    }
}

async fn listen(reports: ChildStdout, done: mpsc::Sender<()>, route: watch::Sender<Route>, tally: Tally) {
    let mut lines = BufReader::new(reports).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        match serde_json::from_str(&line) {
            Ok(Report::Listening(address)) => route.send_modify(|route| route.upstream = Some(address)),
            Ok(Report::Done) => _ = done.send(()).await,
            Ok(Report::Fault(fault)) => tally.count(&format!("fault: {fault}")),
            Ok(Report::Panic(message)) => tally.violation(format_args!("a server panicked: {message}")),
            Err(_) => tally.violation(format_args!("a server wrote {line:?}")),
        }
    }
    route.send_modify(|route| route.upstream = None);
}
