// Layer norm and RMS norm, in fp32 throughout.
//
// Cores take bands of eight rows in turn, which spreads even a few rows over many. A band is read once and passes
// through Dst twice: for the sums of its values and their squares, and to be normalised. Its statistics stay in the
// vector unit's registers. norm_shards.c has a quicker form for the commonest case.
#include "norm.h"

#include "tile/macro.h"
#include "tile/math.h"
#include "tile/multicast.h"
#include "tile/rows.h"
#include "tile/unpack.h"

enum { INPUT_CB, PARAMETERS_CB, OUT_CB, CB_COUNT };
// Sync words. B and NC each move a part of a band, so the buffers have a second count for one of them.
enum { READ_BY_NC = 2 * CB_COUNT, WRITTEN_BY_B };
enum { BANDS_PER_TILE = TILE_SIDE / NORM_BAND_ROWS };

// The bands of one core.
typedef struct {
    uint32_t first, stride, end;
    uint32_t first_member;      // the index of its team's first core
    uint32_t first_row;         // of the team's shards
    uint32_t member;            // this core's place in the team
    const uint32_t *first_cols; // on B and NC: of each member's shards, and then their end
} bands_t;

// Where the input or the result is block-sharded, a team takes the bands of its own rows.
static bands_t own_bands(const norm_args_t *args) {
    const tensor_t *guide = args->x.team ? &args->x : &args->out;
    const uint32_t team = guide->team;
    if (!team) return (bands_t){self.index, self.tiles, args->bands, 0, 0, 0, NULL};
    const span_t rows = own_block(guide).rows;
    const uint32_t member = (self.index - self.cols) % team;
    return (bands_t){rows.first * BANDS_PER_TILE + member,
                     team,
                     min((rows.first + rows.count) * BANDS_PER_TILE, args->bands),
                     self.index - member,
                     rows.first,
                     member,
                     NULL};
}

#define EACH_BAND(band, bands) for (uint32_t band = (bands).first; band < (bands).end; band += (bands).stride)

INLINE bool lies_in_team(const tensor_t *tensor, const bands_t *bands) {
    return tensor->team && tensor->team == bands->stride;
}

// The members with which this RISC-V core exchanges a band. NoC 0 flows to the right and NoC 1 to the left, and the
// wrong one would go all round the grid. So B reads from those up to this core and writes to the later ones, and NC
// does the opposite.
INLINE span_t own_members(uint32_t initiator, const bands_t *bands) {
    const uint32_t next = bands->member + 1;
    return (initiator == READER ? IS_B : IS_NC) ? (span_t){0, next} : (span_t){next, bands->stride - next};
}

// Starts moving this RISC-V core's part of a band. Outside a team B reads all, and NC writes all. For writing, `made`
// has the band's chunks as they become ready, each of 2^chunk_shift columns.
INLINE void move_band(uint32_t initiator, const tensor_t *tensor, const bands_t *bands, uint32_t band, uint32_t local,
                      const ring_t *made, uint32_t chunk_shift) {
    const uint32_t row = band / BANDS_PER_TILE;
    const uint32_t strip_bytes = tensor->page_bytes / STRIPS;
    const uint32_t bytes = strip_bytes / BANDS_PER_TILE;
    const bool is_in_team = lies_in_team(tensor, bands);
    const span_t members = own_members(initiator, bands);
    uint32_t member = members.first;
    uint32_t col = is_in_team ? bands->first_cols[member] : 0;
    const uint32_t end = is_in_team                             ? bands->first_cols[member + members.count]
                         : (initiator == READER ? IS_B : IS_NC) ? tensor->cols
                                                                : 0;
    while (col < end) {
        location_t at;
        if (is_in_team) {
            const uint32_t held = bands->first_cols[member + 1] - col;
            at = (location_t){core_nodes[bands->first_member + member++],
                              tensor->address + (row - bands->first_row) * held * tensor->page_bytes, held};
        } else {
            at = locate(tensor, page_of(tensor, row, col));
        }
        if (initiator == WRITER) ring_wait_ahead(made, (col + at.run - 1) >> chunk_shift);
        move_pieces(initiator, (pieces_t){bytes, strip_bytes, bytes}, STRIPS * at.run, at.node,
                    at.address + band % BANDS_PER_TILE * bytes, local + STRIPS * col * bytes);
        col += at.run;
    }
}

// Zeroes the padding in the band's part of the row's last tile, which ends at `end`.
static void zero_ragged_cols(const norm_args_t *args, uint32_t end) {
    const uint32_t value_bytes = args->x.page_bytes / TILE_VALUES;
    const uint32_t row_bytes = STRIP_COLS * value_bytes;
    for (uint32_t line = 0; line < STRIPS * NORM_BAND_ROWS; line++) {
        const uint32_t first_col = line / NORM_BAND_ROWS * STRIP_COLS;
        const uint32_t start = end - (STRIPS * NORM_BAND_ROWS - line) * row_bytes;
        const uint32_t kept = args->ragged_cols - min(args->ragged_cols, first_col);
        for (uint32_t at = kept * value_bytes; at < row_bytes; at += sizeof(uint16_t)) {
            *(volatile uint16_t *)(start + at) = 0;
        }
    }
}

// Starts reading a band, and the zeros that fill its slot. Returns where those begin.
INLINE uint32_t start_reading(const tensor_t *x, const bands_t *bands, uint32_t band, const ring_t *input) {
    const uint32_t slot = ring_reserve(input);
    const uint32_t end = slot + x->cols * x->page_bytes / BANDS_PER_TILE;
    move_band(READER, x, bands, band, slot, NULL, 0);
    if (IS_B) noc_read(core_nodes[self.index], ZEROS, end, slot + input->layout.slot_bytes - end);
    return end;
}

INLINE void finish_reading(const norm_args_t *args, const bands_t *bands, uint32_t end, ring_t *input) {
    noc_wait_reads();
    const bool is_last_read_by_nc = lies_in_team(&args->x, bands) && bands->member + 1 < bands->stride;
    if (args->ragged_cols && is_last_read_by_nc == IS_NC) zero_ragged_cols(args, end);
    ring_publish(input);
}

// While one band is read an earlier one is written, so that each hides the other's latency.
static void move_bands(const norm_args_t *args, bands_t bands) {
    const tensor_t x = args->x, result = args->out;
    const uint32_t chunk_shift = __builtin_ctz(args->chunk * BANDS_PER_TILE);
    const uint32_t chunks = ((result.cols - 1) >> chunk_shift) + 1;
    uint32_t first_cols[MAX_GRID_COLS + 1];
    for (uint32_t member = 0; (x.team || result.team) && member <= bands.stride; member++) {
        first_cols[member] = x.cols * member / bands.stride;
    }
    bands.first_cols = first_cols;
    ring_t input = ring_open(&args->input_cb, INPUT_CB);
    ring_t out = ring_open(&args->out_cb, OUT_CB);
    if (IS_NC) input.published = sync_address(READ_BY_NC);
    if (IS_B) out.released = sync_address(WRITTEN_BY_B);
    const uint32_t lag = (input.layout.slots - 1) * bands.stride;
    for (uint32_t band = bands.first; band < bands.end + lag; band += bands.stride) {
        const bool reads = band < bands.end;
        const uint32_t end = reads ? start_reading(&x, &bands, band, &input) : 0;
        if (!lag) finish_reading(args, &bands, end, &input);
        if (band > bands.first + lag) {
            noc_wait_writes();
            ring_release_many(&out, chunks);
        }
        if (band >= bands.first + lag) {
            move_band(WRITER, &result, &bands, band - lag, ring_slot(&out, out.read_at), &out, chunk_shift);
        }
        if (lag && reads) finish_reading(args, &bands, end, &input);
    }
}

// The even and the odd vector of each strip's first group of rows in a slot. Only a loop of known length is unrolled
// early enough for its instructions to become constants.
#define EACH_VECTOR_OF_BAND(which)                                                                                     \
    _Pragma("GCC unroll 16") for (uint32_t which = 0; which < 2 * SLOT_ROWS / NORM_BAND_ROWS; which++)

INLINE uint32_t vector_offset(uint32_t which) { return which / 2 * NORM_BAND_ROWS + which % 2 * ODD; }

// On T2: adds the values of an fp32 slot, and their squares, to the sums.
static void add_to_sums(uint32_t slot) {
    v_seek(dst_half + slot * SLOT_ROWS);
    EACH_VECTOR_OF_BAND(which) {
        const uint32_t offset = vector_offset(which);
        BOTH(i) v_load(L4 + i, offset + i * GROUP_ROWS);
        BOTH(i) v_add(SUMS + i, SUMS + i, L4 + i);
        BOTH(i) v_mad(SQUARES + i, L4 + i, L4 + i, SQUARES + i);
    }
}

// At HiFi4 the matrix unit squares bf16 values exactly.
void norm_add_up_tiles(uint32_t address, uint32_t count) {
    enum { PHASES = 4 };
    if (IS_T0) {
        configure_srcb(TILE_FORMAT_BF16);
        configure_srca(TILE_FORMAT_BF16, false);
        aim(SRCB, address);
        for (; count; count--) {
            aim(SRCA, address);
            unpack_tile(SRCA, true);
            unpack_and_advance(SRCB);
            address += BF16_TILE_BYTES;
        }
    }
    if (!IS_T1) return;
    seek_dst(dst_half);
    for (; count; count--) {
        replay(SUM_REPLAY, SUM_STEPS - 1);
        add_step(SUM_STEPS - 1, FIRST_TILE, 0);
#pragma GCC unroll 32
        for (uint32_t step = 0; step < PHASES * SUM_STEPS; step++) {
            const bool is_last = step + 1 == PHASES * SUM_STEPS;
            const uint32_t then = is_last ? FIRST_TILE : (step + 1) % SUM_STEPS ? NEXT_ADDENDS : NEXT_PHASE;
            tensix(TT_ELWMUL(is_last ? RELEASE_SRCA | RELEASE_SRCB : 0, 0, 0, then,
                             SLOT_ROWS + step % SUM_STEPS * BLOCK_ROWS));
        }
    }
}

// On T2: takes the sums from the two slots that `norm_add_up_tiles` has filled.
static void take_sums(void) {
    v_seek(dst_half);
    EACH_VECTOR_OF_BAND(which) {
        const uint32_t offset = vector_offset(which);
        BOTH(i) v_load(L4 + i, offset + i * GROUP_ROWS);
        BOTH(i) v_load(L6 + i, SLOT_ROWS + offset + i * GROUP_ROWS);
        BOTH(i) v_add(SUMS + i, SUMS + i, L4 + i);
        BOTH(i) v_add(SQUARES + i, SQUARES + i, L6 + i);
    }
    v_set(L4, 0.5f);
    BOTH(i) v_mul(SUMS + i, SUMS + i, L4);
}

#define EACH_SUM(i) _Pragma("GCC unroll 4") for (uint32_t i = 0; i < 4; i++)

// On T2: adds up each row's lanes, and turns the sums into the scale and the shift that normalise the row.
static void sums_to_scales(void) {
#pragma GCC unroll 3
    for (uint32_t lanes = 1; lanes < ROW_LANES; lanes *= 2) {
        EACH_SUM(i) v_rotate(L4 + i, L0 + i);
        for (uint32_t moved = 1; moved < lanes; moved++) EACH_SUM(i) v_rotate(L4 + i, L4 + i);
        EACH_SUM(i) v_add(L0 + i, L0 + i, L4 + i);
    }
    find_scales();
    BOTH(i) v_negative_mad(SHIFTS + i, SUMS + i, SCALES + i, ZERO);
}

// The first pass leaves the sums of the band's values, and of their squares, in T2's registers.
static void find_sums(tiles_t band, uint32_t tiles) {
    const bool is_bf16 = band.format == TILE_FORMAT_BF16;
    if (IS_T2) {
        EACH_SUM(i) v_set(L0 + i, 0);
    }
    EACH_CHUNK(chunk, is_bf16 ? tiles : DST_SLOTS, tiles) {
        dst_begin(DST_SLOTS);
        if (is_bf16) {
            norm_add_up_tiles(band.address, tiles);
        } else {
            dst_load(0, tiles_at(band.address, band.format, chunk.first), chunk.count);
        }
        dst_end();
        if (!IS_T2) continue;
        if (is_bf16) {
            take_sums();
        } else {
            for (uint32_t slot = 0; slot < chunk.count; slot++) add_to_sums(slot);
        }
        dst_release();
    }
}

// The instructions that lie between a vector's load and its store.
enum { SCALING_LENGTH = 3, WEIGHTING_LENGTH = 6 };

// Macro `i` scales and shifts a vector of group `i`, and stores it. With parameters, `normalise` applies those between.
INLINE void set_macros(bool has_parameters) {
    macro_begin();
    BOTH(i) {
        set_template(TEMPLATE0 + i, TT_SFPMAD(SCALES + i, 0, SHIFTS + i, 0, 0));
        set_sequence(i,
                     schedule(MAD_PART, TEMPLATE0 + i, 1, LOADED_AS_B) |
                         schedule(STORE_PART, SCHEDULE_STORE, has_parameters ? WEIGHTING_LENGTH : SCALING_LENGTH, 0));
    }
}

INLINE void normalise(uint32_t slot, bool has_parameters, bool macros) {
    enum { WEIGHTS = NORM_CHUNK * SLOT_ROWS, BIASES = WEIGHTS + GROUP_ROWS };
    v_seek(dst_half + slot * SLOT_ROWS);
    EACH_VECTOR_OF_BAND(which) {
        const uint32_t offset = vector_offset(which);
        // Without parameters, a pair is loaded before the last one has been stored.
        const lreg_t pair = has_parameters || which % 2 ? L4 : L6;
        if (macros) {
            BOTH(i) v_load_macro(i, pair + i, offset + i * GROUP_ROWS, STAY);
        } else {
            BOTH(i) v_load(pair + i, offset + i * GROUP_ROWS);
            BOTH(i) v_mad(pair + i, SCALES + i, pair + i, SHIFTS + i);
        }
        if (has_parameters) {
            v_load(L6, WEIGHTS + offset);
            v_load(L7, BIASES + offset);
            BOTH(i) v_mad(pair + i, pair + i, L6, L7);
        }
        if (!macros) {
            BOTH(i) v_store(pair + i, offset + i * GROUP_ROWS, STAY);
        }
    }
    BOTH(idle) v_nop();
    if (!has_parameters) v_nop();
}

// On T2: sets the constants that `sums_to_scales` uses, and the macros of `normalise`.
INLINE void prepare_vector_unit(const norm_args_t *args, bool has_parameters, bool macros) {
    if (macros) set_macros(has_parameters);
    prepare_scales(args);
}

// Load: brings a chunk of the band into Dst, and its weights and biases after it.
INLINE void load_chunk(tiles_t band, bool has_parameters, tiles_t parameters, span_t chunk) {
    dst_begin(DST_SLOTS);
    dst_load(0, tiles_at(band.address, band.format, chunk.first), chunk.count);
    if (has_parameters) dst_load(NORM_CHUNK, tiles_at(parameters.address, parameters.format, chunk.first), chunk.count);
    dst_end();
}

// Compute, on T2. Each branch makes the flags constants, and so the instructions too.
INLINE void normalise_chunk(uint32_t slots, bool has_parameters, bool macros) {
    for (uint32_t slot = 0; slot < slots; slot++) {
        if (macros && has_parameters) {
            normalise(slot, true, true);
        } else if (macros) {
            normalise(slot, false, true);
        } else if (has_parameters) {
            normalise(slot, true, false);
        } else {
            normalise(slot, false, false);
        }
    }
}

// Finish, on T2: packs the chunk and hands it to B and NC.
INLINE void finish_chunk(ring_t *out, tile_format_t format, uint32_t slots) {
    wait_until(sync_address(WRITTEN_BY_B), out->written + 1 - out->layout.slots);
    dst_pack(slots, (tiles_t){ring_reserve(out), format}, OVERWRITE);
    dst_release();
    output_publish(out);
}

static void compute(const norm_args_t *args, bands_t bands) {
    ring_t input = ring_open(&args->input_cb, INPUT_CB);
    ring_t out = ring_open(&args->out_cb, OUT_CB);
    const ring_t parameters = ring_open(&args->parameters_cb, PARAMETERS_CB);
    const tile_format_t x_format = args->x.format;
    const tile_format_t parameters_format = args->parameters.format;
    const tile_format_t out_format = args->out.format;
    const uint32_t tiles = (args->x.cols + BANDS_PER_TILE - 1) / BANDS_PER_TILE;
    const uint32_t chunk_tiles = args->chunk;
    const bool has_parameters = present(&args->parameters);
    const bool macros = args->with_macros;
    if (IS_T2) prepare_vector_unit(args, has_parameters, macros);
    EACH_BAND(band, bands) {
        if (IS_T0) wait_until(sync_address(READ_BY_NC), input.read + 1);
        const tiles_t x = {input_wait(&input), x_format};
        find_sums(x, tiles);
        if (IS_T2) sums_to_scales();
        const tiles_t weights_and_biases = {has_parameters ? input_wait(&parameters) : 0, parameters_format};
        EACH_CHUNK(chunk, chunk_tiles, tiles) {
            load_chunk(x, has_parameters, weights_and_biases, chunk);
            if (IS_T2) {
                normalise_chunk(chunk.count, has_parameters, macros);
                finish_chunk(&out, out_format, chunk.count);
            }
        }
        input_release(&input);
    }
}

// Whether any core in this row of the grid may have a band.
INLINE bool row_has_work(const norm_args_t *args) {
    return args->x.team || args->out.team ? self.row > 0 : self.index - self.col < args->bands;
}

void norm_kernel(const norm_args_t *args) {
    if (args->shards.team) {
        norm_in_shards(args);
        return;
    }
    const bool gets_parameters = present(&args->parameters) && row_has_work(args);
    const ring_t parameters = ring_open(&args->parameters_cb, PARAMETERS_CB);
    if (IS_NC && self.col == 0 && gets_parameters) multicast_row_once(&args->parameters, parameters);
    const bands_t bands = own_bands(args);
    if (bands.first >= bands.end) {
        // Nothing may land in a core's scratch memory once it has finished.
        if (IS_B && gets_parameters) ring_wait(&parameters);
        return;
    }
    if (IS_B || IS_NC) {
        move_bands(args, bands);
    } else {
        compute(args, bands);
    }
}
