// From the six types that files use into the layouts of layouts.h. d is an F16 scale; docs/formats.md has the rest.
//
//   Q2_0    | d | 16 bytes |  twice a group      TQ2_0   | 64 bytes | d |            two groups
//   PQ2_0   | d | 32 bytes |                     PTQ1_0  | 16 | 8 | 2 bytes | d |
//   Q1_0    | d | 16 bytes |                     TQ1_0   | 32 | 16 | 4 bytes | d |   two groups
//
// Each ternary type has a layout of its own, of about its size, and can also be packed into the other ternary one.

#include "../packing.h"

// Packs one group of a panel or, where the file's block has two, both of them.
typedef void pack_blocks(panel rows, uint8_t * block);

static inline int is_zero(const uint8_t * scale) { return !scale[0] && !(scale[1] & 0x7F); }

static inline void copy_scales(panel rows, int at, uint8_t * block) {
    for (int row = 0; row < PANEL_ROWS; row++) memcpy(block + 2 * row, rows[row] + at, 2);
}

static inline void two_bit_block(panel rows, int scale, int first_half, int second_half, uint8_t * block) {
    copy_scales(rows, scale, block);
    copy_quads(rows, first_half, block + SCALES_SIZE);
    copy_quads(rows, second_half, block + SCALES_SIZE + 4 * QUAD_BYTES);
}

static void from_pq2_0(panel rows, uint8_t * block) { two_bit_block(rows, 0, 2, 18, block); }
static void first_of_tq2_0(panel rows, uint8_t * block) { two_bit_block(rows, 64, 0, 16, block); }
static void second_of_tq2_0(panel rows, uint8_t * block) { two_bit_block(rows, 64, 32, 48, block); }

static void from_tq2_0(panel rows, uint8_t * block) {
    first_of_tq2_0(rows, block);
    second_of_tq2_0(rows, block + BAND_PANELS * tf_q2_0_layout.block_size);
}

static void from_q2_0(panel rows, uint8_t * block) {
    two_bit_block(rows, 0, 2, 20, block);
    for (int row = 0; row < PANEL_ROWS; row++) {
        if (memcmp(rows[row], rows[row] + 18, 2) == 0) continue;
        // A half whose scale is zero becomes zeros under the other's scale.
        const int empty = is_zero(rows[row]) ? 0 : 1;
        memcpy(block + 2 * row, rows[row] + 18 * !empty, 2);
        for (int quad = 4 * empty; quad < 4 * empty + 4; quad++) {
            memset(block + SCALES_SIZE + quad * QUAD_BYTES + 4 * row, FOUR_ZEROS, 4);
        }
    }
}

// Writes a block of tq1_0, where `from` would write one of q2_0.
static void through_quads(pack_blocks * from, panel rows, uint8_t * block) {
    uint8_t      wide[SCALES_SIZE + QUADS_SIZE];
    signed_strip weights[BLOCK];
    from(rows, wide);
    for (int quad = 0; quad < 8; quad++) {
        strip four[4];
        memcpy(four, wide + SCALES_SIZE + quad * QUAD_BYTES, QUAD_BYTES);
        transpose_bytes(4, four);  // twice undoes once
        transpose_bytes(4, four);
        _Pragma("GCC unroll 16")
        for (int i = 0; i < 16; i++) weights[16 * quad + i] = (signed_strip) (four[i / 4] >> i % 4 * 2 & 3) - 1;
    }
    memcpy(block, wide, SCALES_SIZE);
    write_triples(weights, block + SCALES_SIZE);
}

static void from_q2_0_in_tq1_0(panel rows, uint8_t * block) { through_quads(from_q2_0, rows, block); }
static void from_pq2_0_in_tq1_0(panel rows, uint8_t * block) { through_quads(from_pq2_0, rows, block); }

static void from_tq2_0_in_tq1_0(panel rows, uint8_t * block) {
    through_quads(first_of_tq2_0, rows, block);
    through_quads(second_of_tq2_0, rows, block + BAND_PANELS * tf_tq1_0_layout.block_size);
}

static void from_q1_0(panel rows, uint8_t * block) {
    copy_scales(rows, 0, block);
    copy_strips(rows, 2, (strip *) (block + SCALES_SIZE));
}

// A byte is a fraction of 256, whose base-3 digits belong to columns `count` apart.
static inline void read_digits(const strip * bytes, int count, int digits, signed_strip * weights) {
    for (int i = 0; i < count; i++) {
        strip fraction = bytes[i];
        for (int digit = 0; digit < digits; digit++, fraction += fraction + fraction) {
            weights[i + digit * count] = (signed_strip) (fraction < 86) - (signed_strip) (fraction > 170);
        }
    }
}

// Takes a strip of -1, 0 and 1 for each column.
static inline void write_quads(const signed_strip * weights, uint8_t * codes) {
    for (int quad = 0; quad < 8; quad++) {
        strip four[4];
        for (int j = 0; j < 4; j++) {
            const signed_strip * w = weights + 16 * quad + 4 * j;
            four[j] = (strip) (w[0] + 1) | (strip) (w[1] + 1) << 2 | (strip) (w[2] + 1) << 4 | (strip) (w[3] + 1) << 6;
        }
        transpose_bytes(4, four);
        memcpy(codes + quad * QUAD_BYTES, four, QUAD_BYTES);
    }
}

static EXPANDED void base_3_blocks(panel rows, int groups, const block_layout * layout, uint8_t * block) {
    const int    size = 26 * groups;
    strip        bytes[52];
    signed_strip weights[2 * BLOCK];
    for (int at = 0; at < size; at += 16) copy_strips(rows, smaller(at, size - 16), bytes + smaller(at, size - 16));
    read_digits(bytes, 16 * groups, 5, weights);
    read_digits(bytes + 16 * groups, 8 * groups, 5, weights + 80 * groups);
    read_digits(bytes + 24 * groups, 2 * groups, 4, weights + 120 * groups);
    for (int group = 0; group < groups; group++, block += BAND_PANELS * layout->block_size) {
        copy_scales(rows, size, block);
        if (layout == &tf_q2_0_layout) {
            write_quads(weights + group * BLOCK, block + SCALES_SIZE);
        } else {
            write_triples(weights + group * BLOCK, block + SCALES_SIZE);
        }
    }
}

static void from_ptq1_0(panel rows, uint8_t * block) { base_3_blocks(rows, 1, &tf_tq1_0_layout, block); }
static void from_tq1_0(panel rows, uint8_t * block) { base_3_blocks(rows, 2, &tf_tq1_0_layout, block); }
static void from_ptq1_0_in_q2_0(panel rows, uint8_t * block) { base_3_blocks(rows, 1, &tf_q2_0_layout, block); }
static void from_tq1_0_in_q2_0(panel rows, uint8_t * block) { base_3_blocks(rows, 2, &tf_q2_0_layout, block); }

static void pack(const group_encoding * encoding, pack_blocks * from, int m, int k, const uint8_t * file,
                 int first_row, int count, uint8_t * packed) {
    static const uint8_t zeros[66];
    const size_t block_size = ((const block_layout *) encoding->public.layout)->block_size;
    const int    groups = encoding->block_weights / BLOCK;
    const size_t stride = file_row_size(encoding, k);
    for (int first = 0; first < count; first += PANEL_ROWS) {
        const uint8_t * rows[PANEL_ROWS];
        int advance[PANEL_ROWS];
        for (int row = 0; row < PANEL_ROWS; row++) {
            const int real = first_row + first + row < m;
            rows[row]    = real ? file + (first_row + first + row) * stride : zeros;
            advance[row] = real ? encoding->block_bytes : 0;
        }
        // Sixteen short streams are more than a core follows by itself, so the next panel is fetched in order.
        size_t ahead = (first_row + first + PANEL_ROWS) * stride;
        for (int group = 0; group < k / BLOCK; group += groups) {
            for (int line = 0; line < PANEL_ROWS * encoding->block_bytes; line += 64) prefetch(file, ahead + line);
            ahead += PANEL_ROWS * encoding->block_bytes;
            from(rows, packed + block_at(block_size, k / BLOCK, first, group));
            for (int row = 0; row < PANEL_ROWS; row++) rows[row] += advance[row];
        }
    }
}

static void read_row(const group_encoding * encoding, int k, const uint8_t * packed, int row, float * weights) {
    const block_layout * layout = (const block_layout *) encoding->public.layout;
    for (int group = 0; group < k / BLOCK; group++, weights += BLOCK) {
        uint8_t buffer[8 * QUAD_BYTES];
        const uint8_t * block = packed + block_at(layout->block_size, k / BLOCK, row, group);
        const uint8_t * bytes = layout->quads(block, buffer) + 4 * (row % PANEL_ROWS);
        const float     scale = one_f16(block + 2 * (row % PANEL_ROWS));
        for (int j = 0; j < 32; j++) {
            for (int field = 0; field < 4; field++) {
                const int code = bytes[j / 4 * QUAD_BYTES + j % 4] >> 2 * field & 3;
                weights[encoding->order == PLANES_UP ? 32 * field + j : 4 * j + field] = (float) (code - 1) * scale;
            }
        }
    }
}

// Of `count` blocks, each with `size` bytes of codes.
static inline int has_code_3(size_t count, int stride, const uint8_t * codes, int size) {
    four_words both_bits = { 0 };
    for (size_t block = 0; block < count; block++) {
        for (int at = 0; at < size; at += 16) {
            const four_words four = *(const four_words *) (codes + block * stride + at);
            both_bits |= four & four >> 1;
        }
    }
    return ((both_bits[0] | both_bits[1] | both_bits[2] | both_bits[3]) & 0x55555555) != 0;
}

static int q2_0_is_regular(size_t weights, const uint8_t * file) {
    int regular = 1;
    for (const uint8_t * end = file + weights / BLOCK * 36; file != end; file += 36) {
        regular &= !memcmp(file, file + 18, 2) || is_zero(file) || is_zero(file + 18);
    }
    return regular;
}

static int always(size_t weights, const uint8_t * file) {
    (void) weights, (void) file;
    return 1;
}

static int q2_0_has_twos(size_t weights, const uint8_t * file) { return has_code_3(weights / 64, 18, file + 2, 16); }
static int pq2_0_has_twos(size_t weights, const uint8_t * file) { return has_code_3(weights / 128, 34, file + 2, 32); }
static int tq2_0_has_twos(size_t weights, const uint8_t * file) { return has_code_3(weights / 256, 66, file, 64); }

static int never(size_t weights, const uint8_t * file) {
    (void) weights, (void) file;
    return 0;
}

// Q2_0's blocks are taken in pairs.
#define ENCODING(name, layout, is_regular, has_twos, weights, bytes, order)                                 \
    static const group_encoding name;                                                                       \
    static void pack_##name(int m, int k, const uint8_t * file, int first_row, int rows, void * packed) {   \
        pack(&name, from_##name, m, k, file, first_row, rows, packed);                                      \
    }                                                                                                       \
    static void row_of_##name(int k, const void * packed, int row, float * to) {                            \
        read_row(&name, k, packed, row, to);                                                                \
    }                                                                                                       \
    static const group_encoding name = {                                                                    \
        { #name, &tf_##layout##_layout.public, is_regular, has_twos, pack_##name, row_of_##name }, weights, bytes, order }

ENCODING(q2_0,   q2_0,  q2_0_is_regular, q2_0_has_twos,  128, 36, IN_TURN);
ENCODING(pq2_0,  q2_0,  always,          pq2_0_has_twos, 128, 34, IN_TURN);
ENCODING(tq2_0,  q2_0,  always,          tq2_0_has_twos, 256, 66, PLANES_UP);
ENCODING(ptq1_0, tq1_0, always,          never,          128, 28, IN_TURN);
ENCODING(tq1_0,  tq1_0, always,          never,          256, 54, IN_TURN);
ENCODING(q1_0,   q1_0,  always,          never,          128, 18, IN_TURN);

ENCODING(q2_0_in_tq1_0,  tq1_0, q2_0_is_regular, q2_0_has_twos,  128, 36, IN_TURN);
ENCODING(pq2_0_in_tq1_0, tq1_0, always,          pq2_0_has_twos, 128, 34, IN_TURN);
ENCODING(tq2_0_in_tq1_0, tq1_0, always,          tq2_0_has_twos, 256, 66, PLANES_UP);
ENCODING(ptq1_0_in_q2_0, q2_0,  always,          never,          128, 28, IN_TURN);
ENCODING(tq1_0_in_q2_0,  q2_0,  always,          never,          256, 54, IN_TURN);

const tf_encoding * tf_find_encoding(const char * name) {
    static const group_encoding * const all[] = {
        &q2_0, &pq2_0, &tq2_0, &ptq1_0, &tq1_0, &q1_0,
        &q2_0_in_tq1_0, &pq2_0_in_tq1_0, &tq2_0_in_tq1_0, &ptq1_0_in_q2_0, &tq1_0_in_q2_0,
    };
    for (size_t i = 0; i < sizeof(all) / sizeof(all[0]); i++) {
        if (strcmp(all[i]->public.name, name) == 0) return &all[i]->public;
    }
    return NULL;
}
