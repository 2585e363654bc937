#![no_main]

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    millpond_redis::check_analysis(&line.split(|byte| *byte == b' ').collect::<Vec<_>>());
});
