/* The decision rule: in each head the highest logit wins, if it leads clearly. */
#ifndef DW_ARGMAX_H
#define DW_ARGMAX_H

#include "dw_math.h"

typedef struct {
    uint32_t heads;
    const uint8_t *classes; /* the number of classes in each head */
    int32_t min_lead;
    const uint8_t *groups; /* of each logit, or NULL; a winner need not lead the others of its ambiguous group */
    bool decoys;           /* The last logit of the one head stands for input that must get no verdict. */
} dw_argmax;

DW_INLINE bool dw_argmax_are_rivals(const dw_argmax *rule, uint32_t one, uint32_t other)
{
    return rule->groups ? rule->groups[one] != rule->groups[other] : one != other;
}

/* Finds each head's winner. Returns false if any of them leads by less than `min_lead`, or is the decoys' class. */
DW_INLINE bool dw_argmax_apply(const dw_argmax *rule, const int8_t *logits, uint8_t *winners)
{
    for (uint32_t head = 0, start = 0; head < rule->heads; start += rule->classes[head++]) {
        const uint32_t end = start + rule->classes[head];
        uint32_t best = start;
        for (uint32_t at = start + 1; at < end; at++) {
            if (logits[at] > logits[best])
                best = at;
        }
        if (rule->decoys && best == end - 1)
            return false;
        winners[head] = (uint8_t)(best - start);
        for (uint32_t at = start; at < end; at++) {
            if (dw_argmax_are_rivals(rule, at, best) && logits[best] - logits[at] < rule->min_lead)
                return false;
        }
    }
    return true;
}

#endif
