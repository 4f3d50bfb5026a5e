// Moving data between cores and DRAM. B has NoC 0 to itself, and NC has NoC 1.
//
// Transfers finish late and in any order. The two addresses of one must agree modulo NIU_L1_ALIGNMENT, or modulo
// NIU_DRAM_ALIGNMENT for a read from DRAM.
//
// Two multicasts that meet at a router can hang a card. So a RISC-V core multicasts only along its *line*, which is the
// column for B and the row for NC; no two senders' paths overlap; and each has one multicast under way at a time.
#pragma once

#include "firmware/risc.h"

#define NOC RISC_INDEX
#define NIU(offset) WORD(NIU_BASE + NOC * NIU_NOC_STRIDE + (offset))
#define INITIATOR(initiator, offset) NIU((initiator)*NIU_INITIATOR_STRIDE + (offset))

// Each kind of request has its own initiator, so that most registers are set only once.
enum { READER, WRITER, INCREMENTER, MULTICASTER };

// What the unit's counters will show when everything that was issued has finished.
typedef struct {
    uint32_t reads, writes, atomics;
} noc_counts_t;

extern noc_counts_t noc_issued;
// Nodes by core index and by DRAM bank.
extern uint16_t core_nodes[MAX_CORES];
extern uint32_t bank_nodes[MAX_BANKS];

static inline uint32_t core_node(uint32_t col, uint32_t row) { return core_nodes[row * self.cols + col]; }

// This core's position in the line, the line's length, and the node at a position.
static inline uint32_t line_position(void) { return NOC == 0 ? self.row : self.col; }
static inline uint32_t line_length(void) { return NOC == 0 ? self.rows : self.cols; }
static inline uint32_t line_node(uint32_t position) {
    return NOC == 0 ? core_node(self.col, position) : core_node(position, self.row);
}

static inline uint32_t packet_bytes(uint32_t left) { return left < NIU_MAX_BYTES ? left : NIU_MAX_BYTES; }

// An initiator's registers may not change until it has sent its last request off.
static inline void noc_claim(uint32_t initiator) {
    while (INITIATOR(initiator, NIU_GO)) {}
}

static inline void noc_go(uint32_t initiator) {
    compiler_barrier();
    INITIATOR(initiator, NIU_GO) = 1;
}

static inline void noc_send(uint32_t initiator, uint32_t from, uint32_t to, uint32_t bytes) {
    INITIATOR(initiator, NIU_TARGET_LOW) = from;
    INITIATOR(initiator, NIU_RETURN_LOW) = to;
    INITIATOR(initiator, NIU_LENGTH) = bytes;
    noc_go(initiator);
}

// Starts a read of 1 to NIU_MAX_BYTES bytes.
static inline void noc_read_packet(uint32_t node, uint32_t remote, uint32_t local, uint32_t bytes) {
    noc_claim(READER);
    INITIATOR(READER, NIU_TARGET_NODE) = node;
    noc_send(READER, remote, local, bytes);
    noc_issued.reads++;
}

// Starts a write of 1 to NIU_MAX_BYTES bytes. A caller that has just stored them must store the last with publish.
static inline void noc_write_packet(uint32_t node, uint32_t remote, uint32_t local, uint32_t bytes) {
    noc_claim(WRITER);
    INITIATOR(WRITER, NIU_RETURN_NODE) = node;
    noc_send(WRITER, local, remote, bytes);
    noc_issued.writes++;
}

// These start a read or a write of any length.
void noc_read(uint32_t node, uint32_t remote, uint32_t local, uint32_t bytes);
void noc_write(uint32_t node, uint32_t remote, uint32_t local, uint32_t bytes);

// Adds one to a word of a core's L1 that starts a 16-byte line.
static inline void noc_increment(uint32_t node, uint32_t address) {
    noc_claim(INCREMENTER);
    INITIATOR(INCREMENTER, NIU_TARGET_NODE) = node;
    INITIATOR(INCREMENTER, NIU_TARGET_LOW) = address;
    noc_go(INCREMENTER);
    noc_issued.atomics++;
}

typedef struct {
    uint32_t corners, count;
} receivers_t;

// The `count` cores of the line from position `first` on.
static inline receivers_t line_receivers(uint32_t first, uint32_t count) {
    // A rectangle starts at the corner that packets reach first, and NoC 1 flows towards lower coordinates.
    const uint32_t low = line_node(first), high = line_node(first + count - 1);
    return (receivers_t){(NOC == 0 ? low : high) << NIU_MULTICAST_START_SHIFT | (NOC == 0 ? high : low), count};
}

// Sends one part of a multicast. The parts arrive in order, and nothing else may be sent until the last has been.
void noc_multicast_part(receivers_t to, uint32_t remote, uint32_t local, uint32_t bytes, bool last);

// On the first core of a line: writes to the others among its first `cores`. It begins by waiting for the caller's
// earlier writes, so what one multicast carries lands before anything of the next.
void noc_multicast(uint32_t cores, uint32_t remote, uint32_t local, uint32_t bytes);

// Does the same for a word that starts a 16-byte line, such as the flag that announces a multicast's data.
void noc_multicast_word(uint32_t cores, uint32_t remote, uint32_t value);

static inline void noc_wait_counter(uint32_t counter, uint32_t issued) {
    while (NIU(counter) != issued) {}
    compiler_barrier();
}

static inline uint32_t noc_reads_under_way(void) { return noc_issued.reads - NIU(NIU_READ_REPLIES); }
static inline uint32_t noc_writes_under_way(void) { return noc_issued.writes - NIU(NIU_WRITE_ACKS); }

// These return once every read, or every write and multicast, of this RISC-V core has landed.
static inline void noc_wait_reads(void) { noc_wait_counter(NIU_READ_REPLIES, noc_issued.reads); }
static inline void noc_wait_writes(void) { noc_wait_counter(NIU_WRITE_ACKS, noc_issued.writes); }

// On B: if the range is exceeded, this command's result would be wrong, so the replay fails on the host once it has
// ended. The report takes the same time either way, so that no prediction depends on values.
void report_range(bool is_exceeded);

// Only the firmware calls these.
void noc_boot(const identity_t *identity);
void noc_wait_all(void);
