//! What stays in DRAM between captures: weights, tables and states, each stored once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use lensing_graph::ir::{Handle, WeakHandle};
use lensing_graph::{Constant, State};
use lensing_runtime::{Buffer, Device};

use super::disk_cache::DiskCache;
use crate::error::{Error, Result};
use crate::packing::Packing;
use crate::passes::allocate::BufferPlan;

/// A buffer that lasts as long as some graph can name its constant or state.
struct Owned {
    owner: WeakHandle,
    buffer: Arc<Buffer>,
}

struct StateBuffer {
    owned: Owned,
    /// Whether a run has stored anything in it.
    is_filled: bool,
}

pub struct Resident {
    device: Device,
    /// Whether weights only get their place, because the device does no arithmetic.
    pub timing_only: bool,
    pub skips_repeats: bool,
    pub disk: DiskCache,
    weights: HashMap<(u64, Packing), Owned>,
    states: HashMap<u64, StateBuffer>,
    /// By the hash of their bytes and the size of a page. They last as long as some capture uses them.
    tables: HashMap<(u128, usize), Weak<Buffer>>,
}

impl Resident {
    pub fn new(device: Device) -> Self {
        Self {
            device,
            timing_only: false,
            skips_repeats: false,
            disk: DiskCache::new(None),
            weights: HashMap::new(),
            states: HashMap::new(),
            tables: HashMap::new(),
        }
    }

    /// Lets go of what no graph can name any more.
    pub fn sweep(&mut self) {
        self.weights.retain(|_, weights| weights.owner.is_alive());
        self.states.retain(|_, state| state.owned.owner.is_alive());
        self.tables.retain(|_, table| table.strong_count() > 0);
    }

    pub fn allocate(&self, plan: &BufferPlan) -> Result<Arc<Buffer>> {
        let saturated = |count| u32::try_from(count).unwrap_or(u32::MAX);
        let buffer = self
            .device
            .allocate(saturated(plan.page_bytes), saturated(plan.pages));
        buffer.map(Arc::new).map_err(|cause| Error::Memory {
            what: plan.label.clone(),
            cause,
        })
    }

    /// A new buffer that holds `bytes`.
    pub fn filled(&self, plan: &BufferPlan, bytes: &[u8]) -> Result<Arc<Buffer>> {
        let buffer = self.allocate(plan)?;
        self.device.write(&buffer, bytes)?;
        Ok(buffer)
    }

    /// Reads and packs `constant` only if the device does not hold it in this form yet.
    pub fn weights(
        &mut self,
        plan: &BufferPlan,
        constant: &Constant,
        packing: Packing,
    ) -> Result<Arc<Buffer>> {
        let key = (constant.id(), packing);
        if let Some(weights) = self.weights.get(&key) {
            return Ok(weights.buffer.clone());
        }
        let buffer = self.allocate(plan)?;
        if !self.timing_only {
            let bytes = self
                .disk
                .packed(constant, packing, |values| packing.pack(values))?;
            self.device.write(&buffer, &bytes)?;
        }
        self.weights.insert(
            key,
            Owned {
                owner: constant.downgrade(),
                buffer: buffer.clone(),
            },
        );
        Ok(buffer)
    }

    pub fn table(&mut self, plan: &BufferPlan, bytes: &[u8], hash: u128) -> Result<Arc<Buffer>> {
        let key = (hash, plan.page_bytes);
        if let Some(buffer) = self.tables.get(&key).and_then(Weak::upgrade) {
            return Ok(buffer);
        }
        let buffer = self.filled(plan, bytes)?;
        self.tables.insert(key, Arc::downgrade(&buffer));
        Ok(buffer)
    }

    pub fn state(&mut self, plan: &BufferPlan, state: &State) -> Result<Arc<Buffer>> {
        if let Some(known) = self.states.get(&state.id()) {
            return Ok(known.owned.buffer.clone());
        }
        let buffer = self.allocate(plan)?;
        let owned = Owned {
            owner: state.downgrade(),
            buffer: buffer.clone(),
        };
        self.states.insert(
            state.id(),
            StateBuffer {
                owned,
                is_filled: false,
            },
        );
        Ok(buffer)
    }

    pub fn is_filled(&self, state: &State) -> bool {
        self.states
            .get(&state.id())
            .is_some_and(|known| known.is_filled)
    }

    pub fn set_filled(&mut self, state: &State, is_filled: bool) {
        if let Some(known) = self.states.get_mut(&state.id()) {
            known.is_filled = is_filled;
        }
    }
}
