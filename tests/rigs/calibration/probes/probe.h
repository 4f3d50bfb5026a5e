// A probe runs alone on a bare Tensix core. It finds its settings in L1, and leaves its results there.
#pragma once

#include "generated/chip.h"

#define WORD(address) (*(volatile uint32_t *)(address))

// As in src/chip.rs. Each RISC-V core has its own settings and results. The shared words start as zeros.
enum { SETTINGS = 0x20000 + RISC_INDEX * 0x100, SHARED = 0x20800, RESULTS = 0x21000 + RISC_INDEX * 0x200 };
#define RESULT(index) WORD(RESULTS + 4 * (index))

static inline uint32_t now(void) { return WORD(WALL_CLOCK); }

static inline __attribute__((always_inline)) void sleep_until(uint32_t time) {
    while ((int32_t)(now() - time) < 0) {}
}

// The data cache is off, as it was for most of the measurements.
#define PROBE(name) \
    __attribute__((naked, section(".text.kernel"))) void kernel(void) { \
        __asm__("li sp, %0\n\tli t0, %1\n\tcsrrs zero, %2, t0\n\tcall " #name "\n1:\tj 1b" \
                : \
                : "i"(LOCAL_RAM + 4096), "i"(FEATURE_NO_DATA_CACHE), "i"(CSR_FEATURES)); \
    }
