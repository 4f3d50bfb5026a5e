"""The vendor's multicasting matmul."""

import argparse

import ttnn

from ttnn_bench import FIDELITIES, FORMATS, Bench, sizes

TILE = 32
# The vendor's benchmark takes the first of these that divides the block.
SUBBLOCKS = [(4, 2), (2, 4), (8, 1), (1, 8), (7, 1), (1, 7), (3, 2), (2, 3), (6, 1), (1, 6), (5, 1), (1, 5), (2, 2)]
SUBBLOCKS += [(4, 1), (1, 4), (3, 1), (1, 3), (2, 1), (1, 2), (1, 1)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shape", type=sizes, help="MxKxN")
    parser.add_argument("--grid", type=sizes, required=True, help="columns x rows")
    parser.add_argument("--format", choices=FORMATS, default="bfp8", help="of the left operand and the result")
    parser.add_argument("--weights", choices=FORMATS, help="of the right operand, if it differs")
    parser.add_argument("--fidelity", choices=FIDELITIES, default="LoFi")
    parser.add_argument("--fp32", action="store_true", help="accumulate in 32-bit Dst")
    parser.add_argument("--memory", choices=["sharded", "l1", "dram", "local"], default="sharded")
    parser.add_argument("--depth", type=int, required=True, help="tiles of K in a block")
    parser.add_argument("--shard", type=int, help="tiles of K that a core holds, unless the grid divides K evenly")
    parser.add_argument("--blocks", type=sizes, default=[1, 1], help="into which a core's part of the result is cut")
    parser.add_argument("--subblock", type=sizes, help="rows x columns of tiles, if not as the benchmark picks them")
    parser.add_argument("--transposed", action="store_true", help="M runs along the grid's rows")


def block_sharded(options: argparse.Namespace, rows: int, columns: int, tiles: tuple[int, int]) -> ttnn.MemoryConfig:
    """For a tensor of `rows` by `columns` tiles, in shards of `tiles`."""
    down, across = -(-rows // tiles[0]), -(-columns // tiles[1])
    corner = ttnn.CoreCoord(down - 1, across - 1) if options.transposed else ttnn.CoreCoord(across - 1, down - 1)
    order = ttnn.ShardOrientation.COL_MAJOR if options.transposed else ttnn.ShardOrientation.ROW_MAJOR
    cores = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), corner)})
    spec = ttnn.ShardSpec(cores, [TILE * tiles[0], TILE * tiles[1]], order)
    return ttnn.MemoryConfig(ttnn.TensorMemoryLayout.BLOCK_SHARDED, ttnn.BufferType.L1, spec)


def plan(options: argparse.Namespace) -> tuple[object, list[ttnn.MemoryConfig]]:
    """The blocking, and where the operands and the result live."""
    m, k, n = (size // TILE for size in options.shape)
    across, down = reversed(options.grid) if options.transposed else options.grid
    per_m, per_n = -(-m // down), -(-n // across)
    block_m, block_n = per_m // options.blocks[0], per_n // options.blocks[1]
    sharded = options.memory in ("sharded", "local")
    high, wide = options.subblock or next(
        (high, wide)
        for high, wide in SUBBLOCKS
        if block_m % high == block_n % wide == 0 and high * wide <= (4 if options.fp32 else 8)
        if high == 1 or not sharded
    )
    program = ttnn.MatmulMultiCoreReuseMultiCastProgramConfig(
        compute_with_storage_grid_size=tuple(options.grid),
        in0_block_w=options.depth,
        out_subblock_h=high,
        out_subblock_w=wide,
        out_block_h=block_m,
        out_block_w=block_n,
        per_core_M=per_m,
        per_core_N=per_n,
        transpose_mcast=options.transposed,
        fused_activation=None,
    )
    if not sharded:
        memory = ttnn.L1_MEMORY_CONFIG if options.memory == "l1" else ttnn.DRAM_MEMORY_CONFIG
        return program, [memory, ttnn.DRAM_MEMORY_CONFIG, memory]
    left = block_sharded(options, m, k, (per_m, options.shard or k // across))
    result = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.BLOCK_SHARDED, ttnn.BufferType.L1)
    if options.memory == "sharded":
        return program, [left, ttnn.DRAM_MEMORY_CONFIG, result]
    program = ttnn.MatmulMultiCoreReuseProgramConfig(
        compute_with_storage_grid_size=tuple(options.grid),
        in0_block_w=options.depth,
        out_subblock_h=high,
        out_subblock_w=wide,
        per_core_M=per_m,
        per_core_N=per_n,
    )
    return program, [left, block_sharded(options, k, n, (k, per_n)), result]


def run(options: argparse.Namespace, bench: Bench) -> dict[str, float]:
    m, k, n = options.shape
    program, memories = plan(options)
    left, right = bench.draw((1, 1, m, k), (1, 1, k, n))
    operands = [
        bench.place(left, options.format, memories[0]),
        bench.place(right, options.weights or options.format, memories[1]),
    ]
    arithmetic = ttnn.WormholeComputeKernelConfig(
        math_fidelity=getattr(ttnn.MathFidelity, options.fidelity),
        math_approx_mode=True,
        fp32_dest_acc_en=options.fp32,
        packer_l1_acc=True,
    )
    settings = {"program_config": program, "memory_config": memories[2], "compute_kernel_config": arithmetic}
    return bench.measure(lambda: ttnn.matmul(*operands, **settings), lambda: left @ right)
