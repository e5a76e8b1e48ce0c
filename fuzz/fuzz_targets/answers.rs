#![no_main]

use anabranch_fuzz::{answers, prepare};

libfuzzer_sys::fuzz_target!(init: prepare("answers", answers::seeds, answers::run), |input: &[u8]| {
    let _ = answers::run(input);
});
