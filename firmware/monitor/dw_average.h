/* Coherent averaging: each sample is added to its bin of the period that the controller last marked.
 * The monitor's file defines DW_CARRY. host/phases/average.py chooses it so that no sum can overflow. */
#ifndef DW_AVERAGE_H
#define DW_AVERAGE_H

#include "dw_intake.h"
#include "dw_steadiness.h"

typedef struct {
    uint32_t bins, channels, cycle_periods;
    uint32_t period_samples;     /* used after each mark */
    uint32_t max_period_samples; /* one more, where a period is not a whole number of samples */
    int32_t max_count;
    uint32_t fraction_bits;
    const dw_steadiness *steadiness; /* NULL if it is not checked */
} dw_average;

/* A bin's sum is its low word plus 2^32 times its carry, both signed. The means take the place of the low words. */
typedef struct {
    int32_t *lows;
    DW_CARRY *carries;
    dw_steadiness_state *steadiness;
} dw_totals;

DW_INLINE void dw_average_clear(const dw_average *average, dw_averaging *now, dw_totals totals)
{
    now->started = now->clipped = false;
    now->period = 0;
    memset(totals.lows, 0, average->bins * average->channels * sizeof *totals.lows);
    memset(totals.carries, 0, average->bins * average->channels * sizeof *totals.carries);
    if (average->steadiness)
        memset(totals.steadiness, 0, sizeof *totals.steadiness);
}

/* The samples in the next bin: from 1 to 32768, so that one period's share of a bin fits int32.
 * `spill` starts at 0, and is how far the bin's edge lies past a whole sample, in steps of 1 / bins. */
DW_INLINE uint32_t dw_next_bin_samples(const dw_average *average, uint32_t *spill)
{
    *spill += average->period_samples % average->bins;
    if (*spill < average->bins)
        return average->period_samples / average->bins;
    *spill -= average->bins;
    return average->period_samples / average->bins + 1;
}

#if DW_SIMD
/* Two samples are one word for each channel. Returns non-zero if any count is clipped. */
DW_INLINE uint32_t dw_add_two_samples(const dw_average *average, int32_t *sums, const int16_t **samples)
{
    /* Raised by max_count, a sound count is an unsigned halfword below 2 * max_count. */
    const uint32_t raise = (uint32_t)average->max_count * 0x10001u, ceiling = 2 * raise - 0x10001u;
    uint32_t excess = 0;
    dw_pair pairs[DW_MAX_CHANNELS];
    DW_UNROLL
    for (uint32_t word = 0; word < average->channels; word++)
        pairs[word] = dw_next_pair(samples);
    DW_UNROLL
    for (uint32_t word = 0; word < average->channels; word++) {
        int32_t *lower = &sums[2 * word % average->channels], *upper = &sums[(2 * word + 1) % average->channels];
        *lower += (int16_t)pairs[word];
        *upper += pairs[word] >> 16;
        excess |= __uqsub16(__uadd16((uint32_t)pairs[word], raise), ceiling);
    }
    return excess;
}
#endif

/* Returns non-zero if any count is clipped. */
DW_INLINE uint32_t dw_add_sample(const dw_average *average, int32_t *sums, const int16_t **samples)
{
    uint32_t beyond = 0;
    DW_UNROLL
    for (uint32_t channel = 0; channel < average->channels; channel++) {
        const int32_t count = *(*samples)++;
        sums[channel] += count;
        /* The top bit is set if the count is at or beyond either end. */
        beyond |= (uint32_t)(average->max_count - 1 - (count ^ count >> 31));
    }
    return beyond >> 31;
}

/* Adds `count` samples to one bin. Returns non-zero if any count is clipped. */
DW_INLINE uint32_t dw_add_to_bin(const dw_average *average, dw_totals totals, uint32_t bin, const int16_t **samples,
                                 uint32_t count)
{
    const int16_t *end = *samples + count * average->channels;
    int32_t sums[DW_MAX_CHANNELS] = {0};
    uint32_t clipped = 0;
#if DW_SIMD
    if (count % 2)
        clipped = dw_add_sample(average, sums, samples);
    while (*samples != end)
        clipped |= dw_add_two_samples(average, sums, samples);
#else
    while (*samples != end)
        clipped |= dw_add_sample(average, sums, samples);
#endif
    int32_t *lows = totals.lows + bin * average->channels;
    DW_UNROLL
    for (uint32_t channel = 0; channel < average->channels; channel++) {
        if (__builtin_expect(__builtin_add_overflow(lows[channel], sums[channel], &lows[channel]), 0)) {
            DW_CARRY *carry = &totals.carries[bin * average->channels + channel];
            *carry = (DW_CARRY)(*carry + (sums[channel] < 0 ? -1 : 1));
        }
        if (average->steadiness)
            totals.steadiness->quarters[(4 * bin + 3) / average->bins][channel] += sums[channel];
    }
    return clipped;
}

DW_INLINE void dw_add_to_bins(const dw_average *average, dw_averaging *now, dw_totals totals, const int16_t *samples,
                              uint32_t count)
{
    uint32_t bin = now->bin, left = now->bin_left;
    for (;; bin++) {
        if (dw_add_to_bin(average, totals, bin, &samples, dw_least(count, left)))
            now->clipped = true;
        if (count <= left)
            break;
        count -= left;
        left = dw_next_bin_samples(average, &now->spill);
    }
    now->bin = bin;
    now->bin_left = left - count;
}

/* Takes samples up to the one that completes or abandons the record, and returns how many. */
DW_INLINE uint32_t dw_average_push(const dw_average *average, dw_intake *intake, dw_averaging *now, dw_totals totals,
                                   const int16_t *samples, uint32_t count, bool starts_period)
{
    if (starts_period) {
        if (now->started && now->sample < average->period_samples) {
            dw_intake_close(intake, DW_REASON_LOST_SYNC);
            return 1;
        }
        now->started = true;
        now->sample = now->bin = now->spill = 0;
        now->bin_left = dw_next_bin_samples(average, &now->spill);
    } else if (!now->started) {
        return count;
    }
    const uint32_t before = now->sample, room = average->max_period_samples - before;
    if (before < average->period_samples) {
        const uint32_t used = dw_least(count, average->period_samples - before);
        dw_add_to_bins(average, now, totals, samples, used);
        if (before + used == average->period_samples) {
            if (++now->period % average->cycle_periods == 0 && average->steadiness)
                dw_steadiness_end_cycle(average->steadiness, totals.steadiness);
            if (now->period == now->periods) {
                dw_intake_close(intake, DW_REASON_NONE);
                return used;
            }
        }
    }
    if (count > room) {
        dw_intake_close(intake, DW_REASON_LOST_SYNC);
        return room + 1;
    }
    now->sample = before + count;
    return count;
}

/* The means of bins `first` to `last`, with halves rounded away from zero. */
DW_INLINE void dw_average_means(const dw_average *average, dw_totals totals, uint32_t periods, uint32_t first,
                                uint32_t last)
{
    uint32_t spill = first * (average->period_samples % average->bins) % average->bins;
    for (uint32_t bin = first; bin < last; bin++) {
        const uint64_t terms = (uint64_t)dw_next_bin_samples(average, &spill) * periods;
        for (uint32_t i = bin * average->channels; i < (bin + 1) * average->channels; i++) {
            const int64_t sum = totals.carries[i] * ((int64_t)1 << 32) + totals.lows[i];
            const uint32_t size = (uint32_t)((((uint64_t)dw_size(sum) << average->fraction_bits) + terms / 2) / terms);
            totals.lows[i] = (int32_t)(sum < 0 ? 0 - size : size);
        }
    }
}

/* What the samples of a complete record showed. */
DW_INLINE dw_reason dw_average_reason(const dw_average *average, const dw_averaging *now, dw_totals totals)
{
    if (now->clipped)
        return DW_REASON_CLIPPED;
    return average->steadiness ? dw_steadiness_reason(average->steadiness, totals.steadiness) : DW_REASON_NONE;
}

#endif
