/* Coherent averaging: each sample is added to its bin of the period that the controller last marked. */
#ifndef DW_AVERAGE_H
#define DW_AVERAGE_H

#include "dw_intake.h"

typedef struct {
    uint32_t bins, channels;
    uint32_t period_samples;     /* used after each mark */
    uint32_t max_period_samples; /* one more, where a period is not a whole number of samples */
    int32_t max_count;
    uint32_t fraction_bits;
} dw_average;

/* The means take the place of the sums. */
typedef int64_t __attribute__((may_alias)) dw_sum;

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
DW_INLINE uint32_t dw_add_to_bin(const dw_average *average, dw_sum *bin, const int16_t **samples, uint32_t count)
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
    DW_UNROLL
    for (uint32_t channel = 0; channel < average->channels; channel++)
        bin[channel] += sums[channel];
    return clipped;
}

DW_INLINE void dw_add_to_bins(const dw_average *average, dw_intake *intake, dw_sum *sums, const int16_t *samples,
                              uint32_t count)
{
    dw_sum *bin = sums + intake->bin * average->channels;
    uint32_t left = intake->bin_left;
    for (;;) {
        const uint32_t run = dw_least(count, left);
        if (dw_add_to_bin(average, bin, &samples, run))
            intake->clipped = true;
        if (count <= left)
            break;
        count -= left;
        bin += average->channels;
        left = dw_next_bin_samples(average, &intake->spill);
    }
    intake->bin = (uint32_t)(bin - sums) / average->channels;
    intake->bin_left = left - count;
}

DW_INLINE void dw_lose_sync(dw_intake *intake)
{
    intake->lost_sync = true;
    dw_intake_close(intake);
}

/* Takes samples up to the one that completes or abandons the record, and returns how many. */
DW_INLINE uint32_t dw_average_push(const dw_average *average, dw_intake *intake, dw_sum *sums, uint32_t periods,
                                   const int16_t *samples, uint32_t count, bool starts_period)
{
    if (starts_period) {
        if (intake->started && intake->sample < average->period_samples) {
            dw_lose_sync(intake);
            return 1;
        }
        intake->started = true;
        intake->sample = intake->bin = intake->spill = 0;
        intake->bin_left = dw_next_bin_samples(average, &intake->spill);
    } else if (!intake->started) {
        return count;
    }
    const uint32_t before = intake->sample, room = average->max_period_samples - before;
    if (before < average->period_samples) {
        const uint32_t used = dw_least(count, average->period_samples - before);
        dw_add_to_bins(average, intake, sums, samples, used);
        if (before + used == average->period_samples && ++intake->period == periods) {
            dw_intake_close(intake);
            return used;
        }
    }
    if (count > room) {
        dw_lose_sync(intake);
        return room + 1;
    }
    intake->sample = before + count;
    return count;
}

/* The means of bins `first` to `last`, with halves rounded away from zero. `means` may start where `sums` does. */
DW_INLINE void dw_average_means(const dw_average *average, const dw_sum *sums, uint32_t periods, int32_t *means,
                                uint32_t first, uint32_t last)
{
    uint32_t spill = first * (average->period_samples % average->bins) % average->bins;
    for (uint32_t bin = first; bin < last; bin++) {
        const uint64_t terms = (uint64_t)dw_next_bin_samples(average, &spill) * periods;
        for (uint32_t i = bin * average->channels; i < (bin + 1) * average->channels; i++) {
            const int64_t sum = sums[i];
            const uint64_t scaled = ((uint64_t)(sum < 0 ? -sum : sum) << average->fraction_bits) + terms / 2;
            /* A short average stays within the core's own division. */
            const int32_t size =
                (int32_t)((scaled | terms) >> 32 ? scaled / terms : (uint32_t)scaled / (uint32_t)terms);
            means[i] = sum < 0 ? -size : size;
        }
    }
}

#endif
