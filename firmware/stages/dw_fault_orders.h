/* What the envelope's order spectrum shows at the fault orders of a rolling bearing.
 *
 * A height is a bin's power over the noise near it, in sixteenths of an octave. `heights` holds those of each band, and
 * then their mean. Orders are in 256ths of a bin, and a bin is 1 / `turns` of an order.
 */
#ifndef DW_FAULT_ORDERS_H
#define DW_FAULT_ORDERS_H

#include "dw_fft.h"

#define DW_FAULT_PLACES 3       /* the outer race, the inner race and a ball */
#define DW_FAULT_FIRST_SLIP 487 /* the first line tries each order at this many 512ths of its value */
#define DW_FAULT_SLIPS 48
#define DW_FAULT_HARMONICS 4 /* in a comb */
#define DW_FAULT_PROBES 16
#define DW_FAULT_NOISE_BIAS 13 /* from the mean of the logarithm of noise's power to the logarithm of its mean */
#define DW_FAULT_CREST_STEPS 128
#define DW_FAULT_TREND_BINS 2 /* a steady change of level stays within these */
#define DW_FAULT_MAX_DIVISOR 8

typedef struct {
    const dw_fft *fft;
    uint32_t bands, turns;
    uint32_t max_crest, max_comb, max_both, max_surge;
    const int8_t *probes; /* for each, two orders: in sixths of the fault's, in the shaft's and in the cage's */
} dw_fault_orders;

/* In thousandths of the shaft's speed. */
typedef struct {
    uint32_t bpfo, bpfi, bsf;
} dw_bearing;

/* What a record shows, whatever the slip. The monitor's state holds it as 16 bytes. */
typedef struct DW_SHARED {
    uint8_t crest, surge;
    uint8_t free_comb, whole_comb;
    uint8_t combs[DW_FAULT_PLACES];
    /* Beside each highest comb: at the shaft's order, near that, and at a fraction of the comb's own. */
    uint8_t sidebands[DW_FAULT_PLACES][3];
} dw_fault_signs;

/* How far the highest 64th of a band's points lie above their turn's mean, in 32nds of an octave. */
DW_INLINE uint8_t dw_fault_orders_crest(const dw_fault_orders *stage, const int16_t *values, uint16_t *histogram)
{
    const uint32_t points = stage->fft->size / stage->turns, highest = stage->fft->size / 64;
    memset(histogram, 0, DW_FAULT_CREST_STEPS * sizeof *histogram);
    for (uint32_t turn = 0; turn < stage->turns; turn++, values += points * stage->bands) {
        uint32_t sum = 0; /* The logarithms are never negative. */
        DW_UNROLL_4
        for (uint32_t point = 0; point < points; point++)
            sum += (uint16_t)values[point * stage->bands];
        DW_UNROLL_4
        for (uint32_t point = 0; point < points; point++) {
            const int32_t above = (values[point * stage->bands] - (int32_t)(sum / points)) >> 4;
            if (above > 0)
                histogram[dw_min((uint32_t)above, DW_FAULT_CREST_STEPS - 1)]++;
        }
    }
    uint32_t sum = 0;
    for (uint32_t step = DW_FAULT_CREST_STEPS - 1, left = highest; step && left; step--) {
        const uint32_t count = dw_min(histogram[step], left);
        sum += count * step;
        left -= count;
    }
    return (uint8_t)(2 * sum / highest);
}

/* After the FFT, each bin's level over the mean level of the nearest two orders. */
DW_INLINE void dw_fault_orders_heights(const dw_fault_orders *stage, const int32_t *work, uint16_t *levels,
                                       uint8_t *heights)
{
    const uint32_t bins = stage->fft->size / 2, reach = stage->turns;
    uint32_t total = 0;
    for (uint32_t bin = 0; bin < bins; bin++) {
        const uint64_t power = dw_fft_power(stage->fft, work, bin) | 32;
        const uint32_t bits = 64 - DW_LEADING_ZEROS64(power);
        levels[bin] = (uint16_t)(16 * bits + (power >> (bits - 5)));
    }
    for (uint32_t bin = 0; bin < 2 * reach; bin++)
        total += levels[bin];
    for (uint32_t bin = 0; bin < bins; bin++) {
        if (bin > reach && bin + reach <= bins)
            total = total + levels[bin + reach - 1] - levels[bin - reach - 1];
        const int32_t height = levels[bin] - (int32_t)(total / (2 * reach)) - DW_FAULT_NOISE_BIAS;
        heights[bin] = (uint8_t)(height < 0 ? 0 : dw_min((uint32_t)height, UINT8_MAX));
    }
}

/* How far the first two orders lie above the next two. */
DW_INLINE uint8_t dw_fault_orders_surge(const dw_fault_orders *stage, const uint16_t *levels)
{
    const uint32_t span = 2 * stage->turns;
    int32_t lead = 0;
    for (uint32_t bin = DW_FAULT_TREND_BINS; bin < DW_FAULT_TREND_BINS + span; bin++)
        lead += levels[bin] - levels[bin + span];
    return (uint8_t)(lead < 0 ? 0 : dw_min((uint32_t)lead / span, UINT8_MAX));
}

DW_INLINE void dw_fault_orders_raise(uint8_t *highest, uint32_t value)
{
    if (value > *highest)
        *highest = (uint8_t)value;
}

/* Items `first` to `last`. Each band has one for each step of the FFT, one for its heights and one for its crest. */
DW_INLINE void dw_fault_orders_bands(const dw_fault_orders *stage, const int16_t *record, int32_t *work,
                                     uint16_t *levels, uint8_t *heights, dw_fault_signs *signs, uint32_t first,
                                     uint32_t last)
{
    const uint32_t steps = dw_fft_steps(stage->fft);
    for (uint32_t item = first; item < last; item++) {
        const uint32_t band = item / (steps + 2), step = item % (steps + 2);
        if (step < steps) {
            dw_fft_step(stage->fft, record + band, stage->bands, work, step);
        } else if (step == steps) {
            dw_fault_orders_heights(stage, work, levels, heights + band * (stage->fft->size / 2));
            dw_fault_orders_raise(&signs->surge, dw_fault_orders_surge(stage, levels));
        } else {
            dw_fault_orders_raise(&signs->crest, dw_fault_orders_crest(stage, record + band, levels));
        }
    }
}

DW_INLINE uint32_t dw_fault_orders_at(const dw_fault_orders *stage, const uint8_t *heights, uint32_t order)
{
    const uint32_t bin = (order + 128) >> 8;
    return bin < stage->fft->size / 2 ? heights[bin] : 0;
}

/* The sum of the heights at an order's first harmonics. */
DW_INLINE uint32_t dw_fault_orders_comb(const dw_fault_orders *stage, const uint8_t *heights, uint32_t order)
{
    uint32_t sum = 0;
    DW_UNROLL
    for (uint32_t harmonic = 1; harmonic <= DW_FAULT_HARMONICS; harmonic++)
        sum += dw_fault_orders_at(stage, heights, harmonic * order);
    return sum;
}

/* The distance to the nearest whole order. */
DW_INLINE uint32_t dw_fault_orders_off_whole(const dw_fault_orders *stage, uint32_t order)
{
    const uint32_t one = 256 * stage->turns;
    return dw_min(order % one, one - order % one);
}

/* A place's order at one slip. */
DW_INLINE uint32_t dw_fault_orders_order(const dw_fault_orders *stage, dw_bearing bearing, uint32_t place,
                                         uint32_t slip)
{
    const uint32_t nominal[DW_FAULT_PLACES] = {bearing.bpfo, bearing.bpfi, 2 * bearing.bsf};
    return nominal[place] * stage->turns * (DW_FAULT_FIRST_SLIP + slip) / 2000;
}

/* The mean height at one spacing from an order's first two harmonics, and at that spacing and twice it. */
DW_INLINE uint32_t dw_fault_orders_sidebands(const dw_fault_orders *stage, const uint8_t *heights, uint32_t order,
                                             uint32_t spacing)
{
    uint32_t sum = 0;
    for (uint32_t times = 1; times <= 2; times++) {
        sum += dw_fault_orders_at(stage, heights, times * spacing);
        sum += dw_fault_orders_at(stage, heights, times * order + spacing);
        sum += dw_fault_orders_at(stage, heights, (uint32_t)dw_abs((int32_t)(times * order) - (int32_t)spacing));
    }
    return sum / 6;
}

/* Finds the slip with a place's highest comb, and the sidebands there. */
DW_INLINE void dw_fault_orders_place(const dw_fault_orders *stage, const uint8_t *mean, dw_bearing bearing,
                                     uint32_t place, dw_fault_signs *signs)
{
    uint32_t highest = 0, best = 0;
    for (uint32_t slip = 0; slip < DW_FAULT_SLIPS; slip++) {
        const uint32_t order = dw_fault_orders_order(stage, bearing, place, slip);
        const uint32_t comb = dw_fault_orders_comb(stage, mean, order);
        if (!slip || comb > highest) {
            highest = comb;
            best = order;
        }
    }
    signs->combs[place] = (uint8_t)(highest / DW_FAULT_HARMONICS);
    uint8_t *sidebands = signs->sidebands[place];
    /* In 128ths of an order. Within 2 the speed is right, and beyond 4 it is wrong. */
    for (int32_t off = -32; off < 39; off++) {
        const uint32_t distance = (uint32_t)dw_abs(off), spacing = 2 * stage->turns * (uint32_t)(128 + off);
        if (distance <= 2 || distance > 4)
            dw_fault_orders_raise(sidebands + (distance > 4), dw_fault_orders_sidebands(stage, mean, best, spacing));
    }
    for (uint32_t divisor = 2; divisor <= DW_FAULT_MAX_DIVISOR; divisor++)
        dw_fault_orders_raise(sidebands + 2, dw_fault_orders_sidebands(stage, mean, best, best / divisor));
}

/* Fills in the mean of the bands, and finds its combs. */
DW_INLINE void dw_fault_orders_join(const dw_fault_orders *stage, uint8_t *heights, dw_bearing bearing,
                                    dw_fault_signs *signs)
{
    const uint32_t bins = stage->fft->size / 2, one = 256 * stage->turns;
    uint8_t *mean = heights + stage->bands * bins;
    for (uint32_t bin = 0; bin < bins; bin++) {
        uint32_t sum = 0;
        DW_UNROLL
        for (uint32_t band = 0; band < stage->bands; band++)
            sum += heights[band * bins + bin];
        mean[bin] = (uint8_t)(sum / stage->bands);
    }
    uint32_t highest = 0;
    for (uint32_t order = one; order < 128 * bins; order += 64) {
        const uint32_t comb = dw_fault_orders_comb(stage, mean, order);
        if (comb > highest && dw_fault_orders_off_whole(stage, order) > 64 + (order >> 7))
            highest = comb;
    }
    signs->free_comb = (uint8_t)(highest / DW_FAULT_HARMONICS);
    for (uint32_t order = one; order <= 2 * one; order += one)
        dw_fault_orders_raise(&signs->whole_comb, dw_fault_orders_comb(stage, mean, order) / DW_FAULT_HARMONICS);
    for (uint32_t place = 0; place < DW_FAULT_PLACES; place++)
        dw_fault_orders_place(stage, mean, bearing, place, signs);
}

DW_INLINE bool dw_fault_orders_impacts(const dw_fault_orders *stage, const dw_fault_signs *signs)
{
    return signs->crest > stage->max_crest || signs->free_comb > stage->max_comb ||
           (uint32_t)signs->crest + signs->free_comb > stage->max_both || signs->surge > stage->max_surge;
}

/* The band whose comb is highest at this order. */
DW_INLINE const uint8_t *dw_fault_orders_best(const dw_fault_orders *stage, const uint8_t *heights, uint32_t order)
{
    const uint8_t *best = heights;
    for (uint32_t band = 0, highest = 0; band < stage->bands; band++, heights += stage->fft->size / 2) {
        const uint32_t comb = dw_fault_orders_comb(stage, heights, order);
        if (comb > highest) {
            highest = comb;
            best = heights;
        }
    }
    return best;
}

DW_INLINE int8_t dw_fault_orders_feature(uint32_t value)
{
    return (int8_t)((int32_t)value - 128);
}

/* The features of each place at one slip. */
DW_INLINE void dw_fault_orders_line(const dw_fault_orders *stage, const uint8_t *heights, dw_bearing bearing,
                                    uint32_t line, const dw_fault_signs *signs, int8_t *row)
{
    const uint32_t size = stage->fft->size, one = 256 * stage->turns;
    const uint32_t cage = one * bearing.bpfo / (bearing.bpfo + bearing.bpfi);
    const uint8_t *mean = heights + stage->bands * (size / 2);
    for (uint32_t place = 0; place < DW_FAULT_PLACES; place++) {
        const uint32_t order = dw_fault_orders_order(stage, bearing, place, line);
        const uint8_t *best = dw_fault_orders_best(stage, heights, order);
        const int8_t *probe = stage->probes;
        for (uint32_t feature = 0; feature < DW_FAULT_PROBES; feature++, row++) {
            uint32_t in_best = 0, in_mean = 0;
            DW_UNROLL
            for (uint32_t side = 0; side < 2; side++, probe += 3) {
                const int32_t beside = (int32_t)one * probe[1] + (int32_t)cage * probe[2];
                const uint32_t at = (uint32_t)dw_abs((int32_t)order * probe[0] / 6 + beside);
                in_best += dw_fault_orders_at(stage, best, at);
                in_mean += dw_fault_orders_at(stage, mean, at);
            }
            row[0] = dw_fault_orders_feature(in_best / 2);
            row[DW_FAULT_PROBES] = dw_fault_orders_feature(in_mean / 2);
        }
        row += DW_FAULT_PROBES;
        /* The factors spread each of these over the range of a feature. */
        *row++ = dw_fault_orders_feature(5 * line);
        *row++ = dw_fault_orders_feature(dw_min(dw_fault_orders_off_whole(stage, order) >> 3, UINT8_MAX));
        *row++ = dw_fault_orders_feature(40 * dw_min(128 * size / order, 6)); /* the harmonics within the spectrum */
        *row++ = dw_fault_orders_feature(signs->crest);
        *row++ = dw_fault_orders_feature(signs->free_comb);
        *row++ = dw_fault_orders_feature(signs->whole_comb);
        for (uint32_t kind = 0; kind < sizeof signs->sidebands[0]; kind++)
            *row++ = dw_fault_orders_feature(signs->sidebands[place][kind]);
        for (uint32_t other = 0; other < DW_FAULT_PLACES; other++)
            *row++ = other == place ? INT8_MAX : INT8_MIN;
    }
}

#endif
