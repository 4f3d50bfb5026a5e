//! A table of cases for every op, run on the device and on the CPU reference.
//!
//! The device is the emulator, or what `LENSING_DEVICE` names: `ttsim` or `card`.

mod attention;
mod attention_rounds;
mod bindings;
mod captures;
mod decoding;
mod elementwise;
mod harness;
mod matmul;
mod movement;
mod norm;
mod numerics;
mod relative;
mod schedules;
mod stencil;
mod vocabulary;
