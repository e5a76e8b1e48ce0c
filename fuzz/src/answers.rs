//! What a job recorded for a row. The first byte picks the type of its column.

use anabranch_core::front_end::{read_answer, write_answer};

use crate::{Outcome, samples};

pub fn run(input: &[u8]) -> Outcome {
    let ((pick, bytes), columns) = (input.split_first().ok_or("it is empty")?, samples::columns()?);
    let schema = samples::rows(columns[usize::from(*pick) % columns.len()].clone())?.schema();
    let written = write_answer(&read_answer(bytes, &schema)?);
    let again = read_answer(&written, &schema).expect("what was written can be read");
    again.column(0).to_data().validate_full().expect("the column is valid");
    assert_eq!(write_answer(&again), written);
    Ok(())
}

pub fn seeds() -> Outcome<Vec<Vec<u8>>> {
    let seed = |(pick, column)| Ok([vec![pick], write_answer(&samples::rows(column)?)].concat());
    (0..).zip(samples::columns()?).map(seed).collect()
}
