//! The kernels and their arguments. Kernel `name` is the function `name_kernel` in `c/kernels/name.c`.

pub mod attention;
pub mod gather;
pub mod map;
pub mod matmul;
pub mod norm;
pub mod relay;
pub mod shuffle;
pub mod steps;
pub mod tiles;

kernels! {
    modules: [tiles, steps, gather, relay, matmul, attention, norm, map, shuffle];
    relay: RelayArgs,
    matmul: MatmulArgs,
    attention: AttentionArgs,
    norm: NormArgs,
    map: MapArgs,
    gather: GatherArgs,
    shuffle: ShuffleArgs,
}
