/* Commissions for as long as is allowed, on the one period of standard input, and prints the record. */
#include <stdio.h>

#include "toy.h"

static toy_state state;
static int16_t period[1 << 16][TOY_CHANNELS];

int main(void)
{
    const size_t samples = fread(period, sizeof *period, sizeof period / sizeof *period, stdin);
    if (!toy_commission(&state, TOY_MAX_PERIODS))
        return 1;
    while (!toy_result(&state).records)
        if (!toy_step(&state))
            toy_push(&state, period[0], (uint32_t)samples, true);
    return !toy_learned(&state) || !fwrite(toy_learned(&state), TOY_REFERENCE_BYTES, 1, stdout);
}
