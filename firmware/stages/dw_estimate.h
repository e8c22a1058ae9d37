/* Fits a linear model of wear and drift by least squares. host/frontend/estimate.py does the same, and explains the
 * tables. The monitor's file defines DW_MAX_COMPONENTS. Waveforms are [bin][channel], and their harmonics
 * [row][channel]. */
#ifndef DW_ESTIMATE_H
#define DW_ESTIMATE_H

#include "dw_fixed.h"
#include "dw_wiring.h"

enum { DW_WAVE_BITS = 30, DW_READOUT_BITS = 24, DW_SCALE_BITS = 14, DW_SKEW_BITS = 16 };
enum { DW_GAUGE_LIMIT = 1024, DW_SIGNIFICANT = 64, DW_MOST_ESTIMATE = 32767 };

/* A row's symmetry: whether it changes its sign when time is reversed, and when time moves on by half a period. Each
 * row thus has one size in up to four bins, the images of a bin of the first quarter period. An image is numbered with
 * the same bits, for the changes of time that give it. */
enum { DW_REVERSED = 1, DW_SHIFTED = 2, DW_SYMMETRIES = 4 };

/* A row's sinusoid, which is read from the table of sines with this step and start. */
typedef struct {
    uint16_t row, step, start;
} dw_wave;

typedef struct {
    uint32_t bins, channels, rows, quiet_rows, components, linear, parts, gauge_count, flat_bins;
    const int16_t *skews;
    const int32_t *quarter_sine; /* with both end points */
    const dw_wave *waves;        /* the model's by symmetry, and then the quiet ones in the same way */
    const uint8_t *ends;         /* where the model's waves of each symmetry end */
    const int32_t *nominal, *basis, *estimators, *scalers, *gauges, *leaks, *signatures, *noise_gains;
    uint32_t tolerance;
    int32_t max_distortion, max_sigma, rise_floor, rise, lowest, spare;
    const int16_t *class_lows, *class_highs;
} dw_estimate;

/* The results so far for one channel. */
typedef struct DW_SHARED {
    uint64_t misfit, residual, quiet; /* sums of squares: in the model's rows, in all bins, and in the quiet rows */
    uint64_t distortion;              /* the same of the components of distortion, now or when new if that is more */
    int64_t gauge, delay;             /* the largest measure of drift, and the delay against the marks */
    dw_phasor fundamental;
    int32_t components[DW_MAX_COMPONENTS];
    int32_t scale; /* refers the estimates to the nominal operating point */
    bool flat, drifted;
} dw_fit;

DW_INLINE int64_t dw_round(int64_t value, uint32_t shift)
{
    return (value + ((int64_t)1 << (shift - 1))) >> shift;
}

DW_INLINE uint64_t dw_square(int32_t value)
{
    return (uint64_t)((int64_t)value * value);
}

DW_INLINE uint64_t dw_max64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

DW_OUTLINE int64_t dw_dot(const int32_t *a, uint32_t a_stride, const int32_t *b, uint32_t b_stride, uint32_t count)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += (uint64_t)((int64_t)a[i * a_stride] * b[i * b_stride]);
    return (int64_t)sum;
}

DW_INLINE uint64_t dw_energy(const int32_t *values, uint32_t stride, uint32_t count)
{
    return (uint64_t)dw_dot(values, stride, values, stride, count);
}

/* Weighs the first `count` components by one line of a table. */
DW_OUTLINE int64_t dw_readout(const int32_t *table, uint32_t line, const int32_t *components, uint32_t count)
{
    return dw_round(dw_dot(table + line * count, 1, components, 1, count), DW_READOUT_BITS);
}

/* Returns the square root, rounded down. */
DW_INLINE uint32_t dw_square_root(uint64_t value)
{
    uint32_t root = 0;
    for (uint32_t bit = 1u << 31; bit; bit >>= 1)
        if ((uint64_t)(root | bit) * (root | bit) <= value)
            root |= bit;
    return root;
}

/* Interpolates the bins of channels `first` to `last` onto an even grid. `even` may be `change`. */
DW_INLINE void dw_estimate_even(const dw_estimate *stage, const int32_t *change, const int32_t *reference,
                                int32_t *even, dw_fit *fits, uint32_t first, uint32_t last)
{
    const uint32_t stride = stage->channels;
    for (uint32_t channel = first; channel < last; channel++) {
        const int32_t *from = change + channel, start = from[0];
        fits[channel].flat = dw_flat_topped(from, reference + channel, stride, stage->bins, stage->flat_bins);
        int32_t before = from[(stage->bins - 1) * stride];
        for (uint32_t bin = 0; bin < stage->bins; bin++) {
            const int32_t here = from[bin * stride], after = bin + 1 < stage->bins ? from[(bin + 1) * stride] : start;
            even[bin * stride + channel] =
                here - (int32_t)dw_round((int64_t)stage->skews[bin] * (after - before), DW_SKEW_BITS);
            before = here;
        }
    }
}

/* Fills a whole period of sines. They are read in no order, which the flash's cache would not suit. */
DW_INLINE void dw_estimate_sines(const dw_estimate *stage, int32_t *sine)
{
    const uint32_t half = stage->bins / 2;
    for (uint32_t bin = 0; bin < half; bin++) {
        sine[bin] = stage->quarter_sine[dw_min(bin, half - bin)];
        sine[half + bin] = -sine[bin];
    }
}

DW_INLINE uint32_t dw_symmetry(const dw_wave *wave)
{
    return (wave->start ? 0u : DW_REVERSED) | wave->step % 2u * DW_SHIFTED;
}

DW_INLINE bool dw_changes_sign(uint32_t symmetry, uint32_t image)
{
    return (symmetry & image) == DW_REVERSED || (symmetry & image) == DW_SHIFTED;
}

/* Returns the bin of an image, or `bins` if it repeats another image, as those of the quarter period's ends do. */
DW_INLINE uint32_t dw_image(const dw_estimate *stage, uint32_t bin, uint32_t image)
{
    const uint32_t shifted = image & DW_SHIFTED ? bin + stage->bins / 2 : bin;
    if (!(image & DW_REVERSED))
        return shifted;
    return bin == 0 || bin == stage->bins / 4 ? stage->bins : stage->bins - shifted;
}

/* Adds up the images of each bin of one channel, with the signs that the rows of one symmetry have there. */
DW_INLINE void dw_estimate_fold(const dw_estimate *stage, const int32_t *values, uint32_t symmetry, int32_t *folded)
{
    for (uint32_t bin = 0; bin <= stage->bins / 4; bin++) {
        int32_t sum = 0;
        DW_UNROLL
        for (uint32_t image = 0; image < DW_SYMMETRIES; image++) {
            const uint32_t at = dw_image(stage, bin, image);
            if (at < stage->bins)
                sum += (dw_changes_sign(symmetry, image) ? -1 : 1) * values[at * stage->channels];
        }
        folded[bin] = sum;
    }
}

DW_OUTLINE int32_t dw_estimate_harmonic(const dw_estimate *stage, const int32_t *sine, const int32_t *folded,
                                        const dw_wave *wave)
{
    const int32_t back = (int32_t)(stage->bins - wave->step);
    int32_t angle = wave->start, period = (int32_t)stage->bins;
    int64_t sum = 0;
    DW_OPAQUE(period);
    DW_UNROLL_4
    for (uint32_t bin = 0; bin <= stage->bins / 4; bin++) {
        sum = dw_add_wide(sum, sine[angle], folded[bin]);
        angle -= back;
        angle += period & angle >> 31;
    }
    return (int32_t)dw_round(sum, DW_WAVE_BITS);
}

/* Computes items `first` to `last` of the harmonics. Each channel has an item for each row of the change, and then for
 * each of the model's rows of the reference. */
DW_INLINE void dw_estimate_project(const dw_estimate *stage, const int32_t *sine, const int32_t *even,
                                   const int32_t *reference, int32_t *folded, int32_t *change_rows, int32_t *new_rows,
                                   uint32_t first, uint32_t last)
{
    const uint32_t all_rows = stage->rows + stage->quiet_rows;
    for (uint32_t item = first; item < last; item++) {
        const uint32_t channel = item / (all_rows + stage->rows), part = item % (all_rows + stage->rows);
        const bool when_new = part >= all_rows;
        const dw_wave *wave = &stage->waves[when_new ? part - all_rows : part];
        int32_t *rows = when_new ? new_rows : change_rows;
        if (wave == stage->waves || dw_symmetry(wave) != dw_symmetry(wave - 1))
            dw_estimate_fold(stage, (when_new ? reference : even) + channel, dw_symmetry(wave), folded);
        rows[wave->row * stage->channels + channel] = dw_estimate_harmonic(stage, sine, folded, wave);
    }
}

/* Returns the sum of squares of the components of distortion. */
DW_OUTLINE uint64_t dw_distortion(const dw_estimate *stage, const int32_t *components)
{
    return dw_energy(components + stage->linear, 1, stage->components - stage->linear);
}

DW_INLINE void dw_estimate_gauge(const dw_estimate *stage, uint32_t channel, const int32_t *now, const int32_t *then,
                                 dw_fit *fit)
{
    fit->distortion = dw_max64(dw_distortion(stage, now), dw_distortion(stage, then));
    fit->gauge = 0;
    for (uint32_t line = channel * stage->gauge_count; line < (channel + 1) * stage->gauge_count; line++) {
        const int64_t size_now = dw_abs(dw_readout(stage->gauges, line, now, stage->linear));
        const int64_t size_then = dw_abs(dw_readout(stage->gauges, line, then, stage->linear));
        fit->delay = size_now > size_then ? size_now : size_then;
        fit->gauge = fit->delay > fit->gauge ? fit->delay : fit->gauge;
    }
}

/* Returns the error that a unit's distortion puts into a head's estimate, at that unit's operating point. */
DW_OUTLINE int64_t dw_estimate_leaked(const dw_estimate *stage, uint32_t head, const int32_t *components)
{
    const uint32_t distortions = stage->components - stage->linear;
    int64_t sum = 0;
    for (uint32_t k = 0; k < distortions; k++) {
        const int64_t share = dw_readout(stage->leaks, head * distortions + k, components, stage->components);
        sum += (int64_t)dw_within(share, DW_MOST_ESTIMATE) * components[stage->linear + k];
    }
    return dw_round(sum, DW_SCALE_BITS);
}

DW_INLINE int16_t dw_estimate_wear(const dw_estimate *stage, uint32_t head, const dw_fit *fit, int64_t leaked)
{
    const int64_t found = dw_readout(stage->estimators, head, fit->components, stage->components) - leaked;
    const int64_t scaled = dw_round(dw_within(found, DW_MOST_ESTIMATE) * fit->scale, DW_SCALE_BITS);
    return (int16_t)dw_within(scaled, DW_MOST_ESTIMATE);
}

/* Returns one harmonic of a channel's fit. */
DW_INLINE int32_t dw_estimate_fitted(const dw_estimate *stage, uint32_t channel, uint32_t row, const dw_fit *fit)
{
    const int32_t *column = stage->basis + channel * stage->components * stage->rows + row;
    return (int32_t)dw_round(dw_dot(column, stage->rows, fit->components, 1, stage->components), DW_WAVE_BITS);
}

/* Fits one channel, and replaces its harmonics in `rows` with those of the fit. */
DW_RARE void dw_estimate_fit(const dw_estimate *stage, uint32_t channel, int32_t *rows, const int32_t *new_rows,
                             dw_fit *fit, int16_t *estimates)
{
    const uint32_t stride = stage->channels;
    const int32_t *basis = stage->basis + channel * stage->components * stage->rows;
    int32_t then[DW_MAX_COMPONENTS], now[DW_MAX_COMPONENTS];
    rows += channel;
    new_rows += channel;
    fit->fundamental.sine = (rows[stride] + new_rows[stride]) >> 8;
    fit->fundamental.cosine = (rows[2 * stride] + new_rows[2 * stride]) >> 8;
    fit->misfit = fit->residual = 0;
    fit->quiet = dw_energy(rows + stage->rows * stride, stride, stage->quiet_rows);
    for (uint32_t k = 0; k < stage->components; k++) {
        const int32_t *vector = basis + k * stage->rows;
        const int64_t nominal = dw_dot(vector, 1, stage->nominal + channel * stage->rows, 1, stage->rows);
        fit->components[k] = (int32_t)dw_round(dw_dot(vector, 1, rows, stride, stage->rows), DW_WAVE_BITS);
        then[k] = (int32_t)dw_round(dw_dot(vector, 1, new_rows, stride, stage->rows) - nominal, DW_WAVE_BITS);
        now[k] = fit->components[k] + then[k];
    }
    dw_estimate_gauge(stage, channel, now, then, fit);
    const int32_t one = 1 << DW_SCALE_BITS;
    fit->scale = one + dw_within(dw_readout(stage->scalers, channel, now, stage->linear), one / 2);
    for (uint32_t head = channel * stage->parts; head < (channel + 1) * stage->parts; head++) {
        const int64_t leaked = dw_estimate_leaked(stage, head, now) - dw_estimate_leaked(stage, head, then);
        estimates[head] = dw_estimate_wear(stage, head, fit, leaked);
    }
    for (uint32_t row = 0; row < stage->rows; row++) {
        const int32_t fitted = dw_estimate_fitted(stage, channel, row, fit);
        fit->misfit += dw_square(rows[row * stride] - fitted);
        rows[row * stride] = fitted;
    }
}

/* Computes one bin of each channel of the waveform whose harmonics are `rows`, from those of one symmetry. */
DW_OUTLINE void dw_estimate_wave(const dw_estimate *stage, const int32_t *sine, const int32_t *rows, uint32_t symmetry,
                                 uint32_t bin, int64_t *values)
{
    const dw_wave *end = stage->waves + stage->ends[symmetry];
    int64_t sums[DW_MAX_CHANNELS] = {0};
    for (const dw_wave *wave = stage->waves + (symmetry ? stage->ends[symmetry - 1] : 0); wave != end; wave++) {
        const int32_t value = sine[(wave->start + wave->step * bin) % stage->bins];
        const int32_t *sizes = rows + wave->row * stage->channels;
        DW_OPAQUE(sizes);
        DW_UNROLL
        for (uint32_t channel = 0; channel < stage->channels; channel++)
            sums[channel] = dw_add_wide(sums[channel], value, sizes[channel]);
    }
    DW_UNROLL
    for (uint32_t channel = 0; channel < stage->channels; channel++)
        values[channel] = sums[channel];
}

/* Subtracts that waveform from the images of bins `first` to `last`. Without `change`, the squares of what remains are
 * added to the residuals. With it, what remains goes there in each channel that has drift, in the same time if none
 * has.
 */
DW_OUTLINE void dw_estimate_subtract(const dw_estimate *stage, const int32_t *sine, const int32_t *even,
                                     const int32_t *rows, dw_fit *fits, int32_t *change, uint32_t first, uint32_t last)
{
    for (uint32_t bin = first; bin < last; bin++) {
        int64_t parts[DW_SYMMETRIES][DW_MAX_CHANNELS];
        for (uint32_t symmetry = 0; symmetry < DW_SYMMETRIES; symmetry++)
            dw_estimate_wave(stage, sine, rows, symmetry, bin, parts[symmetry]);
        for (uint32_t image = 0; image < DW_SYMMETRIES; image++) {
            const uint32_t at = dw_image(stage, bin, image);
            for (uint32_t channel = 0; at < stage->bins && channel < stage->channels; channel++) {
                int64_t sum = 0;
                for (uint32_t symmetry = 0; symmetry < DW_SYMMETRIES; symmetry++)
                    sum += dw_changes_sign(symmetry, image) ? -parts[symmetry][channel] : parts[symmetry][channel];
                const int32_t remainder = (int32_t)(even[at * stage->channels + channel] - dw_round(sum, DW_WAVE_BITS));
                if (!change)
                    fits[channel].residual += dw_square(remainder);
                else if (fits[channel].drifted)
                    change[at * stage->channels + channel] = remainder;
            }
        }
    }
}

/* Tells whether the residual is not white noise, whose power is equal inside and outside the model's harmonics. */
DW_INLINE bool dw_structured(const dw_estimate *stage, const dw_fit *fit)
{
    const uint64_t inside = fit->misfit / (stage->rows - stage->components);
    const uint64_t outside = (dw_max64(fit->residual, fit->misfit) - fit->misfit) / (stage->bins - stage->rows);
    return inside > 2 * outside + stage->tolerance || outside > 3 * inside + stage->tolerance;
}

/* Returns the sum of squares above which some components are more than noise and the model's error. */
DW_INLINE uint64_t dw_noise_floor(const dw_estimate *stage, const dw_fit *fit)
{
    return DW_SIGNIFICANT * (fit->residual / (stage->bins - stage->components)) + stage->tolerance;
}

DW_INLINE dw_reason dw_estimate_wiring(const dw_estimate *stage, const dw_fit *fits)
{
    dw_phasor seen[DW_MAX_CHANNELS], nominal[DW_MAX_CHANNELS];
    bool flat = false;
    for (uint32_t channel = 0; channel < stage->channels; channel++) {
        seen[channel] = fits[channel].fundamental;
        nominal[channel].sine = stage->nominal[channel * stage->rows + 1] >> 8;
        nominal[channel].cosine = stage->nominal[channel * stage->rows + 2] >> 8;
        flat |= fits[channel].flat;
    }
    const dw_reason reason = dw_wiring_reason(seen, nominal, stage->channels);
    return reason ? reason : flat ? DW_REASON_CLIPPED : DW_REASON_NONE;
}

/* Puts each channel's standard deviation after the heads' estimates, and returns the stage's reason. */
DW_RARE dw_reason dw_estimate_weigh(const dw_estimate *stage, const dw_fit *fits, int16_t *estimates)
{
    bool distorted = false, structured = false, noisy = false, risen = false, may_have_risen = false, beyond = false;
    int64_t gauge = 0, delay = 0;
    for (uint32_t channel = 0; channel < stage->channels; channel++) {
        const dw_fit *fit = &fits[channel];
        const uint64_t noise = stage->quiet_rows ? fit->quiet : fit->residual;
        const int64_t deviation = (int64_t)dw_square_root(noise) * stage->noise_gains[channel];
        const int32_t sigma = dw_within(deviation >> DW_READOUT_BITS, DW_MOST_ESTIMATE);
        estimates[stage->channels * stage->parts + channel] = (int16_t)sigma;
        distorted |= fit->distortion > dw_square(stage->max_distortion) + dw_noise_floor(stage, fit);
        structured |= dw_structured(stage, fit);
        noisy |= sigma > stage->max_sigma;
        gauge = fit->gauge > gauge ? fit->gauge : gauge;
        delay = fit->delay > delay ? fit->delay : delay;
        for (uint32_t head = channel * stage->parts; head < (channel + 1) * stage->parts; head++) {
            risen |= estimates[head] > stage->rise_floor + 3 * sigma;
            may_have_risen |= estimates[head] > stage->rise - 3 * sigma;
            beyond |= estimates[head] < stage->lowest;
        }
    }
    const dw_reason wiring = dw_estimate_wiring(stage, fits);
    if (wiring)
        return wiring;
    if (gauge > DW_GAUGE_LIMIT)
        return delay == gauge ? DW_REASON_LOST_SYNC : DW_REASON_OPERATING_POINT;
    if (distorted)
        return DW_REASON_DISTORTED;
    if (structured)
        return DW_REASON_UNEXPLAINED;
    if (noisy || (may_have_risen && !risen))
        return DW_REASON_TOO_NOISY;
    return risen ? DW_REASON_RISEN : beyond ? DW_REASON_OUT_OF_RANGE : DW_REASON_NONE;
}

/* The estimates are valid with these reasons. With any other, the model does not fit the record. */
DW_INLINE bool dw_estimates_hold(dw_reason reason)
{
    return reason == DW_REASON_NONE || reason == DW_REASON_TOO_NOISY || reason == DW_REASON_RISEN ||
           reason == DW_REASON_OUT_OF_RANGE;
}

/* Takes the wear out of one channel's fit, which leaves its drift. Distortion counts only where there is some. */
DW_INLINE void dw_estimate_drift(const dw_estimate *stage, uint32_t channel, int32_t *rows, dw_fit *fit,
                                 const int16_t *estimates)
{
    const uint64_t least = dw_noise_floor(stage, fit);
    const bool distorted = dw_distortion(stage, fit->components) > least;
    fit->drifted = distorted || dw_energy(fit->components + stage->parts, 1, stage->linear - stage->parts) > least;
    for (uint32_t k = stage->linear; !distorted && k < stage->components; k++)
        fit->components[k] = 0;

    const uint32_t first = channel * stage->parts;
    int32_t wear[DW_MAX_COMPONENTS];
    for (uint32_t part = 0; part < stage->parts; part++)
        wear[part] = distorted ? estimates[first + part] : dw_estimate_wear(stage, first + part, fit, 0);
    for (uint32_t row = 0; row < stage->rows; row++) {
        const int64_t worn = dw_dot(stage->signatures + first * stage->rows + row, stage->rows, wear, 1, stage->parts);
        rows[row * stage->channels + channel] =
            dw_estimate_fitted(stage, channel, row, fit) - (int32_t)dw_round(worn, DW_READOUT_BITS);
    }
}

/* Tells whether each head's estimate lies within the range of its class, which narrows as the noise grows. */
DW_INLINE bool dw_estimates_allow(const dw_estimate *stage, const int16_t *estimates, const uint8_t *classes)
{
    const uint32_t heads = stage->channels * stage->parts;
    for (uint32_t head = 0; head < heads; head++) {
        const int32_t excess = 3 * estimates[heads + head / stage->parts] - stage->spare;
        const int32_t margin = excess > 0 ? excess : 0;
        if (estimates[head] - margin < stage->class_lows[classes[head]] ||
            estimates[head] + margin > stage->class_highs[classes[head]])
            return false;
    }
    return true;
}

#endif
