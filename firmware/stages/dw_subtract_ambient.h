/* Temperature rises: the first channel is the ambient, and is subtracted from each of the others. */
#ifndef DW_SUBTRACT_AMBIENT_H
#define DW_SUBTRACT_AMBIENT_H

#include "dw_fixed.h"
#include "dw_reference.h"

#define DW_WINDOW_MEAN_BITS 12 /* the fractional bits of a learned mean, and of a share of the window */
#define DW_WINDOW_MAX_SHIFT 16

typedef struct {
    uint32_t steps, channels; /* of a record, with the ambient */
    int32_t lowest, highest, min_rise;
    int32_t idle_rise;  /* With 0 the machine never counts as idle. */
    int32_t max_drop;   /* from the second channel to the third */
    int32_t step_share; /* of the way from the first time step to the last; 0 if the stage takes no reference */
    bool corrects;      /* The unit's imbalance follows the means in its reference. See dw_heat_balance.h. */
} dw_subtract_ambient;

DW_INLINE dw_reason dw_subtract_ambient_check(const dw_subtract_ambient *stage, const int16_t *record)
{
    const int16_t *line = record + (stage->steps - 1) * stage->channels;
    bool idle = line[1] - line[0] < stage->idle_rise;
    for (uint32_t channel = 1; channel < stage->channels; channel++) {
        if (line[channel] - line[0] < stage->min_rise)
            return DW_REASON_OPEN;
        idle = idle || line[channel] > line[1];
    }
    const bool overloaded = stage->channels > 2 && stage->max_drop < 1 << 16 && line[1] - line[2] > stage->max_drop;
    if (line[0] < stage->lowest || line[0] > stage->highest || overloaded)
        return DW_REASON_OPERATING_POINT;
    return stage->idle_rise && idle ? DW_REASON_IDLE : DW_REASON_NONE;
}

/* Takes the record's first and last time step into the means in `learned`, which is a commissioning record. The weight
 * is a power of two near one over the count, so that this needs no division. */
DW_INLINE dw_reason dw_subtract_ambient_learn(const dw_subtract_ambient *stage, const dw_record_format *format,
                                              const int16_t *record, int32_t imbalance, int32_t *learned)
{
    int32_t *means = learned + DW_REFERENCE_HEADER_WORDS;
    const uint32_t count = (uint32_t)learned[DW_REFERENCE_COUNT_WORD] + 1;
    uint32_t shift = 0, crc;
    while (count >> shift > 1 && shift < DW_WINDOW_MAX_SHIFT)
        shift++;
    for (uint32_t i = 0; i < 2 * stage->channels; i++) {
        const int32_t value = record[i < stage->channels ? i : i + (stage->steps - 2) * stage->channels];
        means[i] += (value * (1 << DW_WINDOW_MEAN_BITS) - means[i]) >> shift;
    }
    if (stage->corrects)
        means[2 * stage->channels] = imbalance;
    dw_reference_seal(format, means, count, &crc, 0, format->values);
    return DW_REASON_LEARNING;
}

/* Gives `count` time steps from `first` on. A single one may overwrite the record's first. With a reference, each
 * temperature is first reduced by the unit's own at that time step, and the ambient's change follows the rises. */
DW_INLINE void dw_subtract_ambient_apply(const dw_subtract_ambient *stage, const int16_t *record, const int32_t *means,
                                         int32_t imbalance, int16_t *rises, uint32_t first, uint32_t count)
{
    const uint32_t channels = stage->channels;
    const int32_t drift = stage->corrects && means[2 * channels] ? imbalance - means[2 * channels] : 0;
    for (uint32_t time = first; time != first + count; time++) {
        int32_t ambient = 0;
        for (uint32_t at = 0; at < channels + (stage->step_share != 0); at++) {
            int32_t value = ambient;
            if (at < channels) {
                value = record[time * channels + at] - ambient - (at == 1 ? drift : 0);
                if (stage->step_share) {
                    const int32_t slope = (means[channels + at] - means[at]) >> DW_WINDOW_MEAN_BITS;
                    value -= (means[at] + slope * (int32_t)time * stage->step_share) >> DW_WINDOW_MEAN_BITS;
                }
            }
            if (at == 0)
                ambient = value;
            else
                *rises++ = (int16_t)dw_clamp16(value);
        }
    }
}

#endif
