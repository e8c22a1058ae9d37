/* The acquisition that follows an inverter's currents as they arrive. A record tells what each switch has just done. */
#ifndef DW_HALF_WAVES_H
#define DW_HALF_WAVES_H

#include "dw_conduction.h"
#include "dw_intake.h"

typedef struct {
    dw_bridge bridge;
    int32_t hop;
} dw_half_waves;

typedef struct DW_SHARED {
    bool due; /* The next sample ends a record. */
    uint8_t summed;
    int32_t since_record, sums[DW_LEGS], latest[DW_LEGS], slopes[DW_LEGS];
    dw_conduction conduction;
} dw_following;

/* Nothing that came before a gap counts, so this also follows one. */
DW_RARE void dw_half_waves_start(dw_following *state)
{
    for (size_t at = 0; at < sizeof *state; at++)
        ((volatile uint8_t *)state)[at] = 0;
    state->conduction.pace = 4 << 8;
    for (uint32_t at = 0; at < DW_SWITCHES; at++)
        state->conduction.features[DW_IDLE * DW_SWITCHES + at] = DW_MOST_IDLE;
}

/* Adds one sample. If a record is due, the intake must be open, and the sample ends that record. */
DW_INLINE void dw_half_waves_add(const dw_half_waves *stage, dw_following *state, dw_intake *intake, int8_t *record,
                                 const int16_t *sample)
{
    dw_conduction *conduction = &state->conduction;
    DW_OPAQUE(conduction); /* Small offsets from it take shorter instructions. */
    if (state->due) {
        state->due = false;
        state->since_record = 0;
        dw_conduction_record(conduction, record);
        dw_intake_close(intake, conduction->reason);
    }
    const int32_t pace = conduction->pace >> 8, shift = pace >= 32 ? 3 : pace >= 12 ? 2 : pace >= 4;
    int32_t bend = 0, means[DW_LEGS];
    for (uint32_t leg = 0; leg < DW_LEGS; leg++) {
        const int32_t slope = sample[leg] - state->latest[leg];
        bend += DW_ABS32(slope - state->slopes[leg]);
        state->latest[leg] = sample[leg];
        state->slopes[leg] = slope;
        state->sums[leg] += sample[leg];
        means[leg] = state->sums[leg] >> shift;
    }
    if (++state->summed < 1 << shift)
        return;
    state->summed = 0;
    state->sums[0] = state->sums[1] = state->sums[2] = 0;
    state->since_record += 1 << shift;
    dw_conduction_follow(&stage->bridge, conduction, means, bend, 1 << shift);
    state->due = dw_conduction_is_due(conduction, state->since_record, stage->hop);
}

#endif
