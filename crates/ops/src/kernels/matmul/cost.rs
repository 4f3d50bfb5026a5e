//! The estimated time of one split of a matmul.
//!
//! The estimate only ranks splits. Its rates are those that the kernel shows on the emulator's clock.

use lensing_chip::format::TILE_SIDE;
use lensing_chip::grid::MAX_DRAM_BANKS;
use lensing_graph::Conv;

use super::split::{ASource, Problem, Split};

const PHASE_CYCLES: usize = 16;
const UNPACK_BYTES_PER_CYCLE: usize = 100;
const REFILL_LATENCY: usize = 10;
/// To pack one tile from 32-bit Dst.
const PACK_CYCLES: usize = 35;
/// For the matrix unit to hand on a half of Dst, and to take the next.
const HANDOVER_CYCLES: usize = 60;
/// The least that the RISC-V cores spend on one row of a step.
const ROW_CYCLES: usize = 150;
const LINK_BYTES_PER_CYCLE: usize = 57;
/// What each core gets while all of them read from, or write to, all others.
const SHARED_BYTES_PER_CYCLE: usize = 6;
const DRAM_BYTES_PER_CYCLE: usize = 280;
/// The same over NC's NoC.
const SLOW_DRAM_BYTES_PER_CYCLE: usize = 160;
const REQUEST_CYCLES: usize = 32;
/// A gathered tile takes several small reads.
const GATHER_REQUESTS: usize = 5;
/// To find where a run of a halo block's pixels lies.
const SEARCH_CYCLES: usize = 220;
const READ_LATENCY: usize = 500;
const MULTICAST_LATENCY: usize = 300;
/// For the first row to work out and ask for a step's part of B.
const STEP_CYCLES: usize = 500;
/// For the replies to get past the traffic of a full grid.
const CROWDING_CYCLES: usize = 800;
/// The most that a team's one reader of A gets, since it also passes that on.
const READER_BYTES_PER_CYCLE: usize = 32;
/// How much of the weights' time on the NoC is lost to a team whose A crosses their path.
const CROSSING_PERCENT: usize = 25;

impl Problem {
    /// What each of `readers` gets while they read from, or write to, all cores.
    fn shared_rate(&self, readers: usize) -> usize {
        (SHARED_BYTES_PER_CYCLE * self.grid.cores() as usize / readers)
            .clamp(1, LINK_BYTES_PER_CYCLE)
    }

    /// The rate at which each core can move its own results and epilogue operand.
    fn own_rate(&self, split: Split) -> usize {
        if split.fills_grid {
            LINK_BYTES_PER_CYCLE
        } else {
            self.shared_rate(split.cores())
        }
    }

    /// For a core to read a K-block of `k` tiles of its halo block.
    fn halo_cycles(&self, split: Split, k: usize, conv: Conv) -> usize {
        let strips = 2 * k / conv.kernel.pow(2);
        let strip_bytes = self.strip_bytes(split, conv);
        let runs = 2 * strip_bytes / self.a_bytes;
        // Some of it comes against the flow of the NoC, over links that the whole row shares.
        let far_bytes = if split.a_is_near && split.team == 1 {
            (conv.grid.width * self.a_bytes / (2 * TILE_SIDE)).min(strip_bytes) / split.rows.parts
        } else {
            strip_bytes
        };
        let moving = strips * far_bytes / self.shared_rate(split.cores());
        let requesting = runs * (SEARCH_CYCLES + strips * REQUEST_CYCLES / 2);
        moving.max(requesting) + READ_LATENCY
    }

    /// For a sender to read one burst of A, and to pass it on.
    fn burst_cycles(&self, split: Split, k: usize) -> usize {
        let tiles = self.burst(split) * k;
        let bytes = tiles * self.a_bytes;
        let tile_requests = match self.a {
            ASource::Halo(conv) => return self.halo_cycles(split, k, conv),
            ASource::Gathered { .. } => GATHER_REQUESTS,
            // Up to half of a team pull over one link, and the weights cross it too.
            _ if split.a_is_near => {
                return bytes * (split.team / 2 + 1) / LINK_BYTES_PER_CYCLE + READ_LATENCY;
            }
            _ => 1,
        };
        let readers = split.cores() / split.team;
        let total_rate = if self.a_in_dram {
            // A few columns of tiles may all lie in as few banks.
            let all_banks = if self.pulls_a(split) {
                DRAM_BYTES_PER_CYCLE
            } else {
                SLOW_DRAM_BYTES_PER_CYCLE
            };
            all_banks * k.min(MAX_DRAM_BANKS as usize) / MAX_DRAM_BANKS as usize
        } else if split.a_is_near {
            LINK_BYTES_PER_CYCLE * readers
        } else {
            self.shared_rate(readers).min(READER_BYTES_PER_CYCLE) * readers
        };
        let moving = bytes * readers / total_rate.min(LINK_BYTES_PER_CYCLE * readers);
        let reading = (tiles * tile_requests * REQUEST_CYCLES).max(moving) + READ_LATENCY;
        let passing_on = if split.team > 1 {
            bytes / LINK_BYTES_PER_CYCLE + MULTICAST_LATENCY
        } else {
            0
        };
        reading + passing_on
    }

    /// To read one step's part of B, and to multicast it.
    fn b_cycles(&self, split: Split, k: usize) -> (usize, usize) {
        let bytes = k * split.subblock * self.b_bytes;
        let on_link = bytes / LINK_BYTES_PER_CYCLE;
        let in_dram = bytes * split.grid_cols / DRAM_BYTES_PER_CYCLE;
        (
            on_link.max(in_dram) + READ_LATENCY,
            on_link + MULTICAST_LATENCY,
        )
    }

    /// For the matrix unit, and for the vector unit and packer, to get through `width` tiles of one row.
    fn row_cycles(
        &self,
        split: Split,
        width: usize,
        k: usize,
        is_last: bool,
        has_epilogue: bool,
    ) -> (usize, usize) {
        let unpack = |bytes: usize| bytes / UNPACK_BYTES_PER_CYCLE;
        // A bank of Src is refilled while the other is multiplied, and a narrow subblock waits for A too.
        let refill = |bytes: usize| unpack(bytes) + REFILL_LATENCY;
        let product =
            (self.phases * PHASE_CYCLES).max((refill(self.b_bytes) + PHASE_CYCLES).div_ceil(2));
        let a = refill(self.a_bytes) + REFILL_LATENCY + PHASE_CYCLES;
        let addends = if is_last {
            unpack(self.partial_bytes(split) + self.bias_bytes)
        } else {
            0
        };
        let (operand, epilogue) = if is_last && has_epilogue {
            (unpack(self.operand_bytes), self.epilogue_cycles)
        } else {
            (0, 0)
        };
        let matrix = k * (width * product).max(a) + width * (addends + operand) + HANDOVER_CYCLES;
        (matrix, width * (PACK_CYCLES + epilogue) + ROW_CYCLES)
    }

    /// For a K-block of `k` tiles, while the operands of one of `next_k` arrive.
    fn k_block_cycles(&self, split: Split, k: usize, next_k: usize, is_last: bool) -> usize {
        let Split {
            rows,
            cols,
            subblock,
            ..
        } = split;
        let one_matmul = |index| {
            let row = |width| {
                let (matrix, vector) =
                    self.row_cycles(split, width, k, is_last, index < self.with_epilogue);
                if width > 0 { matrix.max(vector) } else { 0 }
            };
            rows.length * (cols.length / subblock * row(subblock) + row(cols.length % subblock))
        };
        let computing: usize = (0..self.matmuls).map(one_matmul).sum();

        let steps = self.matmuls * split.subblocks();
        let tile_traffic = self.with_epilogue * self.operand_bytes + self.matmuls * self.out_bytes;
        let moved = rows.length * cols.length * tile_traffic;
        let writing = if is_last {
            moved / self.own_rate(split) + steps * READ_LATENCY
        } else {
            0
        };

        // Reading B and multicasting it overlap, but share the column's links.
        let (read, multicast) = self.b_cycles(split, next_k.max(k));
        let crowding = if split.fills_grid { CROWDING_CYCLES } else { 0 };
        let feeding_b =
            steps * (read + STEP_CYCLES + crowding).max(2 * multicast - MULTICAST_LATENCY);
        let feeding_a =
            rows.length.div_ceil(self.burst(split)) * self.burst_cycles(split, next_k.max(k));
        computing.max(feeding_b).max(feeding_a).max(writing)
    }

    fn block_cycles(&self, split: Split) -> usize {
        let k = split.k.length;
        let last = self.k_block_cycles(split, k, k, true);
        let Some(middle) = split.k.parts.checked_sub(2) else {
            return last;
        };
        let first = self.k_block_cycles(split, self.first_k_block(split), k, false);
        first + middle * self.k_block_cycles(split, k, k, false) + last
    }

    /// The first step waits for its operands, and cannot outrun its rows.
    fn start_cycles(&self, split: Split) -> usize {
        let k = self.first_k_block(split);
        let (matrix, vector) = self.row_cycles(split, split.subblock, k, split.k.parts == 1, true);
        let burst = self.burst_cycles(split, k);
        let further_bursts = split.rows.length.div_ceil(self.burst(split)) - 1;
        let a =
            burst + further_bursts * burst.saturating_sub(self.burst(split) * matrix.max(vector));
        // The first weights are read during the launch before.
        let (_, b) = self.b_cycles(split, k);
        // What must be pulled from afar waits for the first weights, which it would starve.
        let pulls_far = split.a_is_near && split.team > 1 && k > self.k / split.team;
        if pulls_far { a + b } else { a.max(b) }
    }

    /// Nothing overlaps the last row's departure.
    fn end_cycles(&self, split: Split) -> usize {
        let has_epilogue = self.with_epilogue == self.matmuls;
        let (matrix, vector) =
            self.row_cycles(split, split.subblock, split.k.length, true, has_epilogue);
        matrix.min(vector) + split.subblock * self.out_bytes / self.own_rate(split)
    }

    /// Every column reads its own weights, and the replies cross the rows along which teams pass A.
    fn crossing_cycles(&self, split: Split) -> usize {
        if split.team == 1 {
            return 0;
        }
        let column_bytes =
            self.matmuls * split.blocks() * split.cols.length * self.k * self.b_bytes;
        column_bytes * split.grid_cols / DRAM_BYTES_PER_CYCLE * CROSSING_PERCENT / 100
    }

    pub fn cycles(&self, split: Split) -> usize {
        self.start_cycles(split)
            + self.crossing_cycles(split)
            + split.blocks() * self.block_cycles(split)
            + self.end_cycles(split)
    }
}
