/* A sliding window: samples are summed into rows, and each new row ends a record. */
#ifndef DW_SLIDING_H
#define DW_SLIDING_H

#include "dw_heat_balance.h"
#include "dw_intake.h"

typedef struct {
    uint32_t rows, channels, row_samples;
    dw_by_channel lowest, highest, min_span;
} dw_sliding;

/* Adds one channel's value, and returns whether that completes a sample. The sample may end a record. */
DW_INLINE bool dw_sliding_add(const dw_sliding *stage, dw_intake *intake, dw_filling *filling, int16_t *window,
                              int32_t value)
{
    if (value < dw_of_channel(stage->lowest, filling->channel) ||
        value > dw_of_channel(stage->highest, filling->channel))
        filling->clipped = true;
    DW_BARRIER(); /* The two barriers keep few values in registers, which saves stack. */
    int16_t *sum = window + filling->rows * stage->channels + filling->channel;
    *sum = (int16_t)(*sum + value);
    DW_BARRIER();
    if (++filling->channel < stage->channels)
        return false;
    filling->channel = 0;
    if (++filling->samples == stage->row_samples) {
        filling->samples = 0;
        if (filling->clipped || ++filling->rows == stage->rows)
            dw_intake_close(intake, filling->clipped ? DW_REASON_CLIPPED : DW_REASON_NONE);
    }
    return true;
}

/* Returns false if one of the channels `first` to `last` is stuck. */
DW_INLINE bool dw_sliding_varies(const dw_sliding *stage, const int16_t *window, uint32_t first, uint32_t last)
{
    for (uint32_t channel = first; channel < last; channel++) {
        int32_t lowest = window[channel], highest = lowest;
        for (uint32_t at = channel; at < stage->rows * stage->channels; at += stage->channels) {
            lowest = window[at] < lowest ? window[at] : lowest;
            highest = window[at] > highest ? window[at] : highest;
        }
        if (highest - lowest <= dw_of_channel(stage->min_span, channel))
            return false;
    }
    return true;
}

/* Drops the oldest row of a full window, or all rows of an abandoned one. */
DW_INLINE void dw_sliding_advance(const dw_sliding *stage, dw_filling *filling, int16_t *window)
{
    const uint32_t kept = filling->rows == stage->rows ? stage->rows - 1 : 0;
    for (uint32_t at = 0; at < stage->rows * stage->channels; at++)
        window[at] = at < kept * stage->channels ? window[at + stage->channels] : 0;
    filling->rows = (uint8_t)kept;
    filling->samples = 0;
    filling->clipped = false;
}

#endif
