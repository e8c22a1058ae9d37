/* The decision rule for open switches: a recurrent network finds them, and each is held until the fault has gone. */
#ifndef DW_LATCH_H
#define DW_LATCH_H

#include "dw_ring.h"

enum { DW_HELD_NOTHING, DW_HELD_HEALTHY, DW_HELD_FAULT };
enum { DW_LONGEST_IDLE = 96 };

typedef struct {
    int32_t open_above, healthy_below, clear_after;
    const int8_t *parameters;
} dw_latch;

/* Returns false if there is no verdict. `calm_records` counts the calm records in a row. */
DW_INLINE bool dw_latch_follow(const dw_latch *rule, const int8_t *record, int16_t *recalled, uint8_t *held,
                               uint8_t *calm_records, uint8_t *classes, int8_t *open_odds)
{
    const int32_t mode = record[DW_RECORD_FEATURES];
    DW_ALIGNED(4) int16_t outputs[DW_RING_OUTPUTS * DW_SWITCHES];
    dw_ring_follow(rule->parameters, record, recalled, outputs);
    const bool holds = *calm_records < rule->clear_after;
    bool sound = true, faulty = false;
    for (uint32_t at = 0; at < DW_SWITCHES; at++) {
        const uint32_t head = (0x341250u >> 4 * at) % 16; /* The ring is AH, CL, BH, AL, CH and BL. */
        const int16_t *odds = outputs + 2 * DW_RECORD_FEATURES + 2 * at;
        uint8_t found = mode == DW_CALM ? DW_HELD_HEALTHY : DW_HELD_NOTHING;
        if (mode == DW_FORWARDS || mode == DW_BACKWARDS) {
            if ((open_odds[head] = (int8_t)dw_clamp_to(odds[0] >> 2, 128)) > rule->open_above)
                found = DW_HELD_FAULT;
            else if (odds[1] >> 2 < rule->healthy_below && record[DW_IDLE * DW_SWITCHES + at] < DW_LONGEST_IDLE)
                found = DW_HELD_HEALTHY;
        }
        if (mode != DW_BLIND && !(holds && held[head] == DW_HELD_FAULT))
            held[head] = found;
        sound &= found == DW_HELD_HEALTHY;
        faulty |= held[head] == DW_HELD_FAULT;
        classes[head] = (uint8_t)(held[head] - DW_HELD_HEALTHY); /* With nothing held, that is DW_NO_CLASS. */
    }
    *calm_records = (uint8_t)(mode == DW_CALM ? *calm_records + holds : 0);
    return sound || faulty;
}

#endif
