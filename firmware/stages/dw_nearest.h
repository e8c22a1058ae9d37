/* Scores each class by the distance from the features to the nearest of its patches. A patch is a box along a few axes.
 * A cost is a negative logarithm of a probability density, in 1/512 of an octave. */
#ifndef DW_NEAREST_H
#define DW_NEAREST_H

#include "dw_log2.h"

#define DW_NEAREST_GAIN_BITS 20
#define DW_NEAREST_AXIS_BITS 14
#define DW_NEAREST_PRECISION_BITS 20
#define DW_NEAREST_SQUARE_BITS 4
#define DW_NEAREST_SCORE_SHIFT 5
#define DW_NEAREST_FREEDOM 8 /* of Student's t distribution */
#define DW_NEAREST_MAX ((1 << 30) - 1)

typedef struct {
    uint8_t label, directions;
    uint32_t precision; /* the inverse of the variance around the patch */
    int32_t rarity;     /* the cost within the patch */
    uint32_t limit;     /* the largest squared distance that is still familiar; 0 for a decoy */
    uint8_t group;      /* the first of the classes that cannot be told from its own */
    uint32_t start;     /* of its values in `shapes` */
} dw_patch;

typedef struct {
    uint32_t features, classes;
    const int32_t *offsets, *gains;
    const dw_patch *patches;
    const int16_t *shapes; /* a centre, and then each axis followed by the patch's reach along it */
} dw_nearest;

/* The best patch so far that is no decoy. */
typedef struct DW_SHARED {
    int32_t cost;
    uint8_t group;
    bool familiar;
} dw_found;

/* `point` has room for twice the features. Its second half is scratch. */
DW_INLINE void dw_nearest_begin(const dw_nearest *stage, const int32_t *features, int32_t *point, dw_found *found,
                                int32_t *costs)
{
    for (uint32_t i = 0; i < stage->features; i++)
        point[i] = dw_saturate16(((int64_t)features[i] - stage->offsets[i]) * stage->gains[i] >> DW_NEAREST_GAIN_BITS);
    for (uint32_t label = 0; label < stage->classes; label++)
        costs[label] = DW_NEAREST_MAX;
    *found = (dw_found){DW_NEAREST_MAX, 0, false};
}

/* The squared distance from the point to the patch. */
DW_INLINE uint32_t dw_nearest_square(const dw_nearest *stage, const dw_patch *patch, int32_t *point)
{
    const int32_t half = 1 << (DW_NEAREST_AXIS_BITS - 1);
    const int16_t *shape = stage->shapes + patch->start;
    int32_t *rest = point + stage->features;
    for (uint32_t i = 0; i < stage->features; i++)
        rest[i] = point[i] - *shape++;
    for (uint32_t direction = 0; direction < patch->directions; direction++, shape += stage->features + 1) {
        int64_t sum = half;
        DW_UNROLL_4
        for (uint32_t i = 0; i < stage->features; i++)
            sum += (int64_t)rest[i] * shape[i];
        const int32_t reach = shape[stage->features], along = (int32_t)(sum >> DW_NEAREST_AXIS_BITS);
        const int32_t inside = along < -reach ? -reach : along > reach ? reach : along;
        DW_UNROLL_4
        for (uint32_t i = 0; i < stage->features; i++)
            rest[i] -= (inside * shape[i] + half) >> DW_NEAREST_AXIS_BITS;
    }
    int64_t square = 0;
    for (uint32_t i = 0; i < stage->features; i++)
        square += (int64_t)rest[i] * rest[i];
    return square < DW_NEAREST_MAX ? (uint32_t)square : DW_NEAREST_MAX;
}

/* Patches `first` to `last`. The decoys come last. */
DW_INLINE void dw_nearest_search(const dw_nearest *stage, int32_t *point, dw_found *found, int32_t *costs,
                                 uint32_t first, uint32_t last)
{
    for (const dw_patch *patch = stage->patches + first; patch < stage->patches + last; patch++) {
        const uint32_t square = dw_nearest_square(stage, patch, point);
        const uint64_t scaled = (uint64_t)square * patch->precision >> DW_NEAREST_PRECISION_BITS;
        const uint32_t spread = scaled < DW_NEAREST_MAX ? (uint32_t)scaled : DW_NEAREST_MAX;
        const int32_t octaves = dw_log2_of(spread + (DW_NEAREST_FREEDOM << DW_NEAREST_SQUARE_BITS));
        const int32_t cost = patch->rarity + (int32_t)(stage->features + DW_NEAREST_FREEDOM) * octaves;
        if (!patch->limit) {
            if (cost < found->cost && patch->group != found->group)
                found->familiar = false;
        } else if (cost < costs[patch->label]) {
            costs[patch->label] = cost;
            if (cost < found->cost)
                *found = (dw_found){cost, patch->group, square <= patch->limit};
        }
    }
}

/* Turns the costs into scores from 0 to 255. Returns false if the features are too far from the best patch, or if a
 * decoy of another group explains them better. */
DW_INLINE bool dw_nearest_scores(const dw_nearest *stage, const dw_found *found, int32_t *costs)
{
    for (uint32_t label = 0; label < stage->classes; label++) {
        const int32_t behind =
            (costs[label] - found->cost + (1 << DW_NEAREST_SCORE_SHIFT) - 1) >> DW_NEAREST_SCORE_SHIFT;
        costs[label] = behind < UINT8_MAX ? UINT8_MAX - behind : 0;
    }
    return found->familiar;
}

#endif
