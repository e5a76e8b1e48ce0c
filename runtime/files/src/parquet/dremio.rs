//! Dremio wrote a list under a field number that the standard later gave to an integer.
//!
//! Other readers skip a field of the wrong type. The crate reads on and fails, so the field is renumbered for it.

/// The field's place: a row group, a column chunk, its metadata, and `bloom_filter_length`.
const PATH: [u64; 4] = [4, 1, 3, 15];
const MAX_DEPTH: usize = 32;

// The types of Thrift's compact protocol.
const BOOLEANS: [u8; 2] = [1, 2];
const LIST: u8 = 9;
const STRUCT: u8 = 12;

/// Changes the footer in place. `None` if it cannot be followed to its end.
pub(super) fn hide_own_field(footer: &mut [u8]) -> Option<()> {
    Walk { bytes: footer, at: 0, path: Vec::new() }.value(STRUCT, 0)
}

struct Walk<'a> {
    bytes: &'a mut [u8],
    at: usize,
    path: Vec<u64>,
}

impl Walk<'_> {
    fn value(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > MAX_DEPTH => None,
            1..=3 => self.skip(1),
            4..=6 => self.number().map(drop),
            7 => self.skip(8),
            8 => self.number().and_then(|length| self.skip(length)),
            LIST => {
                let header = self.byte()?;
                let count = if header >> 4 == 15 { self.number()? } else { u64::from(header >> 4) };
                (0..count).try_for_each(|_| self.value(header & 15, depth + 1))
            }
            STRUCT => self.fields(depth + 1),
            _ => None,
        }
    }

    fn fields(&mut self, depth: usize) -> Option<()> {
        let mut id = 0_u64;
        // A header has the step from the last field's number, and the type. 0 ends the struct.
        while let header @ 1.. = self.byte()? {
            let (step, kind) = (header >> 4, header & 15);
            id = if step == 0 { self.number()? / 2 } else { id.saturating_add(step.into()) };
            self.path.push(id);
            if self.path == PATH && kind == LIST && step > 0 {
                self.bytes[self.at - 1] = 15 << 4 | LIST;
            }
            if !BOOLEANS.contains(&kind) {
                self.value(kind, depth)?;
            }
            self.path.pop();
        }
        Some(())
    }

    fn byte(&mut self) -> Option<u8> {
        self.skip(1).map(|()| self.bytes[self.at - 1])
    }

    fn skip(&mut self, count: u64) -> Option<()> {
        self.at = self.at.checked_add(count.try_into().ok()?).filter(|end| *end <= self.bytes.len())?;
        Some(())
    }

    fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 127) << shift;
            if byte < 128 {
                return Some(number);
            }
        }
        None
    }
}
