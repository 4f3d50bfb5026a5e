// NoC traffic in the shapes that others have measured. Short transfers time the code that issues them as much as the
// NoC, so each shape writes the same registers in its timed part as the measured program did. The NoC's
// counters go on from one program to the next.
#include "probe.h"

// As in src/traffic/probe.rs.
typedef enum { BATCH, ANNOUNCE, LISTEN, ROUND_TRIP, GROUPS, STREAM, PAGES, FLOOD } shape_t;
typedef struct {
    uint32_t shape, noc, control;
    uint32_t count, bytes;
    uint32_t replies;  // to each request
    uint32_t group;    // requests that are linked, or waited for together
    uint32_t ahead;    // how many more may be in flight while a group is waited for
    uint32_t interval; // the least cycles from one request to the next
    uint32_t duration; // cycles after which a stream stops
    uint32_t remote;
    uint32_t nodes[8]; // a stream takes them in turn
} settings_t;
enum { START, END, REQUESTS, SAMPLES };

enum { LOCAL = 0x40000, LOG = 0x22000, SAMPLE_INTERVAL = 2003, TOGETHER = 1000 };

#define NIU(offset) WORD(niu + NIU_##offset)
#define INLINE static inline __attribute__((always_inline))
// The vendor's library counts what it issues, and looks DRAM banks up, in the RISC-V core's private memory.
#define ISSUED ((uint32_t *)LOCAL_RAM)
#define BANK_NODE WORD(LOCAL_RAM + 8)
#define BANK_OFFSET WORD(LOCAL_RAM + 12)

INLINE void claim(uint32_t niu) {
    while (NIU(GO)) {}
}

// Both profilers log the two halves of the clock in L1.
INLINE uint32_t stamp(void) {
    uint32_t low = now(), high = WORD(WALL_CLOCK + 4);
    WORD(LOG) = high & 0xFFF;
    WORD(LOG + 4) = low;
    return low;
}

INLINE void set_write(uint32_t niu, uint32_t control, uint32_t node, uint32_t remote, uint32_t bytes) {
    claim(niu);
    NIU(CONTROL) = control;
    NIU(TARGET_LOW) = LOCAL;
    NIU(RETURN_LOW) = remote;
    NIU(RETURN_HIGH) = 0;
    NIU(RETURN_NODE) = node;
    NIU(LENGTH) = bytes;
}

// The vendor's non-stateful calls, and one barrier. Its kernels know their NoC when they are compiled.
INLINE void stock_write(uint32_t niu, uint32_t control, const settings_t *s) {
    set_write(niu, control, s->nodes[0], s->remote, s->bytes);
    NIU(GO) = 1;
    ISSUED[0] += 1;
    ISSUED[1] += s->replies;
}

INLINE void stock_read(uint32_t niu, uint32_t node, uint32_t remote, uint32_t bytes) {
    claim(niu);
    NIU(RETURN_LOW) = LOCAL;
    NIU(TARGET_LOW) = remote;
    NIU(TARGET_HIGH) = 0;
    NIU(TARGET_NODE) = node;
    NIU(LENGTH) = bytes;
    NIU(GO) = 1;
    ISSUED[0] += 1;
}

INLINE void batch(const settings_t s, uint32_t niu) {
    const uint32_t but_last = s.control | (s.group ? NIU_CONTROL_LINKED : 0);
    ISSUED[0] = NIU(READ_REPLIES);
    ISSUED[1] = NIU(WRITE_ACKS);
    BANK_OFFSET = 0;
    BANK_NODE = s.nodes[0];
    RESULT(START) = stamp();
    if (s.control & NIU_CONTROL_WRITE) {
        for (uint32_t left = s.count; --left;) stock_write(niu, but_last, &s);
        stock_write(niu, s.control, &s);
        while (NIU(WRITE_ACKS) != ISSUED[1]) {}
    } else {
        if (s.remote < L1_BYTES)
            for (uint32_t left = s.count; left; left--) stock_read(niu, s.nodes[0], s.remote, s.bytes);
        else
            for (uint32_t left = s.count; left; left--) stock_read(niu, BANK_NODE, s.remote + BANK_OFFSET, s.bytes);
        while (NIU(READ_REPLIES) != ISSUED[0]) {}
    }
    __asm__ volatile("fence" ::: "memory");
    RESULT(END) = stamp();
}

// Sends numbered packets from a prepared initiator, and notes when each was issued.
static void announce(const settings_t s, uint32_t niu) {
    set_write(niu, s.control, s.nodes[0], s.remote, s.bytes);
    for (uint32_t sample = 0, acks = NIU(WRITE_ACKS); sample < s.count; sample++) {
        WORD(LOCAL + s.bytes - 4) = sample + 1;
        acks += s.replies;
        sleep_until(WORD(START_TIME) + (sample + 1) * SAMPLE_INTERVAL);
        uint32_t issued = now();
        NIU(GO) = 1;
        RESULT(SAMPLES + sample) = issued;
        while (NIU(WRITE_ACKS) != acks) {}
    }
}

static void listen(const settings_t s) {
    for (uint32_t sample = 0; sample < s.count; sample++) {
        while (WORD(s.remote + s.bytes - 4) != sample + 1) {}
        RESULT(SAMPLES + sample) = now();
    }
}

// From before the source is stored and the initiator set up, until the acknowledgement.
static void round_trip(const settings_t s, uint32_t niu) {
    for (uint32_t sample = 0, acks = NIU(WRITE_ACKS); sample < s.count; sample++) {
        acks += s.replies;
        uint32_t start = stamp();
        WORD(LOCAL + s.bytes - 4) = sample;
        __asm__ volatile("fence" ::: "memory");
        set_write(niu, s.control, s.nodes[0], s.remote, s.bytes);
        NIU(GO) = 1;
        while (NIU(WRITE_ACKS) != acks) {}
        RESULT(SAMPLES + sample) = stamp() - start;
    }
}

// Linked groups, each of which has left before the next is prepared.
static void groups(const settings_t s, uint32_t niu) {
    const uint32_t first = NIU(WRITES_SENT);
    RESULT(START) = now();
    for (uint32_t sent = first; sent != first + s.count;) {
        for (uint32_t slot = 0; slot < s.group; slot++) WORD(LOCAL + slot * s.bytes) = sent;
        __asm__ volatile("fence" ::: "memory");
        stamp();
        for (uint32_t left = s.group; left--; sent++) {
            set_write(niu, s.control | (left ? NIU_CONTROL_LINKED : 0), s.nodes[0], s.remote, s.bytes);
            NIU(GO) = 1;
        }
        while (NIU(WRITES_SENT) != sent) {}
        RESULT(END) = stamp();
    }
}

// Pages from or to consecutive addresses, starting at the same time as on every other Tensix core.
static void stream(const settings_t s, uint32_t niu) {
    const uint32_t writes = s.control & NIU_CONTROL_WRITE, far = niu + (writes ? NIU_RETURN_LOW : NIU_TARGET_LOW);
    const uint32_t replies = niu + (writes ? NIU_WRITE_ACKS : NIU_READ_REPLIES);
    // A Tensix core's L1 is too small to stream through.
    const uint32_t step = s.remote < L1_BYTES ? 0 : s.bytes, turn = s.nodes[0] == s.nodes[1] ? 1 : 8;
    WORD(niu + (writes ? NIU_TARGET_LOW : NIU_RETURN_LOW)) = LOCAL;
    NIU(LENGTH) = s.bytes;
    const uint32_t start = WORD(START_TIME) + TOGETHER, earlier = WORD(replies);
    sleep_until(start);
    uint32_t issued = 0, awaited = s.group, last = RESULT(START) = now();
    for (uint32_t remote = s.remote; issued < s.count && last - start < s.duration;) {
        claim(niu);
        WORD(far) = remote;
        WORD(far + NIU_TARGET_NODE) = s.nodes[issued % 8];
        uint32_t due = last + s.interval;
        while ((int32_t)((last = now()) - due) < 0) {}
        if (last - due < s.interval) last = due;
        NIU(GO) = 1;
        if ((++issued & (turn - 1)) == 0) remote += step;
        if (issued == awaited + s.ahead) {
            while (WORD(replies) - earlier < awaited) {}
            awaited += s.group;
        }
    }
    while (WORD(replies) != earlier + issued) {}
    RESULT(END) = now();
    RESULT(REQUESTS) = issued;
}

// Batches of pages over eight nodes. B and NC can both run this, since each has its own initiator and transaction.
static void pages(const settings_t s, uint32_t unit, uint32_t niu) {
    const uint32_t writes = s.control & NIU_CONTROL_WRITE, far = niu + (writes ? NIU_RETURN_LOW : NIU_TARGET_LOW);
    const uint32_t transaction = 1 + RISC_INDEX;
    WORD(niu + (writes ? NIU_TARGET_LOW : NIU_RETURN_LOW)) = LOCAL;
    NIU(LENGTH) = s.bytes;
    NIU(PACKET_TAG) = transaction << NIU_TAG_TRANSACTION_SHIFT;
    sleep_until(WORD(START_TIME) + TOGETHER);
    RESULT(START) = now();
    for (uint32_t page = 0; page < s.count;) {
        for (uint32_t left = s.group; left && page < s.count; left--, page++) {
            claim(niu);
            WORD(far) = s.remote + page / 8 * s.bytes;
            WORD(far + NIU_TARGET_NODE) = s.nodes[page % 8];
            NIU(GO) = 1;
        }
        claim(niu);
        while (WORD(unit + NIU_REQUESTS_UNANSWERED + 4 * transaction)) {}
    }
    RESULT(END) = now();
    RESULT(REQUESTS) = s.count;
}

// The same write again and again. The measured program looked at a word of L1 after each.
static void flood(const settings_t s, uint32_t niu) {
    set_write(niu, s.control, s.nodes[0], s.remote, s.bytes);
    for (uint32_t left = s.count; left; left--) {
        claim(niu);
        NIU(GO) = 1;
        __asm__ volatile("fence" ::: "memory");
        if (WORD(SHARED + 16)) break;
    }
}

static __attribute__((used)) void run(void) {
    const settings_t s = *(const volatile settings_t *)SETTINGS;
    const uint32_t unit = NIU_BASE + s.noc * NIU_NOC_STRIDE, niu = unit + RISC_INDEX * NIU_INITIATOR_STRIDE;
    NIU(TARGET_NODE) = NIU(RETURN_NODE) = WORD(unit + NIU_OWN_NODE);
    NIU(PACKET_TAG) = NIU(MULTICAST_EXCLUDE) = 0;
    NIU(CONTROL) = s.control;
    switch ((shape_t)s.shape) {
    case BATCH: return s.noc ? batch(s, NIU_BASE + NIU_NOC_STRIDE) : batch(s, NIU_BASE);
    case ANNOUNCE: return announce(s, niu);
    case LISTEN: return listen(s);
    case ROUND_TRIP: return round_trip(s, niu);
    case GROUPS: return groups(s, niu);
    case STREAM: return stream(s, niu);
    case PAGES: return pages(s, unit, niu);
    case FLOOD: return flood(s, niu);
    }
}

PROBE(run)
