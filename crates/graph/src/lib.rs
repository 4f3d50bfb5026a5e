//! Tensors, ops and what they mean, with an fp32 CPU reference.
//!
//! Internal to lensing: nothing here is a stable interface.
