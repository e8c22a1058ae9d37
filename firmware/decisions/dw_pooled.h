/* The decision rule for faint but lasting faults: a fading sum of each logit, less that of its head's best class. */
#ifndef DW_POOLED_H
#define DW_POOLED_H

#include "dw_argmax.h"

typedef struct {
    const dw_argmax *argmax;
    int32_t records; /* The sums weigh as much as this many records. */
    uint32_t lines;  /* The logits come once for each line. The lines after the first are only its rivals. */
} dw_pooled;

DW_INLINE int32_t dw_pooled_sum(const dw_pooled *rule, int32_t pooled, int32_t logit)
{
    return pooled * (rule->records - 1) / rule->records + logit;
}

/* For a single head: tells whether the first line's winner leads the other classes of the other lines. */
DW_INLINE bool dw_pooled_leads(const dw_pooled *rule, const int8_t *pooled, uint32_t winner)
{
    const dw_argmax *argmax = rule->argmax;
    const int32_t needed = winner == 0 ? argmax->min_lead : 1;
    for (uint32_t line = 1; line < rule->lines; line++) {
        for (uint32_t at = 0; at < argmax->classes[0]; at++) {
            if (dw_argmax_are_rivals(argmax, at, winner) &&
                pooled[winner] - pooled[line * argmax->classes[0] + at] < needed)
                return false;
        }
    }
    return true;
}

/* Adds a record's logits to `pooled`, and finds each head's winner. Returns false if any leads by too little. */
DW_INLINE bool dw_pooled_apply(const dw_pooled *rule, const int8_t *logits, int8_t *pooled, uint8_t *winners)
{
    for (uint32_t head = 0, first = 0; head < rule->argmax->heads; first += rule->argmax->classes[head++]) {
        const uint32_t last = first + rule->argmax->classes[head] * rule->lines;
        int32_t best = INT32_MIN;
        for (uint32_t i = first; i < last; i++) {
            const int32_t sum = dw_pooled_sum(rule, pooled[i], logits[i]);
            best = sum > best ? sum : best;
        }
        for (uint32_t i = first; i < last; i++)
            pooled[i] =
                (int8_t)-(int32_t)dw_min((uint32_t)(best - dw_pooled_sum(rule, pooled[i], logits[i])), INT8_MAX);
    }
    if (!dw_argmax_apply(rule->argmax, pooled, winners))
        return false;
    return rule->lines == 1 || dw_pooled_leads(rule, pooled, winners[0]);
}

#endif
