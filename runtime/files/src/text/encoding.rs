//! Tells the encoding of a text file.

use std::io::Read;

use anyhow::{Result, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// Reads all of a file without a byte-order mark: its first accent may be in its last line.
pub(super) fn detect(mut file: impl Read, notes: &mut Vec<String>) -> Result<&'static Encoding> {
    let mut block = Vec::new();
    file.by_ref().take(4).read_to_end(&mut block)?;
    let is_utf32 = matches!(block[..], [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff]);
    ensure!(!is_utf32, "it is UTF-32: save it as UTF-8");
    match (Encoding::for_bom(&block), &block[..]) {
        (Some((encoding, _)), _) => return Ok(encoding),
        (None, [1..=255, 0, ..]) => return Ok(UTF_16LE),
        (None, [0, 1..=255, ..]) => return Ok(UTF_16BE),
        _ => {}
    }

    let (mut has_utf8, mut has_other, mut is_western) = (false, false, true);
    loop {
        let ended = file.by_ref().take(1 << 18).read_to_end(&mut block)? == 0;
        // The last character may go on in the next block.
        let last = block.iter().rev().take(4).position(|byte| *byte >= 0xc0).filter(|_| !ended);
        let whole = block.len() - last.map_or(0, |back| back + 1);
        let bytes = &block[..whole];
        if Encoding::utf8_valid_up_to(bytes) == whole {
            has_utf8 = has_utf8 || !bytes.is_ascii();
        } else {
            has_other = true;
            has_utf8 = has_utf8 || bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii());
            // Western words have an accent here and there, where other scripts have nothing else.
            is_western = is_western && bytes.split(u8::is_ascii).all(|run| run.len() < 5);
        }
        block.drain(..whole);
        if ended {
            break;
        }
    }
    // Decoding as UTF-8 stops at the first stray byte, with its line.
    if !has_other || has_utf8 || !is_western {
        return Ok(UTF_8);
    }
    notes.push("it is not UTF-8, and is read as Windows-1252; --encoding names another encoding".into());
    Ok(WINDOWS_1252)
}
