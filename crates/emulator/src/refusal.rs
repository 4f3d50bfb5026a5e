//! Raising faults.

use std::fmt;

use crate::pci::Fault;

pub type Result<T = ()> = std::result::Result<T, Fault>;

#[cold]
#[inline(never)]
pub fn fault(reason: fmt::Arguments) -> Fault {
    Fault(reason.to_string())
}

/// Returns a fault with this message.
macro_rules! refuse {
    ($($reason:tt)*) => {
        return Err($crate::refusal::fault(format_args!($($reason)*)))
    };
}

/// Returns a fault unless the condition holds. Without a message, the condition bounds the modes that are modelled.
macro_rules! require {
    ($condition:expr) => {
        $crate::refusal::require!($condition, "only modelled where {}", stringify!($condition))
    };
    ($condition:expr, $($reason:tt)*) => {
        if !$condition {
            $crate::refusal::refuse!($($reason)*)
        }
    };
}

pub(crate) use {refuse, require};
