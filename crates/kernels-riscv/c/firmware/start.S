// Where a RISC-V core begins when it leaves reset.
    .section .text.start, "ax"
    .globl _start
_start:
    .option push
    .option norelax
#if RISC_B
    // B starts at address 0, and the management firmware owns the second line of L1, from THROTTLE to THROTTLE_END.
    j 1f
    .org 0x20
1:
#endif
    la gp, __global_pointer$
    .option pop
    la sp, __stack_top
    j firmware_main
