/* Follows the vector of three phase currents in strides, and sums what each switch does during them.
 * host/frontend/conduction.py has the same arithmetic, and explains each variable. */
#ifndef DW_CONDUCTION_H
#define DW_CONDUCTION_H

#include "dw_math.h"
#include "dw_strides.h"

enum {
    DW_RECORD_STRIDES = 4,
    DW_CALM_STRIDES = 32,
    DW_RESTING_STRIDES = 12,
    DW_MAX_IMBALANCE = 102,
    DW_IMBALANCE_LIMIT = 6,
    DW_MOST_IMBALANCE = 24,
    DW_MOST_IDLE = 1016,
    DW_SLIDE = 5 /* The features before this one are sums of a switch's share, and the next three of its slide. */
};

typedef struct {
    int32_t max_count, noise, slowest;
} dw_bridge;

typedef struct DW_SHARED {
    bool trusted;
    dw_reason reason;
    int32_t strides, calm, resting, imbalance;
    int32_t pace, waited, roughness, peak, direction;
    int32_t anchor[DW_LEGS], anchor_size;
    int32_t shares[DW_SWITCHES];
    uint16_t features[DW_FEATURES * DW_SWITCHES];
} dw_conduction;

/* Decides whether the currents can be trusted. */
DW_INLINE void dw_conduction_check(const dw_bridge *bridge, dw_conduction *state, const int32_t *currents, int32_t size,
                                   int32_t scale, int32_t noise)
{
    int32_t total = 0, highest = 0, lowest = 0;
    for (uint32_t leg = 0; leg < DW_LEGS; leg++) {
        total += currents[leg];
        highest = dw_larger(highest, currents[leg]);
        lowest = dw_smaller(lowest, currents[leg]);
    }
    const bool at_top = highest >= bridge->max_count, at_bottom = lowest < -bridge->max_count;
    const bool unexplained = DW_ABS32(total) << 8 > DW_MAX_IMBALANCE * dw_larger(scale, state->peak >> 1) &&
                             !(total < 0 ? at_top : at_bottom);
    state->imbalance = dw_smaller(dw_larger(state->imbalance + (unexplained ? 3 : -1), 0), DW_MOST_IMBALANCE);
    const bool rests = size < scale || size < 3 * bridge->noise;
    state->resting = rests ? dw_smaller(state->resting + 1, DW_RESTING_STRIDES) : 0;
    if (state->resting == DW_RESTING_STRIDES || !state->imbalance)
        state->reason = DW_REASON_NONE;
    else if (unexplained && state->imbalance > 2 * DW_IMBALANCE_LIMIT && DW_ABS32(total) > 3 * (bridge->noise + noise))
        state->reason = at_top || at_bottom ? DW_REASON_CLIPPED : DW_REASON_OPEN;
    if (state->resting == DW_RESTING_STRIDES || state->imbalance > DW_IMBALANCE_LIMIT)
        state->trusted = false;
}

DW_INLINE void dw_conduction_stride(dw_conduction *state, const int32_t *currents, int32_t size, int32_t scale,
                                    int32_t moved)
{
    const int32_t gain = (1 << 23) / scale, time = (state->waited << 15) / state->pace;
    const int32_t a = currents[0] * gain >> 15, b = currents[1] * gain >> 15, c = currents[2] * gain >> 15;
    const int32_t ring[DW_SWITCHES + 2] = {-b, a, -c, b, -a, c, -b, a}; /* Each switch has both its neighbours. */
    int32_t turn = (state->shares[0] * b - state->shares[2] * a) >> 7;
    state->direction += turn - (state->direction >> 6);
    const int32_t sense = state->direction < 0 ? -1 : 1;
    turn *= sense;
    state->strides += state->calm < DW_CALM_STRIDES;
    const bool even = turn > 64 && 8 * size > 5 * state->peak && (state->waited - 1) << 9 < 3 * state->pace;
    state->calm = even ? dw_smaller(state->calm + 1, DW_CALM_STRIDES) : 0;
    int32_t weights[DW_LATEST];
    weights[0] = 256, weights[1] = (scale << 8) / state->peak, weights[2] = time;
    weights[3] = dw_larger(turn, 0), weights[4] = weights[3] - turn;
    weights[DW_SLIDE + 1] = dw_smaller((moved << 10) / state->peak, 256);
    for (uint32_t at = 0; at < DW_SWITCHES; at++) {
        uint16_t *sums = state->features + at;
        const int32_t share = ring[at + 1], own = dw_larger(share, 0), along = sense * (ring[at] - ring[at + 2]) >> 1;
        const int32_t across = dw_larger(DW_ABS32(share), DW_ABS32(state->shares[at]));
        state->shares[at] = share;
        sums[DW_LATEST * DW_SWITCHES] = (uint16_t)(4 * own);
        uint16_t *idle = sums + DW_IDLE * DW_SWITCHES;
        *idle = (uint16_t)(share > 112 ? 0 : dw_smaller(*idle + (time >> 3), DW_MOST_IDLE));
        if (state->calm == DW_CALM_STRIDES)
            continue;
        const int32_t onwards = dw_larger(along, 0);
        weights[DW_SLIDE] = dw_larger(256 - 3 * across, 0);
        weights[DW_SLIDE + 2] = dw_larger(256 - 8 * across, 0);
        for (int32_t index = 0, term = 0; index < DW_LATEST; index++) {
            term = (index < DW_SLIDE ? own : index == DW_SLIDE + 1 ? term : onwards) * weights[index] >> 8;
            sums[index * DW_SWITCHES] += (uint16_t)term;
        }
    }
}

/* Takes the mean currents of a block of samples, and the sum of the sizes of its last second differences. */
DW_INLINE void dw_conduction_follow(const dw_bridge *bridge, dw_conduction *state, const int32_t *currents,
                                    int32_t bend, int32_t samples)
{
    int32_t size = 0, moved = 0;
    for (uint32_t leg = 0; leg < DW_LEGS; leg++) {
        size = dw_larger(size, DW_ABS32(currents[leg]));
        moved = dw_larger(moved, DW_ABS32(currents[leg] - state->anchor[leg]));
    }
    state->waited += samples;
    state->roughness += bend - (state->roughness >> 5);
    const int32_t noise = dw_larger(bridge->noise, state->roughness / (60 + 20 * samples));
    state->peak = dw_larger(dw_larger(state->peak, size), 2 * noise);
    const int32_t far = dw_larger(dw_larger(3 * dw_larger(size, state->anchor_size), state->peak) >> 3, noise);
    if (moved <= far && state->waited << 7 <= state->pace)
        return;
    const int32_t scale = dw_larger(dw_larger(size, state->peak >> 3), 2 * noise);
    dw_conduction_check(bridge, state, currents, size, scale, noise);
    dw_conduction_stride(state, currents, size, scale, moved);
    state->pace = dw_smaller(state->pace + (((state->waited << 8) - state->pace) >> 4), bridge->slowest);
    DW_COPY(state->anchor, currents, sizeof state->anchor);
    state->anchor_size = size;
    state->waited = 0;
    state->peak -= (state->peak >> 6) + 1;
}

/* Returns whether a record of so many samples should end. */
DW_INLINE bool dw_conduction_is_due(const dw_conduction *state, int32_t samples, int32_t hop)
{
    if (state->calm < DW_CALM_STRIDES)
        return state->strides >= DW_RECORD_STRIDES && samples >= DW_RECORD_STRIDES;
    return samples >= (state->strides ? DW_RECORD_STRIDES : hop);
}

/* Writes the record, and starts the sums of the next. */
DW_INLINE void dw_conduction_record(dw_conduction *state, int8_t *record)
{
    for (uint32_t at = 0; at < DW_FEATURES * DW_SWITCHES; at++) {
        *record++ = (int8_t)dw_smaller(state->features[at] >> 3, 127);
        if (at < DW_LATEST * DW_SWITCHES)
            state->features[at] = 0;
    }
    const int8_t turning = state->direction < 0 ? DW_BACKWARDS : DW_FORWARDS;
    *record = !state->trusted ? DW_BLIND : state->calm == DW_CALM_STRIDES ? DW_CALM : turning;
    state->strides = 0;
    state->trusted = !state->reason;
}

#endif
