//! What a file's first bytes say that it is.

use anyhow::{Result, bail, ensure};

use crate::ipc;
use crate::options::Format;

pub(super) const HEAD_BYTES: u64 = 512;

#[derive(Clone, Copy)]
pub(super) enum Codec {
    Gzip,
    Zstd,
}

impl Codec {
    pub(super) fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // The second is a frame to skip, with which pzstd starts.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// `None` is text.
pub(super) fn binary_format(head: &[u8]) -> Result<Option<Format>> {
    match head {
        // A column may be called PAR1, but no control character follows it.
        [b'P', b'A', b'R', b'1', 0x15 | 0x19 | 0x26, ..] => return Ok(Some(Format::Parquet)),
        [b'P', b'A', b'R', b'1' | b'E', rest @ ..] if rest.contains(&0) => return Ok(Some(Format::Parquet)),
        _ if ipc::starts_file(head) || ipc::starts_stream(head) => return Ok(Some(Format::Arrow)),
        [b'P', b'K', 3, 4, ..] => bail!("it is a workbook or a zip archive: save it as CSV, or unpack it"),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => bail!("it is an Excel workbook: save it as CSV"),
        [b'B', b'Z', b'h', _, 0x31, 0x41, 0x59, ..] => {
            bail!("it is compressed with bzip2: pipe it through `bzip2 -dc`")
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => bail!("it is compressed with xz: pipe it through `xz -dc`"),
        [0x04, 0x22, 0x4d, 0x18, ..] => bail!("it is compressed with LZ4: pipe it through `lz4 -dc`"),
        [b'O', b'b', b'j', 1, ..] => bail!("it is binary, in Avro's format: convert it to Parquet"),
        [b'%', b'P', b'D', b'F', b'-', ..] => bail!("it is a PDF document, and not a table"),
        _ if Codec::of(head).is_some() => bail!("it is compressed twice"),
        // The text reader has its own word for UTF-32.
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => return Ok(None),
        _ => {}
    }
    // UTF-16 has bytes of 0 too, but no character of two.
    let first_line = head.iter().position(|byte| *byte == b'\n').unwrap_or(head.len());
    ensure!(
        !head.chunks(2).take(first_line.div_ceil(2).max(8)).any(|pair| pair == [0, 0]),
        "it is binary, and neither Parquet nor Arrow; if it is text after all, pass --input-format"
    );
    Ok(None)
}
