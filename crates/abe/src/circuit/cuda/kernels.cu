// The kernels of Encrypt, EvalPK and EvalCT, in the common subset of CUDA C++ and C.
//
// The host puts a parameter set's constants in front of this text: LOG_N, WORDS, WORD_BITS, DIGITS,
// DIGIT_BITS, IS_NAF, IS_BINARY, FIELDS, Q_WORDS, POSITIVE_MAX_WORDS, Q_RECIPROCAL and ERROR_TAILS.
//
// An element is WORDS planes of N words, as on the CPU. A transform takes a block of N / 16 threads, each with
// 16 values in registers, and does four layers between exchanges through shared memory. Transformed values
// are stored as they lie in the registers: value e of thread t is at e * THREADS + t.

typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#ifdef __CUDACC__
#define KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)
#define INLINE static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#endif

#define N (1 << LOG_N)
#define THREADS (N / 16)
#define PASSES ((LOG_N + 3) / 4)
// The size of a block that gives each thread a coefficient.
#define FLAT 256
#define WORD_MASK ((1u << WORD_BITS) - 1)
// A word holds FIELDS digits, each with a bias that makes it positive.
#define FIELD_BITS (DIGIT_BITS + 1)
#define BIAS (1 << (DIGIT_BITS - 1))
#define GROUPS ((DIGITS + FIELDS - 1) / FIELDS)
#define EACH(e) UNROLL for (int e = 0; e < 16; e++)
#define EACH_WORD(w) UNROLL for (int w = 0; w < WORDS; w++)

// One prime of a basis. After the last comes an entry whose term is minus their product.
typedef struct {
    double reciprocal;
    double ratio;           // term / q
    u32 prime;
    u32 minus_inverse;      // -1 / prime, modulo 2^32
    u32 scale;              // 2^64 / (N * product / prime)
    u32 unused;
    u32 weights[WORDS];     // 2^32 times the weight of each word
    u32 term[WORDS];        // product / prime, modulo q
    u32 powers[DIGITS + DIGITS % 2];  // G
} Limb;

INLINE u32 reduce(u32 x, u32 m) { return min(x, x - m); }

// x / 2^32, which exceeds the high word of x by the prime at most.
INLINE u32 montgomery(u64 x, const Limb *limb) {
    return (u32)((x + (u64)((u32)x * limb->minus_inverse) * limb->prime) >> 32);
}

// Below 2p, for any x. A twiddle has its value in the low word and Shoup's quotient in the high one.
INLINE u32 shoup(u32 x, u64 twiddle, u32 p) { return x * (u32)twiddle - __umulhi(x, (u32)(twiddle >> 32)) * p; }

// In a pass, a thread's values are 2^shift apart.
INLINE int shift_of(int pass) { return LOG_N > 4 * (pass + 1) ? LOG_N - 4 * (pass + 1) : 0; }

INLINE int layers_of(int pass) { return LOG_N - 4 * pass - shift_of(pass); }

// A spare word after every 16 spreads each pass's accesses over the banks.
INLINE u32 padded(u32 index) { return index + (index >> 4); }

INLINE u32 first_index(int shift) { return (threadIdx.x >> shift << (shift + 4)) | (threadIdx.x & ((1 << shift) - 1)); }

// A thread writes the places that it read last, so only the first exchange of a transform needs a barrier
// before it.
INLINE void exchange(u32 *x, u32 *tile, int from, int to) {
    EACH(e) tile[padded(first_index(from)) + padded(e << from)] = x[e];
    __syncthreads();
    EACH(e) x[e] = tile[padded(first_index(to)) + padded(e << to)];
}

// The butterflies between the values whose numbers differ in one bit. The twiddles form a binary tree.
INLINE void layer(u32 *x, const u64 *twiddles, u32 p, int shift, int bit, int is_forward) {
    const u64 *first = twiddles + (((N >> shift) + (threadIdx.x >> shift << 4)) >> (bit + 1));
    EACH(e) if (!(e >> bit & 1)) {
        u64 twiddle = __ldg(first + (e >> (bit + 1)));
        u32 a = x[e], b = x[e | 1 << bit];
        if (is_forward) {
            a = reduce(a, 2 * p), b = shoup(b, twiddle, p);
            x[e] = a + b, x[e | 1 << bit] = a + 2 * p - b;
        } else {
            x[e] = reduce(a + b, 2 * p), x[e | 1 << bit] = shoup(a + 2 * p - b, twiddle, p);
        }
    }
}

// Values stay below 4p.
INLINE void forward(u32 *x, u32 *tile, const u64 *twiddles, u32 p) {
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
        if (pass > 0) exchange(x, tile, shift_of(pass - 1), shift_of(pass));
        UNROLL for (int bit = 3; bit >= 0; bit--) {
            if (bit < layers_of(pass)) layer(x, twiddles, p, shift_of(pass), bit, 1);
        }
    }
}

// Takes values below 2p that are divided by 2^32, and stores the coefficients as `combine` needs them.
INLINE void backward(u32 *out, u32 *x, u32 *tile, const u64 *twiddles, const Limb *limb, int is_negated) {
    u32 p = limb->prime, scale = is_negated ? p - limb->scale : limb->scale;
    UNROLL for (int pass = PASSES - 1; pass >= 0; pass--) {
        UNROLL for (int bit = 0; bit < 4; bit++) {
            if (bit < layers_of(pass)) layer(x, twiddles + N, p, shift_of(pass), bit, 0);
        }
        if (pass > 0) exchange(x, tile, shift_of(pass), shift_of(pass - 1));
    }
    EACH(e) out[e * THREADS + threadIdx.x] = reduce(montgomery((u64)x[e] * scale, limb), p);
}

// The transform of an element, below p.
INLINE void transform_element(u32 *x, u32 *tile, const u32 *element, const u64 *twiddles, const Limb *limb) {
    u32 p = limb->prime;
    EACH(e) {
        u64 sum = 0;
        EACH_WORD(w) sum += (u64)element[w * N + e * THREADS + threadIdx.x] * limb->weights[w];
        x[e] = montgomery(sum, limb);
    }
    forward(x, tile, twiddles, p);
    EACH(e) x[e] = reduce(reduce(x[e], 2 * p), p);
}

// In the kernels that transform, the grid is (element, prime), and residues lie in that order.
#define TRANSFORMING                                       \
    __shared__ u32 tile[N + N / 16];                       \
    u32 x[16];                                             \
    const Limb *limb = basis + blockIdx.y;                 \
    const u64 *twiddles = all_twiddles + blockIdx.y * 2 * N; \
    const u64 slot = ((u64)blockIdx.x * gridDim.y + blockIdx.y) * N

KERNEL(THREADS, 1) transform(const Limb *basis, const u64 *all_twiddles, u32 *out, const u32 *row) {
    TRANSFORMING;
    transform_element(x, tile, row + (u64)blockIdx.x * WORDS * N, twiddles, limb);
    EACH(e) out[slot + e * THREADS + threadIdx.x] = x[e];
}

// (row + G) * factors, or without G. With a stride of 0, all the entries have the same factor.
KERNEL(THREADS, 1) scale(const Limb *basis, const u64 *all_twiddles, u32 *out, const u32 *row, const u32 *factors,
                         i64 stride, i64 has_gadget) {
    TRANSFORMING;
    transform_element(x, tile, row + (u64)blockIdx.x * WORDS * N, twiddles, limb);
    const u32 *factor = factors + ((u64)blockIdx.x * stride * gridDim.y + blockIdx.y) * N + threadIdx.x;
    u32 power = has_gadget && blockIdx.x < DIGITS ? limb->powers[blockIdx.x] : 0;
    EACH(e) x[e] = montgomery((u64)(x[e] + power) * factor[e * THREADS], limb);
    backward(out + slot, x, tile, twiddles, limb, 0);
}

// Packs the digits of each coefficient. The grid is (element, FLAT coefficients).
KERNEL(FLAT, 1) split(u32 *out, const u32 *row) {
    const u32 q[WORDS] = {Q_WORDS}, positive_max[WORDS] = {POSITIVE_MAX_WORDS};
    u32 position = blockIdx.y * FLAT + threadIdx.x, x[WORDS + 1], packed = 0;
    int sign = 0, borrow = 0, carry = 0;
    EACH_WORD(w) {
        x[w] = row[((u64)blockIdx.x * WORDS + w) * N + position];
        sign = (sign + (int)positive_max[w] - (int)x[w]) >> 31;
    }
    EACH_WORD(w) {
        int negated = borrow + (int)q[w] - (int)x[w];
        x[w] = sign ? negated & WORD_MASK : x[w], borrow = negated >> 31;
    }
    x[WORDS] = 0;
    UNROLL for (int index = 0; index < DIGITS; index++) {
        int word = index * DIGIT_BITS / WORD_BITS, shift = index * DIGIT_BITS % WORD_BITS;
        u32 rest = x[word] >> shift | x[word + 1] << (WORD_BITS - shift);
        int digit = (int)(rest & (2 * BIAS - 1)) + carry;
        if (IS_NAF) carry = digit + (int)(rest >> 1 & 1) >= 2;
        else carry = !IS_BINARY && index + 1 < DIGITS && digit >= BIAS;
        digit -= carry * 2 * BIAS;
        packed |= (u32)(BIAS + (sign ? -digit : digit)) << (index % FIELDS * FIELD_BITS);
        if ((index + 1) % FIELDS == 0 || index + 1 == DIGITS) {
            out[((u64)blockIdx.x * GROUPS + index / FIELDS) * N + position] = packed;
            packed = 0;
        }
    }
}

// The heart of a gate: a block cuts out each of its digits of one column, transforms it for one prime, and
// adds its products with the factors, all in registers. The grid's third dimension shares out the digits.
// Factors lie by (factor, digit, prime), and the sums by (factor, share, column, prime).
INLINE void accumulate(const Limb *basis, const u64 *all_twiddles, u32 *out, const u32 *digits, const u32 *factors,
                       const int count) {
    TRANSFORMING;
    const u32 p = limb->prime, first = blockIdx.z * DIGITS / gridDim.z, end = (blockIdx.z + 1) * DIGITS / gridDim.z;
    u32 packed[16];
    u64 sums[2][16];
    EACH(e) sums[0][e] = sums[1][e] = packed[e] = 0;
    for (u32 index = first; index < end; index++) {
        if (index == first || index % FIELDS == 0) {
            EACH(e) packed[e] = digits[((u64)blockIdx.x * GROUPS + index / FIELDS) * N + e * THREADS + threadIdx.x];
        }
        EACH(e) x[e] = (packed[e] >> (index % FIELDS * FIELD_BITS) & ((1 << FIELD_BITS) - 1)) + (p - BIAS);
        __syncthreads();
        forward(x, tile, twiddles, p);
        UNROLL for (int which = 0; which < count; which++) {
            const u32 *factor = factors + ((u64)(which * DIGITS + index) * gridDim.y + blockIdx.y) * N + threadIdx.x;
            EACH(e) {
                // A product adds less than p to the high word, and taking p from that changes nothing modulo p.
                u64 sum = sums[which][e] + (u64)x[e] * __ldg(factor + e * THREADS);
                sums[which][e] = (u64)reduce((u32)(sum >> 32), p) << 32 | (u32)sum;
            }
        }
    }
    UNROLL for (int which = 0; which < count; which++) {
        u32 *share = out + (u64)(which * gridDim.z + blockIdx.z) * gridDim.x * gridDim.y * N + slot + threadIdx.x;
        EACH(e) share[e * THREADS] = montgomery(sums[which][e], limb);
    }
}

KERNEL(THREADS, (512 + THREADS - 1) / THREADS)
accumulate_one(const Limb *basis, const u64 *all_twiddles, u32 *out, const u32 *digits, const u32 *factors) {
    accumulate(basis, all_twiddles, out, digits, factors, 1);
}

KERNEL(THREADS, 1)
accumulate_two(const Limb *basis, const u64 *all_twiddles, u32 *out, const u32 *digits, const u32 *factors) {
    accumulate(basis, all_twiddles, out, digits, factors, 2);
}

// Adds up one factor's shares, and transforms back.
KERNEL(THREADS, 1) gather(const Limb *basis, const u64 *all_twiddles, u32 *out, const u32 *sums, i64 shares, i64 sign) {
    TRANSFORMING;
    EACH(e) x[e] = 0;
    for (int share = 0; share < shares; share++) {
        const u32 *sum = sums + (u64)share * gridDim.x * gridDim.y * N + slot + threadIdx.x;
        EACH(e) x[e] = reduce(x[e] + sum[e * THREADS], 2 * limb->prime);
    }
    backward(out + slot, x, tile, twiddles, limb, sign < 0);
}

INLINE void add_term(i64 *sums, double *estimate, const u32 *row, i64 weight, u64 first) {
    double value = 0;
    if (!weight) return;
    UNROLL for (int w = WORDS - 1; w >= 0; w--) {
        u32 word = row[first + w * N];
        sums[w] += weight * word, value = value * (1 << WORD_BITS) + word;
    }
    *estimate += weight * value * Q_RECIPROCAL;
}

// The element for some residues, plus two weighted rows and errors; any of them may be absent. The method is
// the CPU's: an estimate of the quotient leaves less than 2q. The grid is (element, FLAT coefficients).
KERNEL(FLAT, 1) combine(const Limb *basis, i64 limbs, u32 *out, const u32 *residues, const u32 *a, i64 a_weight,
                        const u32 *b, i64 b_weight, const int *errors) {
    const u32 q[WORDS] = {Q_WORDS}, position = blockIdx.y * FLAT + threadIdx.x;
    const u64 first = (u64)blockIdx.x * WORDS * N + position;
    i64 sums[WORDS], carry = errors ? errors[(u64)blockIdx.x * N + position] : 0;
    double turns = 0, estimate = -1;
    u32 x[WORDS];
    int borrow = 0, lower = 0;
    EACH_WORD(w) sums[w] = 0;
    for (int i = 0; residues && i <= limbs; i++) {
        u32 y = i < limbs ? residues[((u64)blockIdx.x * limbs + i) * N + position] : (u32)llrint(turns);
        turns += y * basis[i].reciprocal, estimate += y * basis[i].ratio;
        EACH_WORD(w) sums[w] += (i64)((u64)y * basis[i].term[w]);
    }
    add_term(sums, &estimate, a, a_weight, first);
    add_term(sums, &estimate, b, b_weight, first);
    EACH_WORD(w) {
        carry += sums[w] - llrint(estimate) * q[w];
        x[w] = w + 1 < WORDS ? (u32)carry & WORD_MASK : (u32)carry, carry >>= WORD_BITS;
        lower = (lower + (int)x[w] - (int)q[w]) >> 31;
    }
    EACH_WORD(w) {
        int difference = borrow + (int)x[w] - (int)(q[w] & ~lower);
        out[first + w * N] = difference & WORD_MASK, borrow = difference >> 31;
    }
}

INLINE u32 rotate(u32 x, int bits) { return x << bits | x >> (32 - bits); }

INLINE void quarter_round(u32 *x, int a, int b, int c, int d) {
    x[a] += x[b], x[d] = rotate(x[d] ^ x[a], 16);
    x[c] += x[d], x[b] = rotate(x[b] ^ x[c], 12);
    x[a] += x[b], x[d] = rotate(x[d] ^ x[a], 8);
    x[c] += x[d], x[b] = rotate(x[b] ^ x[c], 7);
}

// A polynomial of errors for each block, from its own ChaCha20 stream. Each thread takes one block of that.
KERNEL(THREADS, 1) draw_errors(int *out, const u32 *key, i64 first_stream) {
    const u32 tails[] = {ERROR_TAILS};
    const u64 stream = first_stream + blockIdx.x;
    const u32 start[16] = {0x61707865, 0x3320646e, 0x79622d32, 0x6b206574, key[0], key[1], key[2], key[3], key[4],
                           key[5], key[6], key[7], threadIdx.x, 0, (u32)stream, (u32)(stream >> 32)};
    u32 x[16];
    EACH(e) x[e] = start[e];
    for (int round = 0; round < 10; round++) {
        UNROLL for (int i = 0; i < 4; i++) quarter_round(x, i, 4 + i, 8 + i, 12 + i);
        UNROLL for (int i = 0; i < 4; i++) quarter_round(x, i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4);
    }
    EACH(e) {
        u32 word = x[e] + start[e];
        int sign = (int)word >> 31, magnitude = 0;
        UNROLL for (u32 i = 0; i < sizeof tails / sizeof *tails; i++) {
            magnitude += ((word & 0x7fffffff) - tails[i]) >> 31;
        }
        out[(u64)blockIdx.x * N + 16 * threadIdx.x + e] = (magnitude ^ sign) - sign;
    }
}
