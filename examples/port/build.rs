//! Compiles the port's own kernel.

fn main() {
    lensing_kernel_build::build("kernels/group_sort.c");
}
