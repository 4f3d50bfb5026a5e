//! The kernels and their arguments. Kernel `name` is the function `name_kernel` in `c/kernels/name.c`.

pub mod relay;

kernels! {
    modules: [relay];
    relay: RelayArgs,
}
