/* Pushes one record in blocks and steps until its result, calling a marker at each boundary that is measured. */
#include "monitor.h"
#include "vector.h"

#define MARKER(name)                                                                                                   \
    __attribute__((noipa)) void name(void)                                                                             \
    {                                                                                                                  \
    }
MARKER(before_push)
MARKER(before_step)
MARKER(after_step)

extern char stack_top[];
static monitor_state state;
volatile uint32_t finished, status;

void reset(void)
{
    monitor_init(&state, REFERENCE, 0);
    before_push();
    for (const uint32_t *start = starts; *start < SAMPLES; start++)
        monitor_push(&state, samples + *start * MONITOR_CHANNELS, start[1] - *start, marked[start - starts]);
    for (;;) {
        before_step();
        const bool stepped = monitor_step(&state);
        after_step();
        status = monitor_result(&state).status;
        finished = !stepped;
    }
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {stack_top, reset};
