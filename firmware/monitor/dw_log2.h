/* 256 log2(1 + value): exact at powers of two, and a straight line between them. */
#ifndef DW_LOG2_H
#define DW_LOG2_H

#include "dw_math.h"

/* Values `first` to `last`, none of them negative. */
DW_INLINE void dw_log2(const int32_t *values, int32_t *logarithms, uint32_t first, uint32_t last)
{
    for (uint32_t i = first; i < last; i++) {
        const uint32_t value = (uint32_t)values[i] + 1, zeros = (uint32_t)__builtin_clz(value);
        logarithms[i] = (int32_t)(256 * (30 - zeros) + (value << zeros >> 23));
    }
}

#endif
