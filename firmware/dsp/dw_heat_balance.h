/* Measures the offsets of the ambient's, the heat source's and the heat sink's sensors whenever the heat sink is cool.
 * host/frontend/heat_balance.py explains the method, and gives the same bits. */
#ifndef DW_HEAT_BALANCE_H
#define DW_HEAT_BALANCE_H

#include "dw_math.h"

#define DW_BALANCE_GAIN_BITS 12

typedef struct {
    uint32_t rows, channels;
    int32_t drop_gain, rise_gain, lag_gain, cool;
} dw_heat_balance;

/* Returns the imbalance after this window. It is odd once it has been measured, and 0 before. */
DW_INLINE int32_t dw_heat_balance_follow(const dw_heat_balance *balance, const int16_t *window, int32_t imbalance)
{
    const int32_t warming = window[(balance->rows - 1) * balance->channels + 2] - window[2];
    if (window[2] - window[0] >= balance->cool || (imbalance && warming > 0))
        return imbalance;
    int32_t sum = -balance->lag_gain * warming;
    for (uint32_t half = 1; half < 2 * balance->rows - 1; half++) { /* The first and last row count half. */
        const int16_t *row = window + half / 2 * balance->channels;
        sum += balance->drop_gain * (row[1] - row[2]) - balance->rise_gain * (row[2] - row[0]);
    }
    return sum >> DW_BALANCE_GAIN_BITS | 1;
}

#endif
