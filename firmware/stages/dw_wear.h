/* Compares a mission with the unit's own when new, and weighs the evidence that each switch is worn.
 * host/frontend/wear.py explains the method, and gives the same bits. */
#ifndef DW_WEAR_H
#define DW_WEAR_H

#include "dw_cholesky.h"
#include "dw_log2.h"
#include "dw_mission.h"
#include "dw_reference.h"

/* The unknowns are the new unit's parts, their drifts, and the wear. The drops come last. */
enum { DW_WEAR_DRIFTS = DW_CAUSES - 1, DW_WEAR_OWN = 2 * DW_CAUSES - 1, DW_WEAR_DROPS, DW_WEAR_ORDER };
enum { DW_WEAR_SCALES = 6, DW_WEAR_SUBSETS = 64, DW_WEAR_MAX_MISFIT = 4 << 8 };

/* In Q16. */
enum { DW_WEAR_ONE = 1 << 16, DW_WEAR_MOST = 16 << 16, DW_WEAR_RIDGE = 1 << 10 };
enum { DW_WEAR_PENALTY = 11 << 16, DW_WEAR_CAUTION = 15 << 16 };

typedef struct {
    const int32_t *stiffness;
    int32_t spread, healthy, worn;
} dw_wear;

typedef struct {
    int64_t misfit, cost;
    int32_t pivots[DW_PATTERNS];
    dw_complex scores[DW_PATTERNS];
} dw_wear_fitted;

typedef struct DW_SHARED {
    dw_complex factor[DW_WEAR_ORDER * (DW_WEAR_ORDER + 1) / 2];
    dw_wear_fitted fits[DW_WEAR_SCALES];
    int32_t trust;
    uint32_t best;
    int64_t couplings[6], sums[6]; /* the normal equations of the six changes, in the order in which currents peak */
    int64_t healthy[6], worn[6];   /* the cost of the best account so far with each switch healthy, and worn */
    int64_t legs[6];               /* what wear of its whole leg would gain in that healthy account */
} dw_weighing;

/* The place of AH, AL, BH, BL, CH and CL in that order. */
static const DW_CONST uint8_t dw_wear_places[6] = {0, 3, 2, 5, 4, 1};

/* One part of an element of a mission's matrix, weighted by `trust` in Q8. */
DW_INLINE int64_t dw_wear_part(const int32_t *words, bool negated, int32_t trust)
{
    return ((negated ? -dw_mission_sum(words) : dw_mission_sum(words)) >> 8) * trust;
}

/* Adds one element of that matrix. Its real part is stored below the diagonal, and its imaginary part above. */
DW_INLINE void dw_wear_add(const int32_t *record, uint32_t pattern, uint32_t row, uint32_t column, int32_t trust,
                           int64_t *real, int64_t *imaginary)
{
    const uint32_t low = dw_min(row, column), high = row + column - low;
    *real += dw_wear_part(record + dw_mission_place(pattern, high, low), false, trust);
    if (row != column)
        *imaginary += dw_wear_part(record + dw_mission_place(pattern, low, high), row < column, trust);
}

/* Eliminates one pattern's unknowns, and adds the result to `fit`. The factor's columns before `start` are kept. */
DW_OUTLINE void dw_wear_eliminate(const int32_t *now, const int32_t *reference, const int32_t *stiffness,
                                  uint32_t pattern, uint32_t start, dw_weighing *work, dw_wear_fitted *fit)
{
    int32_t logarithms = 0;
    for (uint32_t row = 0; row < DW_WEAR_ORDER; row++) {
        const int32_t prior = row < DW_CAUSES ? 1 << 15 : row < DW_WEAR_OWN ? stiffness[row - DW_CAUSES] : 0;
        for (uint32_t column = start; column <= row; column++) {
            const uint32_t i = row < DW_CAUSES ? row : row - DW_CAUSES;
            const uint32_t j = column < DW_CAUSES ? column : column - DW_CAUSES;
            const bool when_new =
                (row < DW_CAUSES || row == DW_WEAR_DROPS) && (column < DW_CAUSES || column == DW_WEAR_DROPS);
            int64_t real = row == column ? (int64_t)prior * prior : 0, imaginary = 0;
            dw_wear_add(now, pattern, i, j, work->trust, &real, &imaginary);
            if (when_new)
                dw_wear_add(reference, pattern, i, j, work->trust, &real, &imaginary);
            dw_cholesky_set(work->factor, row, column, real, imaginary);
        }
        if (row < DW_WEAR_DROPS)
            logarithms += dw_log2_of((uint32_t)work->factor[dw_triangle(row, row)].real);
        if (row < DW_WEAR_DRIFTS)
            logarithms -= dw_log2_of((uint32_t)stiffness[row]);
    }
    const dw_complex *last = work->factor + dw_triangle(DW_WEAR_DROPS, DW_WEAR_OWN);
    const int64_t misfit = dw_pattern_count(pattern) * ((int64_t)last[1].real * last[1].real >> 22);
    fit->misfit += misfit;
    fit->cost += misfit + (dw_pattern_count(pattern) * logarithms * 355 >> 8); /* 355 is 2 ln 2 in Q8. */
    fit->pivots[pattern] = work->factor[dw_triangle(DW_WEAR_OWN, DW_WEAR_OWN)].real;
    fit->scores[pattern] = (dw_complex){last->real, -last->imaginary};
}

/* Does one pattern of one fit. The first fit measures the noise. Then each pattern is tried with each scale of the
 * drift, which changes only the columns after those of the new unit's parts. */
DW_INLINE dw_reason dw_wear_fit(const dw_wear *stage, const int32_t *now, const int32_t *reference, dw_weighing *work,
                                uint32_t item)
{
    const bool noise = item < DW_PATTERNS;
    const uint32_t pattern = noise ? item : (item - DW_PATTERNS) / DW_WEAR_SCALES;
    const uint32_t scale = noise ? DW_WEAR_SCALES - 2 : (item - DW_PATTERNS) % DW_WEAR_SCALES;
    dw_wear_fitted *fit = &work->fits[scale];
    if (!reference)
        return DW_REASON_NO_REFERENCE;
    if (noise)
        work->trust = 256;
    if (pattern == 0)
        fit->misfit = fit->cost = 0;
    dw_wear_eliminate(now, reference, stage->stiffness + scale * DW_WEAR_DRIFTS, pattern,
                      noise || scale == 0 ? 0 : DW_CAUSES, work, fit);
    if (pattern < DW_PATTERNS - 1)
        return DW_REASON_NONE;
    if (noise) {
        const int64_t expected = 5 * ((int64_t)now[DW_MISSION_EXPECTED] + reference[DW_MISSION_EXPECTED]);
        const int64_t misfit = fit->misfit * 256 / (expected > 1 ? expected : 1);
        if (misfit > DW_WEAR_MAX_MISFIT)
            return DW_REASON_MISFIT;
        work->trust = DW_WEAR_ONE / (misfit > 256 ? 3 * (int32_t)misfit - 512 : 256);
    } else if (scale == 0 || fit->cost < work->fits[work->best].cost) {
        work->best = scale;
        if (scale == DW_WEAR_SCALES - 1)
            return DW_REASON_MISFIT;
    }
    return DW_REASON_NONE;
}

/* Gives each head's estimate, and the two deviations. It also sets up the equations for dw_wear_weigh. */
DW_INLINE void dw_wear_estimate(const dw_wear *stage, dw_weighing *work, int16_t *estimates, int16_t *deviations)
{
    const dw_wear_fitted *best = &work->fits[work->best];
    int64_t changes[6] = {0, 0, 0, 0, 0, 0}, variances[2] = {0, 0};
    memset(work->couplings, 0, sizeof work->couplings);
    memset(work->sums, 0, sizeof work->sums);
    for (uint32_t pattern = 0; pattern < DW_PATTERNS; pattern++) {
        const int64_t deviation = dw_within((int64_t)stage->spread * 32768 / best->pivots[pattern], DW_WEAR_MOST);
        const int64_t real = dw_within(best->scores[pattern].real * deviation >> 15, DW_WEAR_MOST);
        const int64_t imaginary = dw_within(best->scores[pattern].imaginary * deviation >> 15, DW_WEAR_MOST);
        const int32_t count = dw_pattern_count(pattern);
        const int64_t precision = count * (((int64_t)1 << 40) / ((deviation * deviation >> 8) + stage->healthy));
        variances[0] += count * deviation * deviation;
        variances[1] += pattern == 1 ? 0 : 4 * count * deviation * deviation; /* A leg's two share that pattern. */
        for (uint32_t place = 0; place < 6; place++) {
            const dw_complex turn = dw_sixth((pattern + 1) * place);
            const int64_t change = (real * turn.real - imaginary * turn.imaginary) * 13377 >> 30; /* over sqrt(6) */
            changes[place] += count * change;
            work->couplings[place] += precision * turn.real;
            work->sums[place] += precision * change;
        }
    }
    for (uint32_t head = 0; head < 6; head++)
        estimates[head] =
            (int16_t)dw_within(changes[dw_wear_places[head]] * stage->worn * 6 / (5 * DW_WEAR_ONE), 32767);
    for (uint32_t place = 0; place < 6; place++) {
        work->couplings[place] = work->couplings[place] / (6 << 15) + (place ? 0 : DW_WEAR_RIDGE);
        work->sums[place] >>= 16;
        work->healthy[place] = work->worn[place] = INT64_MAX;
    }
    for (uint32_t at = 0; at < 2; at++) {
        const int64_t deviation = (int64_t)dw_root((uint64_t)(variances[at] * 6 / 25)) * stage->worn >> 16;
        deviations[at] = (int16_t)(deviation ? dw_within(deviation, 32767) : 1);
    }
}

DW_INLINE int64_t dw_wear_pivot(int64_t diagonal)
{
    return diagonal > DW_WEAR_RIDGE ? diagonal : DW_WEAR_RIDGE;
}

/* How far the chi-square falls if an unknown, in place of being 0, takes its best value beyond 1 either way. */
DW_OUTLINE int64_t dw_wear_gain(int64_t diagonal, int64_t right)
{
    const int64_t pivot = dw_wear_pivot(diagonal), size = dw_abs(right);
    return size >= pivot ? size * size / pivot : 2 * size - pivot;
}

/* Lets the switches in `subset` change freely, and tries each of the others as healthy and as worn. */
DW_OUTLINE void dw_wear_account(dw_weighing *work, uint32_t subset)
{
    int32_t matrix[6][6];
    int64_t rights[6], cost = 0;
    for (uint32_t at = 0; at < 36; at++)
        matrix[at / 6][at % 6] = (int32_t)work->couplings[(6 + at % 6 - at / 6) % 6];
    memcpy(rights, work->sums, sizeof rights);
    for (uint32_t own = 0; own < 6; own++) {
        if (!(subset >> own & 1))
            continue;
        const int32_t pivot = (int32_t)dw_wear_pivot(matrix[own][own]);
        const uint32_t reciprocal = dw_reciprocal(pivot);
        const int64_t right = rights[own];
        int32_t column[6];
        memcpy(column, matrix[own], sizeof column);
        cost += DW_WEAR_PENALTY - right * right / pivot;
        for (uint32_t i = 0; i < 6; i++) {
            rights[i] -= dw_divide(column[i] * right, pivot, reciprocal);
            for (uint32_t j = 0; j <= i; j++) {
                const int32_t share = (int32_t)dw_divide((int64_t)column[i] * column[j], pivot, reciprocal);
                matrix[i][j] -= share;
                matrix[j][i] -= j < i ? share : 0;
            }
        }
    }
    for (uint32_t own = 0; own < 6; own++) {
        if (subset >> own & 1)
            continue;
        const uint32_t other = (own + 3) % 6;
        if (cost < work->healthy[own]) {
            const int32_t diagonal = matrix[own][own] + matrix[other][other] + 2 * matrix[own][other];
            work->healthy[own] = cost;
            work->legs[own] = dw_wear_gain(diagonal, rights[own] + rights[other]) >> 1;
        }
        const int64_t worn = cost - dw_wear_gain(matrix[own][own], rights[own]);
        work->worn[own] = worn < work->worn[own] ? worn : work->worn[own];
    }
}

/* Goes through the subsets `first` to `last` of the switches. After the last, it gives the evidence for each head. */
DW_INLINE void dw_wear_weigh(dw_weighing *work, int8_t *evidence, uint32_t first, uint32_t last)
{
    for (uint32_t subset = first; subset < last; subset++)
        dw_wear_account(work, subset);
    for (uint32_t head = 0; last == DW_WEAR_SUBSETS && head < 6; head++) {
        const uint32_t place = dw_wear_places[head];
        const int64_t gain = work->healthy[place] - work->worn[place];
        const int64_t doubt = gain > work->legs[place] ? gain : work->legs[place];
        const int64_t weight = gain > DW_WEAR_CAUTION ? gain - DW_WEAR_CAUTION : doubt < 0 ? doubt : 0;
        evidence[head] = (int8_t)dw_within((weight + DW_WEAR_ONE / 2) >> 16, 127);
    }
}

#endif
