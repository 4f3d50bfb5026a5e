//! `encode`: writes each tensor's place into the commands that use it.
//!
//! A DRAM address counts from the start of its buffer. A relocation tells the device's side to add
//! the buffer's address: once for most, and at each run for a state, which a run can bind anew.

use std::fmt;
use std::mem::offset_of;

use lensing_chip::abi::Command;
use lensing_chip::abi::kernels::{
    CircularBuffer, GemvArgs, MapArgs, Tensor, TileFormat, WeightStream,
};
use lensing_chip::niu::DRAM_ALIGNMENT;

use super::allocate::{Allocation, BufferId, Region};
use super::prefetch::Prefetch;
use super::schedule::{Schedule, Stream};
use crate::Target;
use crate::ir::{Launch, Program, TensorId, arguments_mut};
use crate::kernels::map;

/// A word of a command that is an offset in a DRAM buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation {
    pub command: usize,
    /// Where the word lies in the command's arguments.
    pub offset: usize,
    pub buffer: BufferId,
}

pub struct Encoded {
    pub commands: Vec<Command>,
    pub relocations: Vec<Relocation>,
}

pub fn encode(schedule: &Schedule, allocation: &Allocation) -> Encoded {
    let program = &schedule.program;
    let mut encoded = Encoded {
        commands: Vec::new(),
        relocations: Vec::new(),
    };
    for (launch, prefetch) in program.items.iter().zip(&allocation.prefetches) {
        let mut command = launch.command;
        command.kernel |= prefetch.map_or(0, Prefetch::flag);
        let mut descriptors: Vec<_> = launch
            .accesses
            .iter()
            .filter_map(|access| Some((access.offset?, access.value.id)))
            .collect();
        if launch.runs::<GemvArgs>() {
            let (stream, region) = schedule
                .stream
                .as_ref()
                .zip(allocation.stream.as_ref())
                .expect("a GEMV has a stream");
            arguments_mut::<GemvArgs>(&mut command, 0).stream =
                stream_arguments(stream, region, &program.target);
            descriptors.push((offset_of!(GemvArgs, stream.table), stream.directory.id));
        }
        for (offset, id) in descriptors {
            let region = allocation.region(id);
            *arguments_mut(&mut command, offset) = descriptor(program, id, region);
            if let Some(buffer) = region.buffer() {
                let offset = offset + offset_of!(Tensor, address);
                encoded.relocations.push(Relocation {
                    command: encoded.commands.len(),
                    offset,
                    buffer,
                });
            }
        }
        if launch.runs::<MapArgs>() {
            map::follow_placement(arguments_mut(&mut command, 0), program.target.grid);
        }
        encoded.commands.push(command);
    }
    encoded
}

fn descriptor(program: &Program<Launch>, id: TensorId, region: &Region) -> Tensor {
    let tensor = &program.tensors[id];
    let in_l1 = region.is_in_l1();
    let banks = if in_l1 {
        program.target.cores()
    } else {
        program.target.dram_banks
    };
    Tensor {
        address: region.bytes.start as u32,
        page_bytes: tensor.page_bytes as u32,
        format: TileFormat(tensor.format as u32),
        rows: tensor.pages.rows as u32,
        cols: tensor.pages.cols as u32,
        in_l1: in_l1.into(),
        team: tensor.team().filter(|_| in_l1).unwrap_or(0) as u32,
        banks_reciprocal: (1u64 << 32).div_ceil(banks as u64) as u32,
    }
}

/// All but the descriptor of the directory.
fn stream_arguments(stream: &Stream, region: &Region, target: &Target) -> WeightStream {
    let directory_copy = region.bytes.start.next_multiple_of(DRAM_ALIGNMENT as usize);
    let start = directory_copy + stream.directory_bytes();
    let slot_bytes = stream.slot_bytes();
    WeightStream {
        table: Tensor::default(),
        segments: stream.segments.len() as u32,
        banks_of_nc: crowded_banks(target),
        table_copy: directory_copy as u32,
        cb: CircularBuffer {
            address: start as u32,
            slot_bytes: slot_bytes as u32,
            slots: ((region.bytes.end - start) / slot_bytes) as u32,
        },
    }
}

/// A bit for each bank whose replies on NoC 0 share a row of links with another's. The row cannot
/// carry both at full rate.
fn crowded_banks(target: &Target) -> u32 {
    let banks = target.dram_banks as u32;
    let row = |bank| target.dram_ports.node(bank, 0).router_on(0).1;
    let is_crowded = |&bank: &u32| (0..banks).any(|other| other != bank && row(other) == row(bank));
    (0..banks).filter(is_crowded).map(|bank| 1 << bank).sum()
}

impl fmt::Display for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for index in 0..self.commands.len() {
            let own = self
                .relocations
                .iter()
                .filter(|relocation| relocation.command == index);
            let buffers: Vec<_> = own
                .map(|relocation| relocation.buffer.0.to_string())
                .collect();
            writeln!(
                f,
                "command {index} needs the addresses of buffers {}",
                buffers.join(" ")
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use lensing_chip::abi::kernels::{MapAccess, NormArgs};

    use super::*;
    use crate::passes::allocate::allocate;
    use crate::passes::testing::{graph, norm, scheduled};

    #[test]
    fn l1_addresses_are_final_and_dram_addresses_are_left_to_relocations() {
        let schedule = scheduled(&graph(64, 64, |g, x| {
            let first = norm(g, x);
            norm(g, first)
        }));
        let allocation = allocate(&schedule);
        let mut encoded = encode(&schedule, &allocation);
        let [first, second] =
            [0, 1].map(|at| *arguments_mut::<NormArgs>(&mut encoded.commands[at], 0));
        let between = allocation.region(schedule.program.items[0].first_result().id);
        assert_eq!(
            (first.out.in_l1, first.out.address),
            (1, between.bytes.start as u32)
        );
        assert_eq!(second.x, first.out);
        assert_eq!(
            (first.x.in_l1, first.x.address, first.x.rows, first.x.cols),
            (0, 0, 2, 2)
        );
        let relocated: Vec<_> = encoded
            .relocations
            .iter()
            .map(|it| (it.command, it.offset))
            .collect();
        assert_eq!(
            relocated,
            [(0, offset_of!(NormArgs, x)), (1, offset_of!(NormArgs, out))]
        );
    }

    #[test]
    fn a_map_takes_an_operand_in_l1_where_it_lies() {
        let schedule = scheduled(&graph(64, 64, |g, x| {
            let normed = norm(g, x);
            g.mul(normed, x).unwrap()
        }));
        let mut encoded = encode(&schedule, &allocate(&schedule));
        let args = arguments_mut::<MapArgs>(&mut encoded.commands[1], 0);
        assert_eq!(
            [0, 1].map(|place| args.operands[place].access),
            [MapAccess::Local, MapAccess::Streamed]
        );
    }
}
