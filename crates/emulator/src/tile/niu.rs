//! The registers of a tile's two NoC interface units.

use std::ops::Range;

use lensing_blackhole::grid::Node;
use lensing_blackhole::niu::*;

use crate::noc::{Network, Request};
use crate::refusal::{Result, refuse};

pub const ADDRESSES: Range<u32> = BASE..BASE + 2 * NOC_STRIDE;

#[derive(Default)]
struct Initiator {
    registers: [u32; GO as usize / 4],
    busy_until: u64,
}

#[derive(Default)]
struct Niu {
    initiators: [Initiator; INITIATORS as usize],
    /// From [`ATOMIC_REPLIES`] on.
    counters: [u32; 3],
}

#[derive(Default)]
pub struct Nius([Niu; 2]);

/// The NoC, and the offset within its unit.
fn split(address: u32) -> (usize, u32) {
    (((address - BASE) / NOC_STRIDE) as usize, address % NOC_STRIDE)
}

impl Nius {
    pub fn is_counter(address: u32) -> bool {
        ADDRESSES.contains(&address) && (ATOMIC_REPLIES..=READ_REPLIES).contains(&split(address).1)
    }

    /// Adds to the counter at `offset`, and returns its address.
    pub fn count(&mut self, noc: u8, offset: u32, replies: u32) -> u32 {
        let counter = &mut self.0[usize::from(noc)].counters[(offset - ATOMIC_REPLIES) as usize / 4];
        *counter = counter.wrapping_add(replies);
        BASE + u32::from(noc) * NOC_STRIDE + offset
    }

    /// Reading a busy initiator's [`GO`] stands for polling it: it takes until the initiator is free.
    pub fn read(&self, node: Node, address: u32, time: &mut u64) -> Result<u32> {
        let (noc, offset) = split(address);
        let niu = &self.0[noc];
        Ok(match (niu.initiators.get((offset / INITIATOR_STRIDE) as usize), offset % INITIATOR_STRIDE) {
            (Some(initiator), GO) => {
                *time = initiator.busy_until.max(*time);
                0
            }
            (Some(initiator), register @ (..=LENGTH | DATA)) => initiator.registers[register as usize / 4],
            _ if Self::is_counter(address) => niu.counters[(offset - ATOMIC_REPLIES) as usize / 4],
            _ if offset == OWN_NODE => node.bits(),
            _ => refuse!("reading NoC register {address:#x} is not modelled"),
        })
    }

    pub fn write(&mut self, node: Node, address: u32, value: u32, time: u64, network: &mut Network) -> Result {
        let (noc, offset) = split(address);
        match (self.0[noc].initiators.get_mut((offset / INITIATOR_STRIDE) as usize), offset % INITIATOR_STRIDE, value) {
            (Some(_), PACKET_TAG | MULTICAST_EXCLUDE, 0) => {}
            (Some(initiator), ..=GO, _) if time < initiator.busy_until => {
                refuse!("NoC register {address:#x} is written while its initiator is busy")
            }
            (Some(initiator), register @ (..=RETURN_NODE | CONTROL | LENGTH | DATA), _) => {
                initiator.registers[register as usize / 4] = value;
            }
            (Some(initiator), GO, 1) => {
                let get = |register: u32| initiator.registers[register as usize / 4];
                let request = Request {
                    sender: node,
                    noc: noc as u8,
                    control: get(CONTROL),
                    target: (get(TARGET_NODE), u64::from(get(TARGET_HIGH)) << 32 | u64::from(get(TARGET_LOW))),
                    back: (get(RETURN_NODE), u64::from(get(RETURN_HIGH)) << 32 | u64::from(get(RETURN_LOW))),
                    length: get(LENGTH),
                    data: get(DATA),
                };
                initiator.busy_until = network.send(&request, time)?;
            }
            _ => refuse!("writing {value:#x} to NoC register {address:#x} is not modelled"),
        }
        Ok(())
    }
}
