//! The kernels and their arguments.
//!
//! Kernel `name` has its arguments in the module `name`, and is the function `name_kernel` in `c/kernels/name.c` of
//! `lensing-kernels-riscv`. A *core* here is a Tensix core; B, NC, T0, T1 and T2 are its five RISC-V cores.

pub mod attention;
pub mod custom;
pub mod delay;
pub mod elementwise;
pub mod gather;
pub mod gemv;
pub mod index;
pub mod map;
pub mod matmul;
pub mod norm;
pub mod relative;
pub mod relay;
pub mod select;
pub mod shuffle;
pub mod splice;
pub mod spread;
pub mod stencil;
pub mod tiles;
pub mod top_k;

kernels! {
    common: [tiles, elementwise];
    relay: RelayArgs,
    matmul: MatmulArgs,
    attention: AttentionArgs,
    norm: NormArgs,
    map: MapArgs,
    gather: GatherArgs,
    shuffle: ShuffleArgs,
    index: IndexArgs,
    top_k: TopKArgs,
    custom: CustomArgs,
    gemv: GemvArgs,
    splice: SpliceArgs,
    select: SelectArgs,
    spread: SpreadArgs,
    relative: RelativeArgs,
    stencil: StencilArgs,
    delay: DelayArgs,
}
