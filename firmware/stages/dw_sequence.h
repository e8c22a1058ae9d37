/* Symmetrical components of the fundamental, referred to the positive sequence. */
#ifndef DW_SEQUENCE_H
#define DW_SEQUENCE_H

#include "dw_locus.h"

#define DW_RATIO_BITS 20
#define DW_RATIO_LIMIT (1 << 28)
#define DW_STEP_SHIFT 4

/* Where each value lies among all that the stage can work out. A phasor has two parts, and most also a size. */
enum {
    DW_POSITIVE,
    DW_FREQUENCY,
    DW_UNBALANCE, /* the negative sequence, then the zero sequence */
    DW_CHANGE = DW_UNBALANCE + 6,
    DW_DIRECTION,
    DW_RIPPLE,
    DW_CORRECTED,
    DW_FIFTH = DW_CORRECTED + 2,
    DW_VOLTAGE,
    DW_VOLTAGE_UNBALANCE,
    DW_POWER_FACTOR = DW_VOLTAGE_UNBALANCE + 6,
    DW_NEGATIVE_TO_VOLTAGE = DW_POWER_FACTOR + 2,
    DW_NOISE = DW_NEGATIVE_TO_VOLTAGE + 2,
    DW_SEQUENCE_VALUES
};

typedef struct {
    const dw_fundamental *fundamental;
    const dw_fundamental *voltages; /* NULL if there are none */
    uint32_t hop;                   /* the samples from one line to the next */
    bool relative, reversible, finds_locus, finds_fifth, finds_noise;
    uint32_t open_power; /* A locus that is a line with at least this power shows an open phase; 0 for no check. */
    uint32_t count;
    const uint8_t *places; /* of the values given, among all that are worked out */
} dw_sequence;

/* One part of a phasor, from that of its product with another's conjugate. It is divided by `per`, unless that is 0. */
DW_OUTLINE int32_t dw_referred_part(int64_t product, int32_t size, int32_t per)
{
    return dw_within(per ? product / size * (1 << DW_RATIO_BITS) / per : product / size, DW_RATIO_LIMIT);
}

/* The phasor's real and imaginary part, with the angle of `positive`, whose size is `size`, as zero. */
DW_INLINE void dw_refer(dw_complex phasor, dw_complex positive, int32_t size, int32_t per, int32_t *parts)
{
    const int64_t real = phasor.real, imaginary = phasor.imaginary;
    parts[0] = dw_referred_part(real * positive.real + imaginary * positive.imaginary, size, per);
    parts[1] = dw_referred_part(imaginary * positive.real - real * positive.imaginary, size, per);
}

/* Makes the larger sequence the positive one if the machine may reverse, and returns whether it has. */
DW_INLINE bool dw_turn_forward(const dw_sequence *stage, dw_phasors *found)
{
    const dw_complex positive = found->positive, negative = found->negative;
    if (!stage->reversible ||
        dw_square_size(negative.real, negative.imaginary) <= dw_square_size(positive.real, positive.imaginary))
        return false;
    found->positive = negative;
    found->negative = positive;
    return true;
}

/* Writes the two parts and the size of the negative and of the zero sequence, and returns the positive one's size. */
DW_INLINE int32_t dw_components(const dw_phasors *found, bool relative, int32_t *values)
{
    const int32_t root = (int32_t)dw_root(dw_square_size(found->positive.real, found->positive.imaginary));
    const int32_t size = root ? root : 1;
    for (int32_t *parts = values; parts < values + 6; parts += 3) {
        dw_refer(parts == values ? found->negative : found->zero, found->positive, size, relative ? size : 0, parts);
        parts[2] = (int32_t)dw_root(dw_square_size(parts[0], parts[1]));
    }
    return size;
}

/* The RMS of white noise on each sensor that is as dense as the zero axis's is near the fifth harmonic. The third
 * differences of the blocks' sums drop the fundamental, and have 20/3 of that variance for each sample of a block. */
DW_INLINE int32_t dw_sensor_noise(const dw_fundamental *stage, const int16_t *frame)
{
    const uint32_t blocks = stage->frame / stage->stride;
    int32_t before[3] = {0, 0, 0};
    int64_t squares = 0;
    for (uint32_t block = 0; block < blocks; block++) {
        int32_t value = 0;
        for (uint32_t time = 0; time < stage->stride; time++, frame += stage->axes->channels)
            value += dw_axis(stage->axes, DW_ZERO, frame);
        for (uint32_t order = 0; order < 3; order++) {
            const int32_t difference = value - before[order];
            before[order] = value;
            value = difference;
        }
        if (block >= 3)
            squares += (int64_t)value * value;
    }
    return (int32_t)dw_root((uint64_t)(3 * squares / (20 * stage->stride * (blocks - 3))) << 2 * DW_PHASOR_BITS);
}

DW_INLINE void dw_sequence_line(const dw_sequence *stage, const int16_t *frame, dw_phasors *found, dw_phasors *voltage,
                                int32_t *line)
{
    int32_t all[DW_SEQUENCE_VALUES];
    all[DW_DIRECTION] = dw_turn_forward(stage, found);
    all[DW_POSITIVE] = dw_components(found, stage->relative, all + DW_UNBALANCE);
    all[DW_FREQUENCY] = (int32_t)(found->step >> DW_STEP_SHIFT);
    if (stage->finds_locus) {
        const dw_locus locus = dw_locus_of(stage->fundamental, frame, found);
        const int64_t whole = stage->relative ? 1 << DW_RATIO_BITS : all[DW_POSITIVE];
        all[DW_CHANGE] = (int32_t)(locus.change * whole >> DW_RATIO_BITS);
        all[DW_RIPPLE] = (int32_t)(locus.ripple * whole >> DW_RATIO_BITS);
    }
    /* Unequal sensor gains add a negative sequence that is the conjugate of the zero sequence that they add. */
    all[DW_CORRECTED] = all[DW_UNBALANCE] - all[DW_UNBALANCE + 3];
    all[DW_CORRECTED + 1] = all[DW_UNBALANCE + 1] + all[DW_UNBALANCE + 4];
    if (stage->finds_fifth)
        all[DW_FIFTH] = dw_harmonic_size(stage->fundamental, found);
    if (stage->finds_noise)
        all[DW_NOISE] = dw_sensor_noise(stage->fundamental, frame);
    if (stage->voltages) {
        (void)dw_turn_forward(stage, voltage);
        all[DW_VOLTAGE] = dw_components(voltage, true, all + DW_VOLTAGE_UNBALANCE);
        dw_refer(found->positive, voltage->positive, all[DW_VOLTAGE], all[DW_POSITIVE], all + DW_POWER_FACTOR);
        dw_refer(found->negative, voltage->positive, all[DW_VOLTAGE], 0, all + DW_NEGATIVE_TO_VOLTAGE);
    }
    for (uint32_t i = 0; i < stage->count; i++)
        line[i] = all[stage->places[i]];
}

/* Does the items `first` to `last`. Each line has those of its fundamental, then those of the voltages' and of the
 * fifth harmonic, and a last one that works out its values. A `reason` that is given stands. */
DW_INLINE dw_reason dw_sequence_apply(const dw_sequence *stage, const int16_t *record, dw_phasors *found,
                                      dw_phasors *voltage, int32_t *lines, dw_reason reason, uint32_t first,
                                      uint32_t last)
{
    const uint32_t each = dw_fundamental_items(stage->fundamental), searches = (stage->voltages ? 2 : 1) * each;
    const uint32_t items = searches + (stage->finds_fifth ? dw_chunks(stage->fundamental) : 0) + 1;
    for (uint32_t item = first; item < last && !reason; item++) {
        const int16_t *frame = record + item / items * stage->hop * stage->fundamental->axes->channels;
        const uint32_t at = item % items;
        const bool second = stage->voltages && at >= each;
        if (at == items - 1)
            dw_sequence_line(stage, frame, found, voltage, lines + item / items * stage->count);
        else if (stage->finds_fifth && at >= searches)
            dw_harmonic_item(stage->fundamental, frame, found, 5, at - searches);
        else if (second)
            reason = dw_fundamental_item(stage->voltages, frame, voltage, at - each);
        else
            reason = dw_fundamental_item(stage->fundamental, frame, found, at);
        if (stage->reversible && reason == DW_REASON_SWAPPED)
            reason = DW_REASON_NONE;
        if (stage->open_power && reason == DW_REASON_OPERATING_POINT && !second) {
            const dw_locus locus = dw_locus_of(stage->fundamental, frame, found);
            reason = locus.line && locus.power >= stage->open_power ? DW_REASON_OPEN : reason;
        }
    }
    return reason;
}

#endif
