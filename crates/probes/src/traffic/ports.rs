//! blackhole-py's study of DRAM's ports (`dram_patterns/exp2_chip.py`), in which B and NC of every core each stream.

use anyhow::{Result, ensure};
use lensing_chip::grid::{CLOCK_HZ, CoreGrid, MAX_DRAM_BANKS, NocNode};
use lensing_chip::memory_map::Risc;
use lensing_chip::niu::{READ, WRITE};

use super::probe::{Experiment, IN_DRAM, ProbeSettings, TrafficShape};
use crate::conditions::Conditions;
use crate::setup::Bench;

const STREAM_BYTES: u32 = 2 << 20;
/// The pages that a stream issues before it waits for them all.
const BATCH: u32 = 32;
const PORTS: u32 = 3;

/// The GB/s of all streams together.
pub fn measure(conditions: &Conditions, bench: &mut Bench) -> Result<Option<f64>> {
    const GRID: CoreGrid = CoreGrid::P150;
    let (Some([cores]), Some(bytes)) = (conditions.whole("# tiles"), conditions.bytes("# B pages"))
    else {
        return Ok(None);
    };
    let kinds = [("reads on NoC #", READ), ("writes on NoC #", WRITE)];
    let directions: Vec<_> = kinds
        .into_iter()
        .filter_map(|(pattern, control)| Some((control, conditions.whole::<1>(pattern)?[0])))
        .collect();
    if directions.is_empty() {
        return Ok(None);
    }
    ensure!(
        directions.iter().all(|&(_, noc)| noc < 2),
        "the NoCs are 0 and 1"
    );
    ensure!(
        cores <= GRID.rows * GRID.cols,
        "a p150 has no {cores} Tensix cores"
    );
    let mut jobs = Vec::new();
    for stream in 0..2 * cores {
        let core = stream / 2;
        let (control, noc) = directions[stream as usize % directions.len()];
        let port = |turn: usize| {
            let bank = (stream + turn as u32) % MAX_DRAM_BANKS;
            if conditions.says("one port") {
                NocNode::dram(bank, 0)
            } else {
                NocNode::dram(bank, (stream + bank) % PORTS)
            }
        };
        let count = STREAM_BYTES / bytes.max(64);
        let settings = ProbeSettings {
            noc,
            group: BATCH,
            remote: IN_DRAM + stream * (STREAM_BYTES / MAX_DRAM_BANKS),
            nodes: std::array::from_fn(|turn| port(turn).bits()),
            ..ProbeSettings::new(
                TrafficShape::Pages,
                conditions,
                control,
                port(0),
                count,
                bytes,
            )
        };
        // The measured program's cores fill columns.
        let node = GRID.node(core % GRID.rows * GRID.cols + core / GRID.rows);
        jobs.push((node, [Risc::B, Risc::Nc][stream as usize % 2], settings));
    }
    Ok(Some(
        Experiment::on(bench, jobs)?.total_rate() * CLOCK_HZ as f64 / 1e9,
    ))
}
