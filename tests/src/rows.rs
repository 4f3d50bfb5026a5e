//! Each way of running SAM 3, and how near to Meta's code in fp32 it must come.

use lensing::{Device, Precision, Sam3};

use crate::answers::Agreement;
use crate::stages::Limits;

/// A device at a precision, with its limits.
pub struct Row {
    device: &'static str,
    precision: Precision,
    /// For the stages of `mini`.
    pub mini: Limits,
    /// For the stages of `synthetic`.
    pub full: Limits,
    /// For the instances that `mini` finds.
    pub agreement: Agreement,
    /// The scenes that every test run has time for.
    pub quick_scenes: &'static [usize],
}

impl Row {
    /// `model` on this row's device. `LENSING_DEVICE` names another to take the emulator's place.
    pub fn load(&self, model: &str) -> Sam3 {
        let other = std::env::var("LENSING_DEVICE").ok().filter(|_| self.device == "emulator");
        Sam3::load(model, &Device::open(other.as_deref().unwrap_or(self.device), self.precision).unwrap()).unwrap()
    }
}

/// The numbers of the scenes in `data/sam3/scenes`.
pub const ALL_SCENES: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// The fp32 reference.
pub const CPU: Row = Row {
    device: "cpu",
    precision: Precision::Exact,
    mini: Limits { any: 1e-5, except: &[] },
    full: Limits { any: 1e-4, except: &[] },
    agreement: Agreement { unmatched: 0.01, mask_iou: 0.997, score: 0.002, box_edge: 0.0003 },
    quick_scenes: ALL_SCENES,
};

/// The emulated p150 in `exact`.
pub const EXACT: Row = Row {
    device: "emulator",
    precision: Precision::Exact,
    mini: Limits { any: 0.03, except: &[] },
    full: Limits {
        any: 0.04,
        except: &[("decoder", 0.06), ("mask_logits", 0.08), ("presence_logit", 0.1), ("class_logits", 0.14)],
    },
    agreement: Agreement { unmatched: 0.03, mask_iou: 0.99, score: 0.006, box_edge: 0.002 },
    quick_scenes: &[1],
};

/// The emulated p150 in `fast`.
pub const FAST: Row = Row {
    device: "emulator",
    precision: Precision::Fast,
    mini: Limits { any: 0.06, except: &[] },
    full: Limits {
        any: 0.08,
        except: &[("decoder", 0.15), ("mask_logits", 0.18), ("presence_logit", 0.2), ("class_logits", 0.32)],
    },
    agreement: Agreement { unmatched: 0.05, mask_iou: 0.985, score: 0.01, box_edge: 0.002 },
    quick_scenes: &[1],
};
