//! Cursors, from both sides of their encryption. The first byte of an input chooses the side.

mod checkpoints;
mod tokens;

use crate::Outcome;

/// Takes the turns of one stream.
pub fn run(input: &[u8]) -> Outcome {
    match input.split_first().ok_or("the input is empty")? {
        (side, rest) if side % 2 == 0 => tokens::run(rest),
        (_, rest) => checkpoints::run(rest),
    }
}

/// The seeds of both sides.
pub fn seeds() -> Outcome<Vec<Vec<u8>>> {
    let sides = [(0, tokens::seeds()?), (1, checkpoints::seeds()?)];
    let marked =
        sides.iter().flat_map(|(side, seeds)| seeds.iter().map(|seed| [&[*side], &seed[..]].concat()));
    Ok(marked.collect())
}
