/* The recurrent network that judges a bridge's switches. host/decisions/ring.py has the same arithmetic. */
#ifndef DW_RING_H
#define DW_RING_H

#include "dw_strides.h"

enum { DW_EMBEDDED = 10, DW_HIDDEN = 20, DW_RING_OUTPUTS = 2 * DW_FEATURES + 2, DW_CALM_MEMORY = 64 };

/* A layer's values lie in rows, which hold a pair of them for each switch. So one byte of two weights serves a row. */
enum { DW_ROW = 2 * DW_SWITCHES, DW_RECORD_FEATURES = DW_FEATURES * DW_SWITCHES };

typedef struct {
    uint8_t input_rows, input_row, outputs, output_row, shift;
} dw_ring_shape;

/* Computes a layer for all switches, and returns the next layer's parameters. The layer that looks round the ring has
 * input rows of twice the length, which hold the ring twice. It reads them in steps of `sense` switches. */
DW_RARE const int8_t *dw_ring_layer(const int8_t *parameters, const int16_t *inputs, int16_t *outputs,
                                    const dw_ring_shape *shape, int32_t sense)
{
    for (uint32_t output = 0; output < shape->outputs; output++) {
        const int32_t bias = *parameters++ * 8 * (1 << shape->shift);
        int32_t sums[DW_SWITCHES] = {bias, bias, bias, bias, bias, bias};
        for (uint32_t row = 0; row < shape->input_rows; row++) {
            const int16_t *values = inputs + row * shape->input_row + (sense < 0 ? DW_ROW : 0);
            const int8_t *end = parameters + (sense ? DW_SWITCHES : 1);
            do {
                const dw_pair pair = dw_pair_of((int8_t)(*parameters * 16) >> 4, *parameters >> 4);
                DW_UNROLL
                for (uint32_t at = 0; at < DW_SWITCHES; at++)
                    sums[at] = dw_add_products(sums[at], pair, dw_pair_at(values + 2 * at));
                values += 2 * sense;
            } while (++parameters < end);
        }
        const int32_t all[DW_SWITCHES] = {sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]};
        int16_t *place = outputs + output / 2 * shape->output_row + output % 2;
        for (uint32_t at = 0; at < DW_SWITCHES; at++, place += 2) {
            const int32_t value = dw_clamp16(all[at] >> shape->shift);
            const bool rectified = value < 0 && shape->outputs != DW_RING_OUTPUTS;
            place[0] = place[shape->output_row - DW_ROW] = (int16_t)(rectified ? 0 : value);
        }
    }
    return parameters;
}

/* Takes one record. `recalled` is the first layer's input, in which each feature is paired with a value of the memory.
 * The last row of `outputs` gets the two odds of each switch, unless the network rests. */
DW_INLINE void dw_ring_follow(const int8_t *parameters, const int8_t *record, int16_t *recalled, int16_t *outputs)
{
    static const DW_CONST dw_ring_shape shapes[] = {
        {DW_FEATURES, DW_ROW, DW_EMBEDDED, 2 * DW_ROW, 3},
        {DW_EMBEDDED / 2, 2 * DW_ROW, DW_HIDDEN, DW_ROW, 4},
        {DW_HIDDEN / 2, DW_ROW, DW_RING_OUTPUTS, DW_ROW, 3},
    };
    const int32_t mode = record[DW_RECORD_FEATURES];
    const bool rests = mode == DW_BLIND || mode == DW_CALM;
    for (uint32_t at = 0; at < DW_RECORD_FEATURES; at++)
        recalled[rests + 2 * at] = (int16_t)(!rests ? record[at] * 8 : mode == DW_CALM ? DW_CALM_MEMORY : 0);
    if (rests)
        return;
    DW_ALIGNED(4) int16_t hidden[DW_HIDDEN * DW_SWITCHES];
    parameters = dw_ring_layer(parameters, recalled, outputs, &shapes[0], 0);
    parameters = dw_ring_layer(parameters, outputs, hidden, &shapes[1], mode == DW_BACKWARDS ? -1 : 1);
    dw_ring_layer(parameters, hidden, outputs, &shapes[2], 0);
    for (uint32_t at = 1; at < 2 * DW_RECORD_FEATURES; at += 2) {
        const int32_t gate = dw_clamp_to(outputs[at] >> 2, 128) + 128;
        recalled[at] = (int16_t)(recalled[at] + ((dw_clamp_to(outputs[at - 1], 256) - recalled[at]) * gate >> 8));
    }
}

#endif
