#include <stdint.h>
#include <string.h>

#include "../runtime/dw_intrinsics.h"

#ifdef __ARM_FEATURE_UNALIGNED
#define ALIGNMENT 1
#else
#define ALIGNMENT 4
#endif

/* The widest unit that the core moves in one instruction, at the least alignment at which it can. */
typedef uint32_t __attribute__((may_alias, aligned(ALIGNMENT))) word;

/* Copies upwards, which memmove relies on. */
void *memcpy(void *to, const void *from, size_t bytes)
{
    uint8_t *out = to;
    const uint8_t *in = from;
    if (((uintptr_t)out | (uintptr_t)in) % ALIGNMENT == 0) {
        for (; bytes >= 16; bytes -= 16, in += 16, out += 16) {
            const word *source = (const word *)in;
            uint32_t a = source[0], b = source[1], c = source[2], d = source[3];
            word *target = (word *)out;
            target[0] = a, target[1] = b, target[2] = c, target[3] = d;
            DW_OPAQUE(bytes); /* GCC would otherwise work out again where each loop ends, which takes 70 bytes. */
        }
        for (; bytes >= 4; bytes -= 4, in += 4, out += 4) {
            *(word *)out = *(const word *)in;
            DW_OPAQUE(bytes);
        }
    }
    while (bytes--)
        *out++ = *in++;
    return to;
}

void *memmove(void *to, const void *from, size_t bytes)
{
    if ((uintptr_t)to - (uintptr_t)from >= bytes)
        return memcpy(to, from, bytes);
    while (bytes--)
        ((uint8_t *)to)[bytes] = ((const uint8_t *)from)[bytes];
    return to;
}

void *memset(void *to, int value, size_t bytes)
{
    uint8_t *out = to;
    for (; bytes && (uintptr_t)out % 4; bytes--)
        *out++ = (uint8_t)value;
    for (uint32_t pattern = (uint8_t)value * 0x01010101u; bytes >= 4; bytes -= 4, out += 4)
        *(word *)out = pattern;
    while (bytes--)
        *out++ = (uint8_t)value;
    return to;
}
