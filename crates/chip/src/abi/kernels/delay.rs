//! The self-test of the delays of load macros.

shared! {
    /// Has T2 of every core pause within a load macro's pattern, as it may in any kernel, and pack the result.
    pub struct DelayArgs {
        /// In L1: room for an fp32 tile.
        pub result: u32,
        /// The bits of the tile's first value, if the delays count instructions and not cycles.
        pub expected: u32,
    }
}
