/* The record that the acquisition `half_waves` gives to the rule `latch`: each switch's features, and then the mode. */
#ifndef DW_STRIDES_H
#define DW_STRIDES_H

#include "dw_math.h"

enum { DW_LEGS = 3, DW_SWITCHES = 6, DW_LATEST = 8, DW_IDLE = 9, DW_FEATURES = 10 };
enum { DW_BLIND, DW_FORWARDS, DW_BACKWARDS, DW_CALM };

DW_INLINE int32_t dw_larger(int32_t a, int32_t b)
{
    return a > b ? a : b;
}

DW_INLINE int32_t dw_smaller(int32_t a, int32_t b)
{
    return a < b ? a : b;
}

/* Saturates to the range of a signed integer whose most negative value is `-limit`. */
DW_INLINE int32_t dw_clamp_to(int32_t value, int32_t limit)
{
    return value < -limit ? -limit : value > limit - 1 ? limit - 1 : value;
}

#endif
