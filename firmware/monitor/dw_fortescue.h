/* Instantaneous symmetrical components of three phases. */
#ifndef DW_FORTESCUE_H
#define DW_FORTESCUE_H

#include "dw_math.h"

typedef struct {
    const int16_t *matrix; /* [output][phase] */
    uint32_t shift;
    bool wide;
} dw_fortescue;

/* Samples `first` to `last`. False if any value saturates. */
DW_INLINE bool dw_fortescue_apply(const dw_fortescue *stage, const void *phases, int16_t *components, uint32_t first,
                                  uint32_t last)
{
    bool exact = true;
    for (uint32_t time = first; time < last; time++) {
        for (uint32_t output = 0; output < 3; output++) {
            int64_t sum = (int64_t)1 << (stage->shift - 1);
            DW_UNROLL
            for (uint32_t phase = 0; phase < 3; phase++)
                sum += (int64_t)stage->matrix[3 * output + phase] * dw_value(phases, stage->wide, 3 * time + phase);
            sum >>= stage->shift;
            components[3 * time + output] = dw_saturate16(sum);
            exact &= components[3 * time + output] == sum;
        }
    }
    return exact;
}

#endif
