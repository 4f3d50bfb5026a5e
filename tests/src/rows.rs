//! Each way of running a model, and how near to its authors' code in fp32 it must come.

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
    /// For the stages of ViT-B, DINOv2 and OWL-ViT with their real weights.
    pub vit: Limits,
    /// For the stages of the tiny LocateAnything, and of single layers at full width.
    pub locate: Limits,
    /// For the stages of a click: of the tiny SAM 2, and of SAM 3 with a small tracker.
    pub clicks: Limits,
    /// For the instances that `mini` finds.
    pub agreement: Agreement,
    /// The scenes that every test run has time for.
    pub quick_scenes: &'static [usize],
}

impl Row {
    /// This row's device. `LENSING_DEVICE` names another to take the emulator's place.
    pub fn device(&self) -> Device {
        match self.device {
            "emulator" => Device::on(
                lensing_runtime::Device::open(lensing_emulator::open_for_test()).unwrap(),
                self.precision,
            ),
            other => Device::open(other, self.precision).unwrap(),
        }
    }

    /// A SAM 3 on this row's device.
    pub fn load(&self, model: &str) -> Sam3 {
        Sam3::load(model, &self.device()).unwrap()
    }
}

/// For a ViT on the CPU, with a JPEG that must be resized. Decoders differ by a level here and there.
pub const RESIZED: Limits = Limits {
    any: 0.3,
    except: &[("pixels", 0.02), ("output", 0.05)],
};

/// The numbers of the scenes in `data/sam3/scenes`.
pub const ALL_SCENES: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// The fp32 reference.
pub const CPU: Row = Row {
    device: "cpu",
    precision: Precision::Exact,
    mini: Limits {
        any: 1e-5,
        except: &[],
    },
    full: Limits {
        any: 1e-4,
        except: &[],
    },
    vit: Limits {
        any: 3e-4,
        except: &[],
    },
    locate: Limits {
        any: 1e-5,
        except: &[],
    },
    clicks: Limits {
        any: 1e-4,
        except: &[],
    },
    agreement: Agreement {
        unmatched: 0.01,
        mask_iou: 0.997,
        score: 0.002,
        box_edge: 0.0003,
    },
    quick_scenes: ALL_SCENES,
};

/// The emulated p150 in `exact`.
pub const EXACT: Row = Row {
    device: "emulator",
    precision: Precision::Exact,
    mini: Limits {
        any: 0.03,
        except: &[],
    },
    full: Limits {
        any: 0.04,
        except: &[
            ("decoder", 0.06),
            ("mask_logits", 0.08),
            ("presence_logit", 0.1),
            ("class_logits", 0.14),
        ],
    },
    vit: Limits {
        any: 0.08,
        except: &[
            ("output", 0.035),
            ("class_logits", 0.05),
            ("boxes_cxcywh", 0.06),
            ("text", 0.02),
        ],
    },
    locate: Limits {
        any: 0.03,
        except: &[],
    },
    clicks: Limits {
        any: 0.05,
        except: &[],
    },
    agreement: Agreement {
        unmatched: 0.03,
        mask_iou: 0.99,
        score: 0.006,
        box_edge: 0.002,
    },
    quick_scenes: &[1],
};

/// The emulated p150 in `fast`.
pub const FAST: Row = Row {
    device: "emulator",
    precision: Precision::Fast,
    mini: Limits {
        any: 0.06,
        except: &[],
    },
    full: Limits {
        any: 0.08,
        except: &[
            ("decoder", 0.15),
            ("mask_logits", 0.18),
            ("presence_logit", 0.2),
            ("class_logits", 0.32),
        ],
    },
    vit: Limits {
        any: 0.16,
        except: &[
            ("output", 0.1),
            ("class_logits", 0.07),
            ("boxes_cxcywh", 0.08),
            ("text", 0.06),
        ],
    },
    locate: Limits {
        any: 0.08,
        except: &[],
    },
    clicks: Limits {
        any: 0.14,
        except: &[],
    },
    agreement: Agreement {
        unmatched: 0.05,
        mask_iou: 0.985,
        score: 0.01,
        box_edge: 0.002,
    },
    quick_scenes: &[1],
};
