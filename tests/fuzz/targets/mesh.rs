//! The speakers' messages, after decryption.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lodestone_mesh::packet::parse(bytes);
});
