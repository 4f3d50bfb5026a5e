//! What memory and registers hold before anything has written them.

/// An arbitrary word, always the same for one `place`.
pub fn word(place: u64) -> u32 {
    let mixed = (place + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 32) as u32
}

/// Fills whole words with garbage, for a memory where they start at byte `address`.
pub fn fill(bytes: &mut [u8], address: u64) {
    for (place, bytes) in (address / 4..).zip(bytes.as_chunks_mut().0) {
        *bytes = word(place).to_le_bytes();
    }
}
