/* The extensions of GNU C and the instructions of the DSP extension that the stages use. Each has a twin in plain C99
 * that gives the same bits.
 *
 * On a Cortex-M4 a load takes two cycles, but only one if it follows another load. The compiler keeps volatile
 * assembly in the order written, so the loads and the multiplications between them are volatile.
 */
#ifndef DW_INTRINSICS_H
#define DW_INTRINSICS_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __GNUC__
#define DW_INLINE static inline __attribute__((always_inline, unused))
#define DW_OUTLINE static DW_CODE __attribute__((noinline, unused))
#define DW_RARE DW_OUTLINE __attribute__((cold))          /* compiled for size */
#define DW_PURE DW_OUTLINE __attribute__((const))         /* for a function that touches no memory */
#define DW_SHARED __attribute__((may_alias))              /* for a structure among the state's shared buffers */
#define DW_ALIGNED(bytes) __attribute__((aligned(bytes))) /* only for speed: no access may depend on it */
#define DW_UNROLL _Pragma("GCC unroll 32")
#define DW_UNROLL_4 _Pragma("GCC unroll 4")
#define DW_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define DW_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
/* These are expanded in place even in a freestanding build. */
#define DW_COPY __builtin_memcpy
#define DW_FILL __builtin_memset
/* Hides a variable's value from the compiler, which then neither works it out again for each use, nor fills its
 * registers with values derived from it. */
#define DW_OPAQUE(variable) __asm__("" : "+r"(variable))
/* The same, and the value is computed before any later volatile access. */
#define DW_COMPUTE_NOW(variable) __asm__ __volatile__("" : "+r"(variable))
/* Keeps the compiler from moving memory accesses across this point. A single core needs no hardware barrier. */
#define DW_BARRIER() __asm__ __volatile__("" ::: "memory")

/* In these three, `value` must not be 0. They are macros because GCC makes larger code of inlined functions. */
#define DW_LEADING_ZEROS(value) ((uint32_t)__builtin_clz(value))
#define DW_LEADING_ZEROS64(value) ((uint32_t)__builtin_clzll(value))
#define DW_TRAILING_ZEROS(value) ((uint32_t)__builtin_ctz(value))
/* `value` must not be INT32_MIN. */
#define DW_ABS32(value) __builtin_abs(value)
/* Adds `term` to the int32 at `sum`, and returns true if the sum has wrapped round. */
#define DW_ADD_WRAPS(sum, term) __builtin_add_overflow(*(sum), term, sum)
#else
#define DW_INLINE static inline
#define DW_OUTLINE static inline /* Compilers warn of an unused function unless it is inline. */
#define DW_RARE DW_OUTLINE
#define DW_PURE DW_OUTLINE
#define DW_SHARED /* C99 has nothing like it, so the barrier in `step` alone parts one buffer's use from the next. */
#define DW_ALIGNED(bytes)
#define DW_UNROLL
#define DW_UNROLL_4
#define DW_LIKELY(condition) (condition)
#define DW_UNLIKELY(condition) (condition)
#define DW_COPY memcpy
#define DW_FILL memset
#define DW_OPAQUE(variable) (void)(variable)
#define DW_COMPUTE_NOW(variable) (void)(variable)
#define DW_ABS32 dw_abs32
#define DW_ADD_WRAPS dw_add_wraps
#define DW_LEADING_ZEROS dw_leading_zeros
#define DW_LEADING_ZEROS64 dw_leading_zeros64
#define DW_TRAILING_ZEROS dw_trailing_zeros

DW_INLINE void dw_nothing(void)
{
}

/* The compiler cannot know what a volatile pointer calls, so it must assume that the call reads and writes all
 * memory that other code can reach. A state that is shared with an interrupt is such memory. */
#define DW_BARRIER()                                                                                                   \
    do {                                                                                                               \
        void (*volatile unknown)(void) = dw_nothing;                                                                   \
        unknown();                                                                                                     \
    } while (0)

DW_INLINE uint32_t dw_leading_zeros(uint32_t value)
{
    uint32_t zeros = 0;
    for (uint32_t bits = 16; bits; bits /= 2)
        if (!(value << zeros >> (32 - bits)))
            zeros += bits;
    return zeros;
}

DW_INLINE uint32_t dw_leading_zeros64(uint64_t value)
{
    return value >> 32 ? dw_leading_zeros((uint32_t)(value >> 32)) : 32 + dw_leading_zeros((uint32_t)value);
}

DW_INLINE uint32_t dw_trailing_zeros(uint32_t value)
{
    return 31 - dw_leading_zeros(value & (~value + 1));
}

DW_INLINE int32_t dw_abs32(int32_t value)
{
    return value < 0 ? -value : value;
}

DW_INLINE bool dw_add_wraps(int32_t *sum, int32_t term)
{
    const int64_t exact = (int64_t)*sum + term;
    *sum = (int32_t)(uint32_t)exact;
    return *sum != exact;
}
#endif

#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32) && defined(__thumb2__)
#include <arm_acle.h>
#define DW_SIMD 1

/* Two neighbouring int16 values. */
typedef int32_t dw_pair;

DW_INLINE int32_t dw_half(dw_pair pair, uint32_t index)
{
    return index ? pair >> 16 : (int16_t)pair;
}

/* Makes a pair of one half of `a` and one half of `b`. */
DW_INLINE dw_pair dw_join(dw_pair a, uint32_t a_index, dw_pair b, uint32_t b_index)
{
    dw_pair pair;
    if (!b_index)
        __asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(pair) : "r"(a_index ? a >> 16 : a), "r"(b));
    else if (a_index)
        __asm__("pkhtb %0, %2, %1, asr #16" : "=r"(pair) : "r"(a), "r"(b));
    else
        __asm__("pkhbt %0, %1, %2" : "=r"(pair) : "r"(a), "r"(b));
    return pair;
}

DW_INLINE dw_pair dw_pair_of(int32_t first, int32_t second)
{
    return dw_join(first, 0, second, 0);
}

/* A pair in memory need not be aligned as a word, though its access then takes one more cycle. */
typedef volatile dw_pair __attribute__((may_alias, aligned(2))) dw_stored_pair;

DW_INLINE dw_pair dw_pair_at(const int16_t *values)
{
    return *(const dw_stored_pair *)values;
}

DW_INLINE void dw_put_pair(int16_t *values, dw_pair pair)
{
    *(dw_stored_pair *)values = pair;
}

/* Loads two values and advances the pointer. The compiler does not see this read: put DW_BARRIER between it and any
 * write to `values`. */
DW_INLINE dw_pair dw_next_pair(const int16_t **values)
{
    dw_pair pair;
    __asm__ __volatile__("ldr %0, [%1], #4" : "=&r"(pair), "+r"(*values));
    return pair;
}

DW_INLINE dw_pair dw_lower_halves(dw_pair a, dw_pair b)
{
    __asm__("ssub16 %0, %1, %2\n\tsel %0, %2, %1" : "=&r"(a) : "r"(a), "r"(b) : "cc");
    return a;
}

DW_INLINE dw_pair dw_higher_halves(dw_pair a, dw_pair b)
{
    __asm__("ssub16 %0, %1, %2\n\tsel %0, %1, %2" : "=&r"(a) : "r"(a), "r"(b) : "cc");
    return a;
}

DW_INLINE int32_t dw_add_products(int32_t sum, dw_pair a, dw_pair b)
{
    __asm__ __volatile__("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

/* No half of `b` may be INT16_MIN, so that small cores can add the two products in 32 bits. */
DW_INLINE int64_t dw_add_long_products(int64_t sum, dw_pair a, dw_pair b)
{
    __asm__ __volatile__("smlald %Q0, %R0, %1, %2" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

/* The same, with the halves of `b` exchanged. */
DW_INLINE int64_t dw_add_crossed_products(int64_t sum, dw_pair a, dw_pair b)
{
    __asm__ __volatile__("smlaldx %Q0, %R0, %1, %2" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

/* Adds the square of one half of a pair. */
DW_INLINE int64_t dw_add_square(int64_t sum, dw_pair pair, uint32_t index)
{
    if (index)
        __asm__ __volatile__("smlaltt %Q0, %R0, %1, %1" : "+r"(sum) : "r"(pair));
    else
        __asm__ __volatile__("smlalbb %Q0, %R0, %1, %1" : "+r"(sum) : "r"(pair));
    return sum;
}

DW_INLINE int64_t dw_add_squares(int64_t sum, dw_pair pair)
{
    return dw_add_long_products(sum, pair, pair);
}

/* Adds a product of 64 bits. It is assembly because compilers would add several products to one another first. */
DW_INLINE int64_t dw_add_wide(int64_t sum, int32_t a, int32_t b)
{
    __asm__ __volatile__("smlal %Q0, %R0, %1, %2" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

/* Adds a product to a 64-bit sum. The product must fit 32 bits, so that small cores need no long multiply. */
DW_INLINE int64_t dw_add_long(int64_t sum, int32_t a, int32_t b)
{
    __asm__("smlal %Q0, %R0, %1, %2" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

/* Returns the upper 32 bits of a product. It is assembly because compilers would also compute the lower half. */
DW_INLINE int32_t dw_high(int32_t a, int32_t b)
{
    int32_t high;
    __asm__ __volatile__("smmul %0, %1, %2" : "=r"(high) : "r"(a), "r"(b));
    return high;
}

DW_INLINE int32_t dw_add_high(int32_t sum, int32_t a, int32_t b)
{
    __asm__ __volatile__("smmla %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

/* Saturates to the range of int16. */
DW_INLINE int32_t dw_clamp16(int32_t value)
{
    __asm__("ssat %0, #16, %0" : "+r"(value));
    return value;
}

DW_INLINE int32_t dw_clamp_unsigned16(int32_t value)
{
    __asm__("usat %0, #16, %0" : "+r"(value));
    return value;
}

/* Returns non-zero if a count is clipped. After adding `max_count`, one that is not is an unsigned number below twice
 * that. Here, but not in the twin, `counts` may also be a pair. */
DW_INLINE uint32_t dw_excess(int32_t max_count, int32_t counts)
{
    const uint32_t raise = (uint32_t)max_count * 0x10001u;
    return __uqsub16(__uadd16((uint32_t)counts, raise), 2 * raise - 0x10001u);
}

/* Returns the lowest `bits` bits of `value`, at most 16, in reverse order. */
DW_INLINE uint32_t dw_reversed(uint32_t value, uint32_t bits)
{
    __asm__("rbit %0, %1" : "=r"(value) : "r"(value));
    return value >> (32 - bits);
}
#else
#define DW_SIMD 0

typedef struct {
    int32_t first, second;
} dw_pair;

DW_INLINE dw_pair dw_pair_of(int32_t first, int32_t second)
{
    const dw_pair pair = {first, second};
    return pair;
}

DW_INLINE int32_t dw_half(dw_pair pair, uint32_t index)
{
    return index ? pair.second : pair.first;
}

DW_INLINE dw_pair dw_join(dw_pair a, uint32_t a_index, dw_pair b, uint32_t b_index)
{
    return dw_pair_of(dw_half(a, a_index), dw_half(b, b_index));
}

DW_INLINE dw_pair dw_pair_at(const int16_t *values)
{
    return dw_pair_of(values[0], values[1]);
}

DW_INLINE void dw_put_pair(int16_t *values, dw_pair pair)
{
    values[0] = (int16_t)pair.first;
    values[1] = (int16_t)pair.second;
}

DW_INLINE dw_pair dw_next_pair(const int16_t **values)
{
    const dw_pair pair = dw_pair_at(*values);
    *values += 2;
    return pair;
}

DW_INLINE dw_pair dw_lower_halves(dw_pair a, dw_pair b)
{
    return dw_pair_of(a.first < b.first ? a.first : b.first, a.second < b.second ? a.second : b.second);
}

DW_INLINE dw_pair dw_higher_halves(dw_pair a, dw_pair b)
{
    return dw_pair_of(a.first > b.first ? a.first : b.first, a.second > b.second ? a.second : b.second);
}

DW_INLINE int32_t dw_add_products(int32_t sum, dw_pair a, dw_pair b)
{
    return sum + a.first * b.first + a.second * b.second;
}

DW_INLINE int64_t dw_add_long_products(int64_t sum, dw_pair a, dw_pair b)
{
    return sum + dw_add_products(0, a, b);
}

DW_INLINE int64_t dw_add_crossed_products(int64_t sum, dw_pair a, dw_pair b)
{
    return dw_add_long_products(sum, a, dw_pair_of(b.second, b.first));
}

DW_INLINE int64_t dw_add_square(int64_t sum, dw_pair pair, uint32_t index)
{
    return sum + (uint32_t)(dw_half(pair, index) * dw_half(pair, index));
}

DW_INLINE int64_t dw_add_squares(int64_t sum, dw_pair pair)
{
    return sum + ((uint32_t)(pair.first * pair.first) + (uint32_t)(pair.second * pair.second));
}

DW_INLINE int64_t dw_add_wide(int64_t sum, int32_t a, int32_t b)
{
    return (int64_t)((uint64_t)sum + (uint64_t)((int64_t)a * b)); /* It wraps, as the instruction does. */
}

DW_INLINE int64_t dw_add_long(int64_t sum, int32_t a, int32_t b)
{
    return sum + a * b;
}

DW_INLINE int32_t dw_high(int32_t a, int32_t b)
{
    return (int32_t)((int64_t)a * b >> 32);
}

DW_INLINE int32_t dw_add_high(int32_t sum, int32_t a, int32_t b)
{
    return (int32_t)((uint32_t)sum + (uint32_t)dw_high(a, b)); /* It wraps, as the instruction does. */
}

DW_INLINE int32_t dw_clamp16(int32_t value)
{
    return value < INT16_MIN ? INT16_MIN : value > INT16_MAX ? INT16_MAX : value;
}

DW_INLINE int32_t dw_clamp_unsigned16(int32_t value)
{
    return value < 0 ? 0 : value > UINT16_MAX ? UINT16_MAX : value;
}

DW_INLINE uint32_t dw_excess(int32_t max_count, int32_t counts)
{
    return (uint32_t)(counts + max_count) >= 2 * (uint32_t)max_count;
}

DW_INLINE uint32_t dw_reversed(uint32_t value, uint32_t bits)
{
    value = (value & 0x00FF) << 8 | (value >> 8 & 0x00FF);
    value = (value & 0x0F0F) << 4 | (value >> 4 & 0x0F0F);
    value = (value & 0x3333) << 2 | (value >> 2 & 0x3333);
    value = (value & 0x5555) << 1 | (value >> 1 & 0x5555);
    return value >> (16 - bits);
}
#endif

#endif
