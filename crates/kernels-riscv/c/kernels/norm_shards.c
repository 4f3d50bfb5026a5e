// A norm without parameters, of a block-sharded tensor. Each core keeps its shard, and only the rows' sums travel.
//
// A row of tiles passes through Dst three times: for the shard's sums, to add up those of the team, and to be
// normalised. The matrix unit does most of the work, and it reads few bits. So each statistic goes to it as two bf16
// values: the leading bits in a tile's first strip, and the rest in the second.
#include "norm.h"
#include "tile/math.h"
#include "tile/tensor.h"
#include "tile/unpack.h"

// Sync words. All but the first count rows of tiles.
enum { HAS_SELECTOR, READ, SUMMED, SCALED, NORMALISED, SUMS_FROM_MEMBER };

typedef struct {
    block_t block;
    uint32_t team, member;
    bool copies_x, copies_out; // a tensor that is not sharded for this team passes through scratch memory
    uint32_t x, out, row_bytes;
    uint32_t sums, factors, selector;
} shard_t;

INLINE shard_t own_shard(const norm_args_t *args) {
    const norm_shards_t shards = args->shards;
    const uint32_t team = shards.team, index = self.index - self.cols;
    const block_t block = {share(args->x.rows, team_count(team), index / team),
                           share(args->x.cols, team, index % team)};
    const bool copies_x = args->x.team != team, copies_out = args->out.team != team;
    return (shard_t){
        .block = block,
        .team = team,
        .member = index % team,
        .copies_x = copies_x,
        .copies_out = copies_out,
        .x = copies_x ? shards.copy : args->x.address,
        .out = copies_out ? shards.copy : args->out.address,
        .row_bytes = block.cols.count * BF16_TILE_BYTES,
        .sums = shards.sums,
        .factors = shards.factors,
        .selector = shards.selector,
    };
}

#define EACH_ROW(row, shard) for (uint32_t row = 0; row < (shard)->block.rows.count; row++)

INLINE uint32_t sums_of(const shard_t *shard, uint32_t row, uint32_t member) {
    return shard->sums + (row * shard->team + member) * BF16_TILE_BYTES;
}

// A tile of scales, and then one of shifts.
INLINE uint32_t factors_of(const shard_t *shard, uint32_t row) { return shard->factors + 2 * row * BF16_TILE_BYTES; }

INLINE void await_row(uint32_t word, uint32_t row) { wait_until(sync_address(word), row + 1); }

INLINE void announce_row(uint32_t word, uint32_t row) { publish(sync_address(word), row + 1); }

#if RISC_MOVES_DATA

// The selector has a one wherever the row and the column are both even or both odd.
static void make_selector(uint32_t address) {
    enum { BF16_ONE = 0x3F80, ROW_BYTES = BF16_TILE_BYTES / SLOT_ROWS, STORED_BYTES = 8 * ROW_BYTES };
    for (uint32_t pair = address; pair < address + STORED_BYTES; pair += 2 * ROW_BYTES) {
#pragma GCC unroll 16
        for (uint32_t at = 0; at < 2 * ROW_BYTES; at += 4) WORD(pair + at) = at < ROW_BYTES ? BF16_ONE : BF16_ONE << 16;
    }
    await_load(address + STORED_BYTES - 4);
    for (uint32_t at = STORED_BYTES; at < BF16_TILE_BYTES; at += STORED_BYTES) {
        noc_read_packet(core_nodes[self.index], address, address + at, STORED_BYTES);
    }
    noc_wait_reads();
    publish(sync_address(HAS_SELECTOR), 1);
}

// NoC 0 flows to the right and NoC 1 to the left, so B sends to the later members and NC to the earlier ones.
static void send_sums(const shard_t *shard) {
    const uint16_t *nodes = &core_nodes[self.index - shard->member];
    const uint32_t first = IS_B ? shard->member + 1 : 0, end = IS_B ? shard->team : shard->member;
    EACH_ROW(row, shard) {
        const uint32_t sums = sums_of(shard, row, shard->member);
        await_row(SUMMED, row);
        for (uint32_t to = first; to < end; to++) noc_write_packet(nodes[to], sums, sums, BF16_TILE_BYTES);
        noc_wait_writes();
        for (uint32_t to = first; to < end; to++)
            noc_increment(nodes[to], sync_address(SUMS_FROM_MEMBER + shard->member));
    }
}

static void move(const norm_args_t *args, const shard_t *shard) {
    const span_t rows = shard->block.rows, cols = shard->block.cols;
    if (IS_NC) make_selector(shard->selector);
    for (uint32_t row = 0; IS_B && shard->copies_x && row < rows.count; row++) {
        const uint32_t page = page_of(&args->x, rows.first + row, cols.first);
        read_pages(&args->x, page, 1, cols.count, shard->x + row * shard->row_bytes);
        noc_wait_reads();
        announce_row(READ, row);
    }
    send_sums(shard);
    for (uint32_t row = 0; IS_NC && shard->copies_out && row < rows.count; row++) {
        await_row(NORMALISED, row);
        const uint32_t page = page_of(&args->out, rows.first + row, cols.first);
        write_pages(&args->out, page, 1, cols.count, shard->out + row * shard->row_bytes);
    }
}

void norm_in_shards(const norm_args_t *args) {
    if (self.row == 0) return;
    const shard_t shard = own_shard(args);
    move(args, &shard);
}

#else

// The bits of a float that bf16 holds, and those that a phase reads from SrcB.
enum { BF16_BITS = 0xFFFF0000, SRCB_BITS = 0xFFFE0000 };

// For two values: `leading` gets the bits in `mask`, and `value` keeps the rest.
INLINE void split_pair(lreg_t leading, lreg_t value, lreg_t mask) {
    BOTH(i) v_copy(leading + i, value + i);
    BOTH(i) v_and(leading + i, mask);
    BOTH(i) v_sub(value + i, value + i, leading + i);
}

// On T2: leaves the sums in the first slot's even columns, and those of the squares in its odd ones.
static void fold_sums(void) {
    v_seek(dst_half);
    for (uint32_t group = 0; group < ROW_GROUPS; group++) {
        BOTH(i) v_load(L0 + i, i * SLOT_ROWS + EVEN);
        BOTH(i) v_load(L2 + i, i * SLOT_ROWS + ODD);
        BOTH(i) v_load(L4 + i, i * SLOT_ROWS + STRIP_ROWS + EVEN);
        BOTH(i) v_load(L6 + i, i * SLOT_ROWS + STRIP_ROWS + ODD);
        BOTH(i) v_add(L0 + i, L0 + i, L2 + i);
        BOTH(i) v_add(L4 + i, L4 + i, L6 + i);
        BOTH(i) v_add(L0 + i, L0 + i, L4 + i);
        split_pair(L2, L0, C3);
        BOTH(i) v_store(L0 + i, STRIP_ROWS + i * ODD, STAY);
        store_pair(L2);
    }
}

#define EACH_PAIR_OF_GROUPS(row) _Pragma("GCC unroll 4") for (uint32_t row = 0; row < STRIP_ROWS; row += 2 * GROUP_ROWS)

// On T2: a row's sum fills all eight of its lanes, and one would do. So two vectors take those of a whole tile. The nth
// pair of groups keeps the lane that n rotations bring to the front.
INLINE void load_all_sums(void) {
    enum { LAST_LANE = 2 * (ROW_LANES - 1) };
    v_copy(L7, TWICE_THE_LANE);
    v_bits(L6, LAST_LANE);
    v_and(L7, L6);
    v_rotate(L7, L7);
    v_add_integer(L7, -LAST_LANE - 2);
    EACH_PAIR_OF_GROUPS(row) {
        if (row) {
            v_add_integer(L7, 2);
            v_if_negative(L7);
        }
        BOTH(i) v_load(SUMS + i, row + i * GROUP_ROWS + EVEN);
        BOTH(i) v_load(SQUARES + i, row + i * GROUP_ROWS + ODD);
    }
    v_end_if();
}

// On T2: from the team's sums, puts each row's scale in column 0 of the first slot, and its shift in that of the
// second.
static void find_factors(void) {
    v_seek(dst_half);
    load_all_sums();
    find_scales();
    v_bits(L6, SRCB_BITS);
    split_pair(L4, SCALES, L6);
    BOTH(i) v_and(SCALES + i, L6);
    // The shift must cancel the very scale that the matrix unit sees.
    BOTH(i) v_add(L6 + i, SCALES + i, L4 + i);
    BOTH(i) v_negative_mad(SHIFTS + i, SUMS + i, L6 + i, ZERO);
    split_pair(L6, SHIFTS, C3);
    EACH_PAIR_OF_GROUPS(row) {
        if (row) {
#pragma GCC unroll 8
            for (lreg_t vector = L0; vector <= L7; vector++) v_rotate(vector, vector);
        }
        BOTH(i) v_store(L4 + i, row + i * GROUP_ROWS, STAY);
        BOTH(i) v_store(SCALES + i, STRIP_ROWS + row + i * GROUP_ROWS, STAY);
        BOTH(i) v_store(L6 + i, SLOT_ROWS + row + i * GROUP_ROWS, STAY);
        BOTH(i) v_store(SHIFTS + i, SLOT_ROWS + STRIP_ROWS + row + i * GROUP_ROWS, STAY);
    }
}

// On T1: column 0 of each of SrcB's strips in turn meets both strips of SrcA, as a factor or as an addend.
INLINE void meet_column(bool multiplies, uint32_t then, uint32_t release) {
    enum { FROM_COLUMN_0 = 1, STRIP_STEPS = STRIP_ROWS / BLOCK_ROWS };
#pragma GCC unroll 16
    for (uint32_t step = 0; step < 2 * SUM_STEPS; step++) {
        const bool is_last = step + 1 == 2 * SUM_STEPS;
        const uint32_t next = is_last ? then : step % SUM_STEPS + 1 == STRIP_STEPS ? OTHER_STRIP : NEXT_ADDENDS;
        const uint32_t row = step % SUM_STEPS * BLOCK_ROWS;
        tensix(multiplies ? TT_ELWMUL(is_last ? release : 0, 0, FROM_COLUMN_0, next, row)
                          : TT_ELWADD(is_last ? release : 0, 1, FROM_COLUMN_0, next, row));
    }
}

// Puts `count` tiles times their rows' scales, plus the shifts, in Dst. Two phases read all bits of a tile in SrcA.
static void scale_and_shift(uint32_t tiles, uint32_t count, uint32_t factors) {
    if (IS_T0) {
        aim(SRCB, factors);
        unpack_tile(SRCB, true);
        for (uint32_t tile = 0; tile < count; tile++) {
            aim(SRCA, tiles + tile * BF16_TILE_BYTES);
            unpack_tile(SRCA, true);
        }
        unpack_add((tiles_t){factors + BF16_TILE_BYTES, TILE_FORMAT_BF16}, 1);
    }
    if (!IS_T1) return;
    set_address_modifier(OTHER_STRIP, source_steps(BLOCK_ROWS, BLOCK_ROWS - STRIP_ROWS), 0);
    seek_dst(dst_half);
    for (uint32_t left = count; left; left--) {
        meet_column(true, NEXT_PHASE, 0);
        if (left > 1) {
            meet_column(true, NEXT_TILE, RELEASE_SRCA);
        } else {
            meet_column(true, FIRST_TILE, RELEASE_SRCA | RELEASE_SRCB);
        }
    }
    for (; count > 1; count--) meet_column(false, NEXT_TILE, 0);
    meet_column(false, FIRST_TILE, RELEASE_SRCA | RELEASE_SRCB);
    set_walk(false);
}

// On T2.
INLINE void pack_to(uint32_t count, uint32_t address) {
    dst_pack(count, (tiles_t){address, TILE_FORMAT_BF16}, OVERWRITE);
    dst_release();
}

static void sum_row(const shard_t *shard, uint32_t row) {
    if (IS_T0 && shard->copies_x) await_row(READ, row);
    dst_begin(DST_SLOTS);
    norm_add_up_tiles(shard->x + row * shard->row_bytes, shard->block.cols.count);
    dst_end();
    if (!IS_T2) return;
    fold_sums();
    pack_to(1, sums_of(shard, row, shard->member));
    tensix_finish();
    announce_row(SUMMED, row);
}

// The selector adds up the even and the odd columns of every member's sums.
static void scale_row(const shard_t *shard, uint32_t row) {
    enum { ALL_OF_SRCB = 3 }; // phases
    const product_t product = {.depth = shard->team, .count = 1, .phases = ALL_OF_SRCB, .col_step = 1};
    for (uint32_t member = 0; IS_T0 && member < shard->team; member++) {
        await_row(member == shard->member ? SUMMED : SUMS_FROM_MEMBER + member, row);
    }
    dst_begin(DST_SLOTS);
    dst_multiply((tiles_t){sums_of(shard, row, 0), TILE_FORMAT_BF16}, (tiles_t){shard->selector, TILE_FORMAT_BF16},
                 &product);
    // The vector unit may write only rows that the matrix unit has written since it cleared them.
    dst_add(1, (tiles_t){ZEROS, TILE_FORMAT_BF16}, 1);
    dst_end();
    if (!IS_T2) return;
    find_factors();
    pack_to(2, factors_of(shard, row));
    tensix_finish();
    announce_row(SCALED, row);
}

static void normalise_row(const shard_t *shard, uint32_t row) {
    if (IS_T0) await_row(SCALED, row);
    EACH_CHUNK(chunk, DST_SLOTS, shard->block.cols.count) {
        const uint32_t offset = row * shard->row_bytes + chunk.first * BF16_TILE_BYTES;
        dst_begin(DST_SLOTS);
        scale_and_shift(shard->x + offset, chunk.count, factors_of(shard, row));
        dst_end();
        if (IS_T2) pack_to(chunk.count, shard->out + offset);
    }
    if (IS_T2 && shard->copies_out) {
        tensix_finish();
        announce_row(NORMALISED, row);
    }
}

// A row's factors are found one row ahead of their use, so that nothing waits for their way through L1.
void norm_in_shards(const norm_args_t *args) {
    if (self.row == 0) return;
    const shard_t shard = own_shard(args);
    if (IS_T2) {
        prepare_scales(args);
        v_program(C3, BF16_BITS);
    }
    EACH_ROW(row, &shard) sum_row(&shard, row);
    if (IS_T0) wait_until(sync_address(HAS_SELECTOR), 1);
    scale_row(&shard, 0);
    EACH_ROW(row, &shard) {
        if (row + 1 < shard.block.rows.count) scale_row(&shard, row + 1);
        normalise_row(&shard, row);
    }
    if (IS_T2) tensix_finish();
}

#endif
