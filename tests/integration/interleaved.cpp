// Two instances each of two monitors and a bare network take turns, a few samples or one slice at a time.
#include "machine.h"
#include "net.h"
#include "phases.h"
#include "shaft.h"

struct Input {
    uint32_t samples, reference_bytes, reference[500];
    int16_t counts[40000];
    bool marks[20000];
    uint32_t taken;

    void read(uint32_t channels)
    {
        machine_read(&samples, 4);
        machine_read(&reference_bytes, 4);
        machine_read(reference, reference_bytes);
        machine_read(counts, 2 * channels * samples);
        machine_read(marks, samples);
    }

    // Up to the next mark.
    uint32_t block() const
    {
        uint32_t count = 0;
        while (count < 7 && taken + count < samples && !(count && marks[taken + count]))
            count++;
        return count;
    }
};

#define MONITOR(name, NAME)                                                                                            \
    static NAME##_STATE name##_state name[2];                                                                          \
    static Input name##_inputs[2];                                                                                     \
    static bool name##_start(unsigned at)                                                                              \
    {                                                                                                                  \
        Input &input = name##_inputs[at];                                                                              \
        input.read(NAME##_CHANNELS);                                                                                   \
        return name##_init(&name[at], input.reference_bytes ? input.reference : nullptr, 0);                           \
    }                                                                                                                  \
    static bool name##_turn(unsigned at)                                                                               \
    {                                                                                                                  \
        Input &input = name##_inputs[at];                                                                              \
        const int16_t *samples = input.counts + NAME##_CHANNELS * input.taken;                                         \
        input.taken += name##_push(&name[at], samples, input.block(), input.marks[input.taken]);                       \
        return name##_step(&name[at]) || input.block();                                                                \
    }                                                                                                                  \
    static void name##_report(unsigned at)                                                                             \
    {                                                                                                                  \
        const name##_outcome outcome = name##_result(&name[at]);                                                       \
        machine_write(&outcome.reason, 1);                                                                             \
        machine_write(outcome.logits, NAME##_LOGITS);                                                                  \
    }

MONITOR(phases, PHASES)
MONITOR(shaft, SHAFT)

static NET_STATE struct {
    alignas(16) uint8_t bytes[NET_ARENA_BYTES];
} arenas[2];
static int8_t images[2][NET_ROWS][NET_ROW_BYTES];
static unsigned rows[2];
static bool stepping[2];

static bool net_turn(unsigned at)
{
    if (!stepping[at] && rows[at] == NET_ROWS)
        return false;
    if (!stepping[at])
        __builtin_memcpy(net_row(&arenas[at]), images[at][rows[at]++], NET_ROW_BYTES);
    stepping[at] = net_step(&arenas[at]);
    return true;
}

int main()
{
    for (unsigned at = 0; at < 2; at++) {
        if (!phases_start(at) || !shaft_start(at) || net_begin(&arenas[at]))
            return 1;
        machine_read(images[at], sizeof images[at]);
    }
    // The others wait for the slowest's samples, so that the work of all six overlaps.
    for (bool busy = true; busy;) {
        busy = false;
        for (unsigned at = 0; at < 2; at++) {
            busy |= phases_turn(at);
            if (phases_inputs[0].samples - phases_inputs[0].taken < SHAFT_RECORD_VALUES) {
                busy |= shaft_turn(at);
                busy |= net_turn(at);
            }
        }
    }
    for (unsigned at = 0; at < 2; at++) {
        phases_report(at);
        shaft_report(at);
        machine_write(net_output(&arenas[at], 0), net_output_bytes(0));
    }
}
