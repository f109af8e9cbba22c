// From the six types that files use into the layouts of layouts.h. d is an F16 scale; docs/formats.md has the rest.
//
//   Q2_0    | d | 16 bytes |  twice a group      TQ2_0   | 64 bytes | d |            two groups
//   PQ2_0   | d | 32 bytes |                     PTQ1_0  | 16 | 8 | 2 bytes | d |
//   Q1_0    | d | 16 bytes |                     TQ1_0   | 32 | 16 | 4 bytes | d |   two groups
//
// Each ternary type has a layout of its own, of about its size, and can also be packed into the other ternary one.

#include "../packing.h"

// Packs one group of a panel or, where the file's block has two, both of them. Those for base 3 take WIDE_PANELS panels.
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

// Base 3 takes arithmetic, so a vector holds the same strip of as many neighbouring panels as fit into it.
#if defined(__AVX2__)
#define WIDE_PANELS 2
#else
#define WIDE_PANELS 1
#endif

typedef const uint8_t * const * wide_panel;

typedef int8_t   wide_strip  __attribute__((vector_size(16 * WIDE_PANELS)));
typedef uint8_t  wide_bytes  __attribute__((vector_size(16 * WIDE_PANELS)));
typedef uint16_t wide_halves __attribute__((vector_size(16 * WIDE_PANELS)));

#if defined(__AVX2__)
static inline wide_bytes load_wide(wide_panel rows, int at) {
    return (wide_bytes) _mm256_loadu2_m128i((const __m128i *) (rows[PANEL_ROWS] + at), (const __m128i *) (rows[0] + at));
}

static inline void store_wide(wide_bytes v, void * to, size_t panel_stride) {
    _mm256_storeu2_m128i((__m128i *) ((uint8_t *) to + panel_stride), (__m128i *) to, (__m256i) v);
}

// transpose_bytes, in each panel's lane.
static EXPANDED void transpose_wide(int count, wide_bytes * v) {
    _Pragma("GCC unroll 4")
    for (int done = 1; done < count; done *= 2) {
        wide_bytes next[16];
        for (int i = 0; i < count / 2; i++) {
            const __m256i a = (__m256i) v[i], b = (__m256i) v[count / 2 + i];
            next[2 * i]     = (wide_bytes) _mm256_unpacklo_epi8(a, b);
            next[2 * i + 1] = (wide_bytes) _mm256_unpackhi_epi8(a, b);
        }
        for (int i = 0; i < count; i++) v[i] = next[i];
    }
}
#else
static inline wide_bytes load_wide(wide_panel rows, int at) { return *(const strip *) (rows[0] + at); }
static inline void store_wide(wide_bytes v, void * to, size_t panel_stride) { (void) panel_stride, *(strip *) to = v; }
static EXPANDED void transpose_wide(int count, wide_bytes * v) { transpose_bytes(count, (strip *) v); }
#endif

// A byte is a fraction of 256, and tripling it brings up its next digit. With the high bit flipped, which tripling
// leaves flipped, signed comparisons tell the thirds apart.
static inline wide_bytes tripled(wide_bytes fraction) { return fraction + fraction + fraction; }

static inline wide_bytes first_weight(wide_bytes flipped) {
    return (wide_bytes) ((wide_strip) flipped < -42) - (wide_bytes) ((wide_strip) flipped > 42);
}

// The digits of a byte belong to columns `count` apart. Writes a strip of -1, 0 and 1 for each column.
static EXPANDED void read_weights(const wide_bytes * bytes, int count, int digits, signed_strip * weights) {
    for (int i = 0; i < count; i++) {
        wide_bytes fraction = bytes[i] ^ 0x80;
        _Pragma("GCC unroll 5")
        for (int digit = 0; digit < digits; digit++, fraction = tripled(fraction)) {
            store_wide(first_weight(fraction), weights + i + digit * count, 2 * BLOCK * sizeof(strip));
        }
    }
}

// As read_weights, but writes a strip of two-bit codes for each four columns.
static EXPANDED void read_codes(const wide_bytes * bytes, int count, int digits, wide_bytes * codes) {
    for (int i = 0; i < count; i += 4) {
        wide_bytes four[4];
        for (int j = 0; j < 4; j++) four[j] = bytes[i + j] ^ 0x80;
        _Pragma("GCC unroll 5")
        for (int digit = 0; digit < digits; digit++) {
            wide_bytes sum = 2 + first_weight(four[3]);  // so it stays positive, and no shift spills into the next byte
            for (int j = 2; j >= 0; j--) sum = (wide_bytes) ((wide_halves) sum << 2) + first_weight(four[j]);
            codes[(i + digit * count) / 4] = sum - (uint8_t) ((2 << 6) - FOUR_ZEROS);
            for (int j = 0; j < 4; j++) four[j] = tripled(four[j]);
        }
    }
}

// Turns `count` strips back into that many bytes for each row.
static EXPANDED void write_rows(int count, const wide_bytes * strips, uint8_t * to, size_t panel_stride) {
    wide_bytes v[4];
    for (int i = 0; i < count; i++) v[i] = strips[i];
    transpose_wide(count, v);
    for (int i = 0; i < count; i++) store_wide(v[i], to + i * sizeof(strip), panel_stride);
}

static EXPANDED void base_3_into_quads(const wide_bytes * bytes, int groups, uint8_t * codes) {
    const size_t block_size = SCALES_SIZE + QUADS_SIZE;
    wide_bytes   strips[2 * BLOCK / 4];
    read_codes(bytes, 16 * groups, 5, strips);
    read_codes(bytes + 16 * groups, 8 * groups, 5, strips + 20 * groups);
    if (groups == 2) {
        read_codes(bytes + 48, 4, 4, strips + 60);
    } else {  // only two bytes are left, so a code takes two digits of each
        const wide_bytes four[4] = { bytes[24], bytes[25], tripled(bytes[24]), tripled(bytes[25]) };
        read_codes(four, 4, 3, strips + 30);
        strips[31] = strips[32];
    }
    for (int quad = 0; quad < 8 * groups; quad++) {
        write_rows(4, strips + 4 * quad, codes + quad / 8 * BAND_PANELS * block_size + quad % 8 * QUAD_BYTES, block_size);
    }
}

static EXPANDED void base_3_into_triples(const wide_bytes * bytes, int groups, uint8_t * codes) {
    signed_strip weights[WIDE_PANELS * 2 * BLOCK];
    read_weights(bytes, 16 * groups, 5, weights);
    read_weights(bytes + 16 * groups, 8 * groups, 5, weights + 80 * groups);
    read_weights(bytes + 24 * groups, 2 * groups, 4, weights + 120 * groups);
    for (int i = 0; i < WIDE_PANELS * groups; i++) {
        const int own = i / groups, group = i % groups;
        write_triples(weights + (2 * own + group) * BLOCK, codes + (group * BAND_PANELS + own) * tf_tq1_0_layout.block_size);
    }
}

// Packs WIDE_PANELS panels.
static EXPANDED void base_3_blocks(wide_panel rows, int groups, const block_layout * layout, uint8_t * block) {
    const int  scale = 26 * groups, size = scale + 2;
    wide_bytes bytes[54];
    for (int done = 0; done < size; done += 16) {
        const int  at = smaller(done, size - 16);
        wide_bytes v[PANEL_ROWS];
        for (int row = 0; row < PANEL_ROWS; row++) v[row] = load_wide(rows + row, at);
        transpose_wide(PANEL_ROWS, v);
        for (int i = 0; i < 16; i++) bytes[at + i] = v[i];
    }
    for (int group = 0; group < groups; group++) {
        write_rows(2, bytes + scale, block + group * BAND_PANELS * layout->block_size, layout->block_size);
    }
    if (layout == &tf_q2_0_layout) {
        base_3_into_quads(bytes, groups, block + SCALES_SIZE);
    } else {
        base_3_into_triples(bytes, groups, block + SCALES_SIZE);
    }
}

static void from_ptq1_0(wide_panel rows, uint8_t * block) { base_3_blocks(rows, 1, &tf_tq1_0_layout, block); }
static void from_tq1_0(wide_panel rows, uint8_t * block) { base_3_blocks(rows, 2, &tf_tq1_0_layout, block); }
static void from_ptq1_0_in_q2_0(wide_panel rows, uint8_t * block) { base_3_blocks(rows, 1, &tf_q2_0_layout, block); }
static void from_tq1_0_in_q2_0(wide_panel rows, uint8_t * block) { base_3_blocks(rows, 2, &tf_q2_0_layout, block); }

// `from` packs `height` rows at once.
static EXPANDED void pack(const group_encoding * encoding, pack_blocks * from, int height, int m, int k,
                          const uint8_t * file, int first_row, int count, uint8_t * packed) {
    static const uint8_t zeros[66];
    const size_t block_size = ((const block_layout *) encoding->public.layout)->block_size;
    const int    groups = encoding->block_weights / BLOCK;
    const size_t stride = file_row_size(encoding, k);
    for (int first = 0; first < count; first += height) {
        const uint8_t * rows[WIDE_PANELS * PANEL_ROWS];
        int advance[WIDE_PANELS * PANEL_ROWS];
        for (int row = 0; row < height; row++) {
            const int real = first_row + first + row < m;
            rows[row]    = real ? file + (first_row + first + row) * stride : zeros;
            advance[row] = real ? encoding->block_bytes : 0;
        }
        // So many short streams are more than a core follows by itself, so the next rows are fetched in order.
        size_t ahead = (first_row + first + height) * stride;
        for (int group = 0; group < k / BLOCK; group += groups) {
            for (int line = 0; line < height * encoding->block_bytes; line += 64) prefetch(file, ahead + line);
            ahead += height * encoding->block_bytes;
            from(rows, packed + block_at(block_size, k / BLOCK, first, group));
            for (int row = 0; row < height; row++) rows[row] += advance[row];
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
#define ENCODING(name, layout, is_regular, has_twos, weights, bytes, order, panels)                         \
    static const group_encoding name;                                                                       \
    static void pack_##name(int m, int k, const uint8_t * file, int first_row, int rows, void * packed) {   \
        pack(&name, from_##name, panels * PANEL_ROWS, m, k, file, first_row, rows, packed);                 \
    }                                                                                                       \
    static void row_of_##name(int k, const void * packed, int row, float * to) {                            \
        read_row(&name, k, packed, row, to);                                                                \
    }                                                                                                       \
    static const group_encoding name = {                                                                    \
        { #name, &tf_##layout##_layout.public, is_regular, has_twos, pack_##name, row_of_##name }, weights, bytes, order }

ENCODING(q2_0,   q2_0,  q2_0_is_regular, q2_0_has_twos,  128, 36, IN_TURN,   1);
ENCODING(pq2_0,  q2_0,  always,          pq2_0_has_twos, 128, 34, IN_TURN,   1);
ENCODING(tq2_0,  q2_0,  always,          tq2_0_has_twos, 256, 66, PLANES_UP, 1);
ENCODING(ptq1_0, tq1_0, always,          never,          128, 28, IN_TURN,   WIDE_PANELS);
ENCODING(tq1_0,  tq1_0, always,          never,          256, 54, IN_TURN,   WIDE_PANELS);
ENCODING(q1_0,   q1_0,  always,          never,          128, 18, IN_TURN,   1);

ENCODING(q2_0_in_tq1_0,  tq1_0, q2_0_is_regular, q2_0_has_twos,  128, 36, IN_TURN,   1);
ENCODING(pq2_0_in_tq1_0, tq1_0, always,          pq2_0_has_twos, 128, 34, IN_TURN,   1);
ENCODING(tq2_0_in_tq1_0, tq1_0, always,          tq2_0_has_twos, 256, 66, PLANES_UP, 1);
ENCODING(ptq1_0_in_q2_0, q2_0,  always,          never,          128, 28, IN_TURN,   WIDE_PANELS);
ENCODING(tq1_0_in_q2_0,  q2_0,  always,          never,          256, 54, IN_TURN,   WIDE_PANELS);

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
