//! NDJSON: an object on each line.

use arrow::array::RecordBatch;

use super::cells::plain_columns;
use super::json::Json;
use super::{Encoder, Escape};
use crate::Result;

/// It is given the escape for a terminal, which must leave a line of JSON valid.
#[derive(Debug)]
pub struct Ndjson(pub Escape);

impl Encoder for Ndjson {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let (plain, mut columns, mut lines) = (plain_columns(batch)?, Vec::new(), Vec::new());
        for (field, array) in &plain {
            let key =
                format!("{}{}:", if columns.is_empty() { "" } else { "," }, serde_json::json!(field.name()));
            columns.push((
                field.name(),
                key,
                Json::new(field, array).map_err(|it| it.in_column(field.name()))?,
            ));
        }
        for row in 0..batch.num_rows() {
            let start = lines.len();
            lines.push(b'{');
            for (name, key, values) in &mut columns {
                lines.extend_from_slice(key.as_bytes());
                values.write(row, &mut lines).map_err(|error| error.in_column(name))?;
            }
            lines.push(b'}');
            if let Some(escape) = self.0 {
                let line = escape(&String::from_utf8_lossy(&lines.split_off(start)));
                lines.extend_from_slice(line.as_bytes());
            }
            lines.push(b'\n');
        }
        Ok(lines)
    }

    fn end(&mut self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }
}
