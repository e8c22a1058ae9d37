/* Compares features with the unit's own normal at the same operating point, and learns that normal when asked. */
#ifndef DW_NORMAL_H
#define DW_NORMAL_H

#include "dw_log2.h"
#include "dw_points.h"
#include "dw_reference.h"

#define DW_AT_LIMIT 50 /* the deviation of a feature that lies at its limit */
#define DW_NEW_STATE (2 * DW_AT_LIMIT / 3)
#define DW_OTHER_STATE (3 * DW_AT_LIMIT)
#define DW_GROSS_DEVIATION (1 << 20)
#define DW_NEARBY (3 * DW_REACH)
#define DW_READING_BITS 4
#define DW_MAX_COORDINATE (1 << 25)
#define DW_SIGMA_BITS 4
#define DW_SUSPECT_SHARE 8
#define DW_TURN_BITS 14

/* A reading is one of the input's values, prepared. First come the axes, then the features, then the checks. */
typedef struct {
    dw_points points;
    uint32_t readings;
    uint32_t running;            /* The last so many checks show a standstill where they lie inside their range. */
    uint32_t context;            /* So many before those must lie inside their range, and follow the changes. */
    int32_t sigmas;              /* the limit in spreads, in Q4; with 0 the stage gives changes, and not deviations */
    const uint16_t *sources;     /* [reading] */
    const int16_t *bases;        /* [reading]: the value that is subtracted from the source, or -1 */
    const uint8_t *by_ratio;     /* [reading]: it is a logarithm */
    const int32_t *gains;        /* [axis], in Q16 */
    const int32_t *lows, *highs; /* [reading]: the range on a sound unit, or in a steady record */
    const uint8_t *rises;        /* [feature]: only a rise counts */
    const int32_t *gross;        /* [feature]: a reading above this is a fault at any operating point */
    const int32_t *jumps;        /* [feature]: a larger change is a fault, also a little beyond the learned points */
    const int32_t *least;        /* [feature]: the least limit */
    uint32_t lines;              /* of changes: one for each way in which the machine may be wired */
    const int16_t *turns;        /* [line][feature][feature], in Q14: from the means to what a line expects; or NULL */
} dw_normal;

/* log2(1 + value) in Q16. A parabola corrects the straight lines of dw_log2_of. */
DW_INLINE int32_t dw_fine_log2(int64_t value)
{
    const int32_t coarse = dw_log2_of(value > 0 ? (uint32_t)dw_within(value, INT32_MAX) : 0), fraction = coarse & 255;
    return coarse * 256 + (fraction * (256 - fraction) * 89 >> 8);
}

DW_INLINE bool dw_normal_inside(const dw_normal *stage, const int32_t *readings, uint32_t i)
{
    return stage->lows[i] <= readings[i] && readings[i] <= stage->highs[i];
}

/* Fills `readings`, and returns the reason for a standstill or a transient. */
DW_INLINE dw_reason dw_normal_read(const dw_normal *stage, const int32_t *line, int32_t *readings)
{
    dw_reason reason = DW_REASON_NONE;
    for (uint32_t i = 0; i < stage->readings; i++) {
        const int64_t value = (int64_t)line[stage->sources[i]] - (stage->bases[i] < 0 ? 0 : line[stage->bases[i]]);
        readings[i] = stage->by_ratio[i]
                          ? dw_fine_log2(value)
                          : dw_within(value, DW_POINTS_LIMIT >> DW_READING_BITS) * (1 << DW_READING_BITS);
        if (i + 1 <= stage->points.axes)
            readings[i] = dw_within((int64_t)readings[i] * stage->gains[i] >> 16, DW_MAX_COORDINATE);
        else if (i + stage->running >= stage->readings)
            reason = dw_normal_inside(stage, readings, i) ? DW_REASON_OPERATING_POINT : reason;
        else if (i + stage->running + stage->context >= stage->readings)
            reason = dw_normal_inside(stage, readings, i) ? reason : DW_REASON_OPERATING_POINT;
        else if (i >= stage->points.axes + stage->points.features && !dw_normal_inside(stage, readings, i))
            reason = DW_REASON_UNSTEADY;
    }
    return reason;
}

/* DW_AT_LIMIT times a feature's change over its limit. Where the table is silent, only a gross fault shows. */
DW_OUTLINE int32_t dw_normal_deviation(const dw_normal *stage, const dw_place *place, const int32_t *readings,
                                       uint32_t feature)
{
    const uint32_t at = stage->points.axes + feature;
    if (readings[at] > stage->gross[feature])
        return DW_GROSS_DEVIATION;
    const int32_t change = readings[at] - dw_place_value(place, 1 + at);
    if (change < 0 && stage->rises[feature])
        return 0;
    if (!place->covered)
        return place->distance <= DW_NEARBY * DW_NEARBY && dw_abs(change) > stage->jumps[feature] ? DW_GROSS_DEVIATION
                                                                                                  : 0;
    int64_t limit = (int64_t)dw_place_value(place, 1 + at + stage->points.features) * stage->sigmas >> DW_SIGMA_BITS;
    if (limit < stage->least[feature] || place->nearest[0] < stage->points.min_records)
        limit = stage->least[feature];
    limit += dw_place_doubt(place, 1 + at);
    return dw_within((int64_t)change * DW_AT_LIMIT / limit, DW_GROSS_DEVIATION);
}

/* The size of the largest deviation. */
DW_OUTLINE int32_t dw_normal_mismatch(const dw_normal *stage, const dw_place *place, const int32_t *readings)
{
    int32_t largest = 0;
    for (uint32_t i = 0; i < stage->points.features; i++) {
        const int32_t size = (int32_t)dw_abs(dw_normal_deviation(stage, place, readings, i));
        largest = size > largest ? size : largest;
    }
    return largest;
}

/* The row that matches a record best, as an offset in words, and how many rows were chosen from. */
typedef struct {
    uint32_t at, rows;
    int32_t mismatch, distance;
} dw_match;

/* Chooses among the rows within `radius` that have `min_records`, leaving out any that `frozen`, if given, uses. */
DW_OUTLINE dw_match dw_normal_match(const dw_normal *stage, const int32_t *table, const int32_t *frozen,
                                    const int32_t *readings, int32_t min_records, uint32_t radius)
{
    const dw_points *points = &stage->points;
    dw_match best = {0, 0, INT32_MAX, INT32_MAX};
    for (uint32_t at = 0; at < points->rows * dw_row_words(points); at += dw_row_words(points)) {
        if (table[at] < min_records || (frozen && frozen[at] >= points->min_records))
            continue;
        const int32_t distance = dw_square_distance(points, readings, table + at + 1);
        if ((uint32_t)distance > radius * radius)
            continue;
        const dw_place alone = {table + at, table + at, 0, 0, 0, true};
        const int32_t mismatch = points->states > 1 ? dw_normal_mismatch(stage, &alone, readings) : 0;
        if (mismatch < best.mismatch || (mismatch == best.mismatch && distance < best.distance))
            best = (dw_match){at, best.rows, mismatch, distance};
        best.rows++;
    }
    return best;
}

DW_OUTLINE dw_place dw_normal_locate(const dw_normal *stage, const int32_t *table, const int32_t *readings)
{
    const int32_t distance = dw_points_distance(&stage->points, table, readings);
    const uint32_t radius = dw_root((uint32_t)distance) + DW_SLACK;
    const dw_match best = dw_normal_match(stage, table, NULL, readings, stage->points.min_records, radius);
    return dw_points_locate(&stage->points, table, readings, table + best.at, distance);
}

/* Writes each line of changes, followed by the context. */
DW_INLINE void dw_normal_changes(const dw_normal *stage, const dw_place *place, const int32_t *readings,
                                 int32_t *output)
{
    const uint32_t axes = stage->points.axes, features = stage->points.features;
    const int16_t *turn = stage->turns;
    for (uint32_t line = 0; line < stage->lines; line++) {
        for (uint32_t i = 0; i < features; i++) {
            int64_t sum = 0;
            for (uint32_t j = 0; turn && j < features; j++)
                sum += (int64_t)*turn++ * dw_place_value(place, 1 + axes + j);
            *output++ =
                readings[axes + i] - (turn ? (int32_t)(sum >> DW_TURN_BITS) : dw_place_value(place, 1 + axes + i));
        }
        for (uint32_t i = 0; i != stage->context; i++)
            *output++ = readings[stage->readings - stage->running - stage->context + i];
    }
}

/* Writes the int8 deviations or the int32 changes. `reason` is what dw_normal_read returned. */
DW_INLINE dw_reason dw_normal_judge(const dw_normal *stage, const dw_record_format *format, const int32_t *table,
                                    int32_t *readings, dw_reason reason, void *output)
{
    reason = dw_reference_refusal(format, table, reason);
    if (reason)
        return reason;
    const dw_place place = dw_normal_locate(stage, table, readings);
    int32_t *features = readings + stage->points.axes, largest = INT8_MAX;
    if (!stage->sigmas)
        dw_normal_changes(stage, &place, readings, output);
    for (uint32_t i = 0; stage->sigmas && i < stage->points.features; i++) {
        features[i] = dw_normal_deviation(stage, &place, readings, i);
        largest = dw_abs(features[i]) > largest ? (int32_t)dw_abs(features[i]) : largest;
    }
    /* Scaling them down together keeps the order of the deviations, so the largest can still be named. */
    for (uint32_t i = 0; stage->sigmas && i < stage->points.features; i++)
        ((int8_t *)output)[i] = (int8_t)(features[i] * INT8_MAX / largest);
    return place.covered || largest == DW_GROSS_DEVIATION ? DW_REASON_NONE : DW_REASON_NOT_LEARNED;
}

DW_RARE void dw_normal_seal(const dw_record_format *format, int32_t *record, uint32_t count)
{
    uint32_t crc;
    dw_reference_seal(format, record + DW_REFERENCE_HEADER_WORDS, count, &crc, 0, format->values);
}

/* Learns a steady record into `record`, unless it is suspect. `earlier` is the table that is added to, or NULL. */
DW_INLINE dw_reason dw_normal_learn(const dw_normal *stage, const dw_record_format *format, const int32_t *earlier,
                                    const int32_t *readings, dw_lessons *lessons, int32_t *record)
{
    int32_t *table = record + DW_REFERENCE_HEADER_WORDS;
    const dw_place nowhere = {table, table, 0, 0, INT32_MAX, false};
    const dw_place place = earlier ? dw_normal_locate(stage, earlier, readings) : nowhere;
    bool sound = !stage->sigmas || dw_normal_mismatch(stage, &place, readings) <= DW_AT_LIMIT;
    for (uint32_t i = 0; i < stage->points.features; i++)
        sound = sound && dw_normal_inside(stage, readings, stage->points.axes + i);
    if (!sound) {
        lessons->suspect++;
        return DW_REASON_FAULTY_UNIT;
    }
    if (place.distance > DW_REACH * DW_REACH) {
        const dw_match best = dw_normal_match(stage, table, earlier, readings, 1, DW_REACH);
        const bool is_new = best.mismatch > (best.rows < stage->points.states ? DW_NEW_STATE : DW_OTHER_STATE);
        if (!(is_new && dw_points_start(&stage->points, table, readings)) && best.rows)
            dw_points_add(&stage->points, table + best.at, readings);
    }
    lessons->sound++;
    dw_normal_seal(format, record, (uint32_t)record[DW_REFERENCE_HEADER_WORDS - 1] + 1);
    return DW_REASON_LEARNING;
}

/* The row of the `index`-th point in use, or NULL. */
DW_INLINE const int32_t *dw_normal_point(const dw_normal *stage, const int32_t *table, uint32_t index)
{
    for (uint32_t row = 0; row < stage->points.rows; row++, table += dw_row_words(&stage->points))
        if (table[0] >= stage->points.min_records && index-- == 0)
            return table;
    return NULL;
}

#endif
