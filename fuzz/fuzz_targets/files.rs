#![no_main]

use anabranch_fuzz::{files, prepare};

libfuzzer_sys::fuzz_target!(init: prepare("files", files::seeds, files::run), |input: &[u8]| {
    let _ = files::run(input);
});
