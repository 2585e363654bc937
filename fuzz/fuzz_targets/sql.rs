#![no_main]

libfuzzer_sys::fuzz_target!(|sql: &[u8]| millpond_mysql::check_analysis(sql));
