//! The whole command line inside an async `main`, with flags, a resource and a check of callers that are its own.
//!
//! ```text
//! echo "editor $(printf a-long-secret | sha256sum)" > keys
//! cargo run --example own_main -- serve --words /usr/share/dict/words --keys keys
//! ```

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anabranch::arrow::array::{ArrayRef, RecordBatch, StringArray};
use anabranch::{
    Args, Cli, Column, Context, Error, ErrorKind, Function, Resource, Result, ScalarFunction, clap,
};
use sha2::{Digest, Sha256};
use tokio::fs::read_to_string;
use tokio::sync::mpsc;

#[derive(clap::Args)]
struct Flags {
    /// The dictionary, with a word on each line
    #[arg(long, value_name = "FILE")]
    words: PathBuf,

    /// Lines of a name and the SHA-256 of its key. It is read for each request, so a change needs no restart
    #[arg(long, value_name = "FILE", env = "SPELLING_KEYS")]
    keys: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let (outbox, mut proposals) = mpsc::channel(64);
    let cli = Cli::new()
        .name("spelling")
        .function(Function::scalar("propose", Propose(outbox)).with_effects())
        .permit(|principal, function| principal == "editor" || !function.has_effects())
        .flags(|cli, Flags { words, keys }| match keys {
            Some(keys) => cli.function(is_word(words)).authenticate_async(|header| name_of(header, keys)),
            None => cli.function(is_word(words)),
        });

    // The program's own work goes on beside the command.
    let mut command = std::pin::pin!(cli.run_async());
    loop {
        tokio::select! {
            biased;
            Some(proposal) = proposals.recv() => eprintln!("{proposal}"),
            code = &mut command => return code,
        }
    }
}

/// The file is read only by a command that calls the function, and `serve` is not ready until then.
fn is_word(path: PathBuf) -> Function {
    let load = async || read_to_string(path).await.map(|text| text.lines().map(String::from).collect());
    let dictionary = Resource::<HashSet<String>>::new("the dictionary", load)
        .on_shutdown(async |words| eprintln!("closed a dictionary of {} words", words.len()));
    let words = dictionary.clone();
    Function::from_fn("is_word", ["text"], move |text: &str| words.contains(text)).with_resource(&dictionary)
}

async fn name_of(header: Option<String>, keys: PathBuf) -> Result<String> {
    let refusal = || Error::new(ErrorKind::Unauthenticated, "unauthenticated", "send a key that is known");
    let key = header.as_deref().and_then(|header| header.strip_prefix("Bearer ")).ok_or_else(refusal)?;
    let (digest, lines) = (format!("{:x}", Sha256::digest(key)), read_to_string(keys).await?);
    let mut known = lines.lines().filter_map(|line| line.split_once(' '));
    known.find(|(_, rest)| rest.starts_with(&digest)).map(|(name, _)| name.to_owned()).ok_or_else(refusal)
}

#[derive(Args)]
struct ProposeArgs {
    word: Column<String>,
}

/// Hands each word to `main`, under the caller's name, and returns what it said.
struct Propose(mpsc::Sender<String>);

impl ScalarFunction for Propose {
    type Args = ProposeArgs;
    type Returns = String;

    async fn call(&self, cx: &Context<ProposeArgs>, input: RecordBatch) -> Result<ArrayRef> {
        let sign = |word| format!("{} proposes {word:?}", cx.principal());
        let proposals: StringArray = cx.args().word.of(&input).iter().map(|word| word.map(sign)).collect();
        for proposal in proposals.iter().flatten() {
            self.0.send(proposal.to_owned()).await.map_err(Error::failed)?;
        }
        Ok(Arc::new(proposals))
    }
}
