// A probe runs alone on a bare Tensix core. It finds its settings in L1, and leaves its results there.
#pragma once

#include "generated/chip.h"

#define WORD(address) (*(volatile uint32_t *)(address))

// As in src/setup.rs. Each RISC-V core has its own settings and results. The shared words start as zeros.
enum { SETTINGS = 0x20000 + RISC_INDEX * 0x100, SHARED = 0x20800, RESULTS = 0x21000 + RISC_INDEX * 0x200 };
// The host gives all probes one time at which to start, and each says when it has ended.
enum { START_TIME = SHARED + 32, ENDED = SHARED + 48 + 4 * RISC_INDEX };
#define RESULT(index) WORD(RESULTS + 4 * (index))

static inline uint32_t now(void) { return WORD(WALL_CLOCK); }

static inline __attribute__((always_inline)) void sleep_until(uint32_t time) {
    while ((int32_t)(now() - time) < 0) {}
}

__attribute__((used)) static void await_start(void) {
    while (!WORD(START_TIME)) {}
    sleep_until(WORD(START_TIME));
}

__attribute__((used)) static void report_end(void) { WORD(ENDED) = 1; }

// B starts at address 0, and the management firmware owns the second line of L1.
#if RISC_B
#define PROLOGUE ".option push\n\t.option norelax\n\tj 2f\n\t.org 0x20\n2:\t.option pop\n\t"
#else
#define PROLOGUE ""
#endif

// The data cache is off, as it was for most of the measurements.
#define PROBE(name)                                                                                                    \
    __attribute__((naked, section(".text.kernel"))) void kernel(void) {                                                \
        __asm__(PROLOGUE "li sp, %0\n\tli t0, %1\n\tcsrrs zero, %2, t0\n\t"                                            \
                         "call await_start\n\tcall " #name "\n\tcall report_end\n1:\tj 1b"                             \
                :                                                                                                      \
                : "i"(LOCAL_RAM + 4096), "i"(FEATURE_NO_DATA_CACHE), "i"(CSR_FEATURES));                               \
    }
