//! The bearer tokens of `--token-file`. No message here repeats any part of a line or a header.

use std::path::Path;

use anabranch_core::{Error, ErrorKind, Result};
use anyhow::{Context, bail, ensure};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// Principals, by the digest of their token. Digests have one length, so comparing them reveals none.
pub(super) struct Tokens(Vec<([u8; 32], String)>);

impl Tokens {
    pub(super) fn read(path: &Path) -> anyhow::Result<Self> {
        let tokens = std::fs::read(path).map_err(Into::into).and_then(|file| Self::parse(&file));
        tokens.with_context(|| format!("cannot use the token file {}", path.display()))
    }

    pub(super) fn anonymous(self) -> Self {
        Self(self.0.into_iter().map(|(digest, _)| (digest, String::new())).collect())
    }

    fn parse(file: &[u8]) -> anyhow::Result<Self> {
        let mut tokens = Self(Vec::new());
        for (line, number) in file.split(|byte| *byte == b'\n').zip(1..) {
            tokens.add(line).with_context(|| format!("line {number}"))?;
        }
        ensure!(!tokens.0.is_empty(), "it has no tokens");
        Ok(tokens)
    }

    fn add(&mut self, line: &[u8]) -> anyhow::Result<()> {
        let line = str::from_utf8(line).context("it is not UTF-8")?.trim();
        if line.is_empty() || line.starts_with('#') {
            return Ok(());
        }
        let [principal, token] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            bail!("expected `principal token`");
        };
        ensure!(token.bytes().all(|byte| byte.is_ascii_graphic()), "a token must be printable ASCII");
        ensure!(self.find(token).is_none(), "an earlier line has the same token");
        self.0.push((Sha256::digest(token).into(), principal.to_owned()));
        Ok(())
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
        self.0.iter().fold(
            None,
            |found, (digest, principal)| {
                if digest[..].ct_eq(&given[..]).into() { Some(principal) } else { found }
            },
        )
    }
}
