/* The frequency and the sequence phasors of a three-phase fundamental. */
#ifndef DW_FUNDAMENTAL_H
#define DW_FUNDAMENTAL_H

#include "dw_angle.h"
#include "dw_axes.h"

#define DW_PHASOR_BITS 8
#define DW_MAX_PRODUCTS 2048
#define DW_CHUNK_SAMPLES 2048

typedef struct {
    const dw_axes *axes;
    uint32_t frame, weight;   /* the samples, and the whole window's sum */
    uint32_t lowest, highest; /* of the fundamental's step, its angle from one sample to the next */
    uint32_t stride, lag_count;
    const uint16_t *lags; /* none if the step is fixed */
    const int16_t *window, *wave;
} dw_fundamental;

/* What is known so far of one frame. Angles are those at its first sample. */
typedef struct {
    int64_t sums[3][2]; /* of each axis times the windowed cosine, and sine */
    uint64_t power;
    int32_t means[3]; /* of the sources, and once all three are known of the axes */
    uint32_t step;
    dw_complex zero, positive, negative;
} dw_phasors;

DW_INLINE void dw_find_offset(const dw_fundamental *stage, const int16_t *frame, dw_phasors *found, uint32_t source)
{
    const dw_axes *axes = stage->axes;
    int32_t *means = found->means;
    if (source == 0) {
        memset(found, 0, sizeof *found);
        found->step = stage->lag_count ? 0 : stage->lowest;
    }
    means[source] =
        dw_weighted_mean(frame + axes->sources[source], axes->channels, stage->frame, stage->window, stage->weight);
    if (source == 2) {
        const int32_t a = means[0], b = means[1], c = means[2];
        DW_UNROLL
        for (uint32_t axis = 0; axis < 3; axis++)
            means[axis] = dw_project(axes, axis, a, b, c);
    }
}

DW_INLINE int32_t dw_swing(const dw_fundamental *stage, const dw_phasors *found, uint32_t axis, const int16_t *sample)
{
    return dw_clamp16(dw_axis(stage->axes, axis, sample) - found->means[axis]);
}

/* How far the space vector turns in a lag. A longer lag refines the step, and the shorter has told its whole turns. */
DW_INLINE void dw_refine_step(const dw_fundamental *stage, const int16_t *frame, dw_phasors *found, uint32_t number)
{
    const uint32_t lag = stage->lags[number], channels = stage->axes->channels;
    const uint32_t end = dw_least(stage->frame - lag, DW_MAX_PRODUCTS * stage->stride) * channels;
    int64_t real = 0, imaginary = 0;
    for (uint32_t at = 0; at < end; at += stage->stride * channels) {
        const int16_t *now = frame + at, *later = now + lag * channels;
        const int32_t x = dw_swing(stage, found, DW_ALPHA, now), y = dw_swing(stage, found, DW_BETA, now);
        const int32_t later_x = dw_swing(stage, found, DW_ALPHA, later),
                      later_y = dw_swing(stage, found, DW_BETA, later);
        real = dw_add_long(dw_add_long(real, later_x, x), later_y, y);
        imaginary = dw_add_long(dw_add_long(imaginary, later_y, x), later_x, -y);
    }
    found->step += (uint32_t)((int32_t)(dw_angle_of(stage->wave, real, imaginary) - found->step * lag) / (int32_t)lag);
    if (number + 1 == stage->lag_count && found->step >> 31)
        found->step = -found->step;
}

DW_INLINE dw_complex dw_carrier(const dw_fundamental *stage, uint32_t time, uint32_t step, int32_t *weight)
{
    const dw_complex unit = dw_unit(stage->wave, time * step);
    *weight = stage->window[dw_least(time, stage->frame - 1 - time)];
    return (dw_complex){(*weight * unit.real + 0x4000) >> 15, (*weight * unit.imaginary + 0x4000) >> 15};
}

DW_INLINE void dw_correlate(const dw_fundamental *stage, const int16_t *frame, dw_phasors *found, uint32_t chunk)
{
    const int32_t *zero_row = stage->axes->matrix;
    const uint32_t end = dw_least((chunk + 1) * DW_CHUNK_SAMPLES, stage->frame);
    for (uint32_t time = chunk * DW_CHUNK_SAMPLES; time < end; time++) {
        int32_t weight;
        const dw_complex carrier = dw_carrier(stage, time, found->step, &weight);
        uint32_t power = 0;
        DW_UNROLL
        for (uint32_t axis = zero_row[2] ? DW_ZERO : DW_ALPHA; axis < 3; axis++) {
            const int32_t value = dw_swing(stage, found, axis, frame + time * stage->axes->channels);
            found->sums[axis][0] = dw_add_long(found->sums[axis][0], value, carrier.real);
            found->sums[axis][1] = dw_add_long(found->sums[axis][1], value, carrier.imaginary);
            power += axis == DW_ZERO ? 0 : (uint32_t)(value * value);
        }
        found->power += (uint64_t)power * (uint32_t)weight;
    }
}

DW_INLINE dw_reason dw_conclude(const dw_fundamental *stage, dw_phasors *found)
{
    int32_t parts[3][2];
    for (uint32_t i = 0; i < 6; i++)
        parts[i / 2][i % 2] = (int32_t)(found->sums[i / 2][i % 2] * (1 << DW_PHASOR_BITS) / stage->weight);
    const int32_t *zero = parts[DW_ZERO], *alpha = parts[DW_ALPHA], *beta = parts[DW_BETA];
    found->zero = (dw_complex){2 * zero[0], -2 * zero[1]};
    found->positive = (dw_complex){alpha[0] + beta[1], beta[0] - alpha[1]};
    found->negative = (dw_complex){alpha[0] - beta[1], -beta[0] - alpha[1]};
    const uint64_t forward = dw_square_size(found->positive.real, found->positive.imaginary);
    const uint64_t backward = dw_square_size(found->negative.real, found->negative.imaginary);
    const uint64_t power = found->power / stage->weight << 2 * DW_PHASOR_BITS;
    if (found->step < stage->lowest || found->step > stage->highest || 4 * (forward + backward) <= power)
        return DW_REASON_OPERATING_POINT;
    return backward > 4 * forward ? DW_REASON_SWAPPED : DW_REASON_NONE;
}

DW_INLINE uint32_t dw_fundamental_items(const dw_fundamental *stage)
{
    return 3 + stage->lag_count + (stage->frame + DW_CHUNK_SAMPLES - 1) / DW_CHUNK_SAMPLES;
}

/* A frame has an item for each source's offset, each lag and each chunk. Only the last can refuse. */
DW_INLINE dw_reason dw_fundamental_item(const dw_fundamental *stage, const int16_t *frame, dw_phasors *found,
                                        uint32_t item)
{
    if (item < 3)
        dw_find_offset(stage, frame, found, item);
    else if (item < 3 + stage->lag_count)
        dw_refine_step(stage, frame, found, item - 3);
    else
        dw_correlate(stage, frame, found, item - 3 - stage->lag_count);
    return item + 1 == dw_fundamental_items(stage) ? dw_conclude(stage, found) : DW_REASON_NONE;
}

#endif
