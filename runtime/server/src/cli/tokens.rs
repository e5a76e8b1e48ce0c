//! The bearer tokens of `--token-file`. No message here repeats any part of a line or a header.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anabranch_core::{Error, ErrorKind, Result, Runtime};
use anyhow::{Context, bail, ensure};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

#[derive(Default)]
pub(super) struct Tokens {
    /// Principals, by the digest of their token. Digests have one length, so comparing them reveals none.
    principals: Vec<([u8; 32], String)>,
    grants: HashMap<String, Grant>,
}

/// What a principal may call.
struct Grant {
    /// Names, of which each may end in `*`. `None` is every function.
    functions: Option<BTreeSet<String>>,
    line: usize,
}

impl Tokens {
    pub(super) fn read(path: &Path) -> anyhow::Result<Self> {
        let tokens = std::fs::read(path).map_err(Into::into).and_then(|file| Self::parse(&file));
        tokens.with_context(|| format!("cannot use the token file {}", path.display()))
    }

    pub(super) fn anonymous(mut self) -> Self {
        self.principals.iter_mut().for_each(|(_, principal)| principal.clear());
        self
    }

    fn parse(file: &[u8]) -> anyhow::Result<Self> {
        let mut tokens = Self::default();
        for (line, number) in file.split(|byte| *byte == b'\n').zip(1..) {
            tokens.add(line, number).with_context(|| format!("line {number}"))?;
        }
        ensure!(!tokens.principals.is_empty(), "it has no tokens");
        Ok(tokens)
    }

    fn add(&mut self, line: &[u8], number: usize) -> anyhow::Result<()> {
        let line = str::from_utf8(line).context("it is not UTF-8")?.trim();
        if line.is_empty() || line.starts_with('#') {
            return Ok(());
        }
        let (principal, token, functions) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [principal, token] => (principal, token, None),
            [principal, token, list] if let Some(list) = list.strip_prefix("functions=") => {
                (principal, token, Some(BTreeSet::from_iter(list.split(',').map(str::to_owned))))
            }
            _ => bail!("expected `principal token`, and perhaps `functions=a,b` without spaces"),
        };
        ensure!(token.bytes().all(|byte| byte.is_ascii_graphic()), "a token must be printable ASCII");
        ensure!(self.find(token).is_none(), "an earlier line has the same token");
        let is_name =
            |name: &String| !name.is_empty() && !name.strip_suffix('*').unwrap_or(name).contains('*');
        ensure!(
            functions.iter().flatten().all(is_name),
            "a function is a name, or the start of one and then `*`"
        );
        let first = self.grants.entry(principal.to_owned());
        let first = first.or_insert_with(|| Grant { functions: functions.clone(), line: number });
        ensure!(first.functions == functions, "line {} gives the same principal other functions", first.line);
        self.principals.push((Sha256::digest(token).into(), principal.to_owned()));
        Ok(())
    }

    /// A principal that the file does not know came by a listener that takes no tokens.
    pub(super) fn permits(&self, principal: &str, function: &str) -> bool {
        let names = self.grants.get(principal).and_then(|grant| grant.functions.as_ref());
        names.is_none_or(|names| names.iter().any(|name| covers(name, function)))
    }

    /// It is no error, because one file may serve several programs.
    pub(super) fn warn_of_unknown_functions(&self, runtime: &Runtime) {
        let is_unknown = |name: &String| !runtime.functions().any(|function| covers(name, function.name()));
        for grant in self.grants.values().filter(|grant| grant.functions.iter().flatten().any(is_unknown)) {
            tracing::warn!("line {} of the token file names a function that this server lacks", grant.line);
        }
    }

    /// Who sent this `Authorization` header.
    pub(super) fn principal(&self, header: Option<&str>) -> Result<String> {
        let refusal = |message| Error::new(ErrorKind::Unauthenticated, "unauthenticated", message);
        let (_, token) = header
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| refusal("this server needs the header `authorization: Bearer TOKEN`"))?;
        self.find(token.trim()).map(str::to_owned).ok_or_else(|| refusal("the token is not known"))
    }

    /// Compares with every token, whichever one matches.
    fn find(&self, token: &str) -> Option<&str> {
        let given = Sha256::digest(token);
        self.principals.iter().fold(None, |found, (digest, principal)| {
            if digest[..].ct_eq(&given[..]).into() { Some(principal) } else { found }
        })
    }
}

fn covers(name: &str, function: &str) -> bool {
    name.strip_suffix('*').map_or(name == function, |start| function.starts_with(start))
}
