// Uses the public interface as a drive's firmware would. Prints the second head's name and classes.
#include <cassert>
#include <cstdio>

#include "phases.h"
#include "shaft.h"

static phases_state inverter;
static shaft_state left, right;
static int16_t silence[1000];

int main()
{
    assert(!phases_init(&inverter, nullptr, PHASES_MIN_PERIODS + 1));
    assert(phases_push(&inverter, silence, 1, true) == 0 && !phases_step(&inverter));
    assert(!phases_init(&inverter, nullptr, PHASES_MAX_PERIODS + PHASES_CYCLE_PERIODS));
    assert(phases_init(&inverter, nullptr, PHASES_MAX_PERIODS));
    assert(shaft_init(&left, nullptr, 0) && shaft_init(&right, nullptr, 0));

    assert(shaft_push(&right, silence, 10, false) == 10);
    assert(shaft_push(&left, silence, 1000, false) == SHAFT_RECORD_VALUES);
    assert(shaft_step(&left) && !shaft_step(&right));
    assert(shaft_push(&left, silence, 1000, false) == 0);
    while (shaft_step(&left)) {
    }
    const shaft_outcome judged = shaft_result(&left), waiting = shaft_result(&right);
    assert(judged.status == DW_SENSOR_FAULT && judged.reason == DW_REASON_STUCK);
    assert(judged.records == 1 && judged.overruns == 1 && judged.classes[0] == DW_NO_CLASS);
    assert(waiting.status == DW_NO_VERDICT && waiting.reason == DW_REASON_TOO_FEW_SAMPLES && waiting.records == 0);
    assert(shaft_push(&left, silence, 5, false) == 5);

    assert(!shaft_head_name(SHAFT_HEADS) && !shaft_class_name(0, DW_NO_CLASS));
    std::fputs(shaft_head_name(1), stdout);
    for (unsigned index = 0; shaft_class_name(1, index); index++)
        std::printf("|%s", shaft_class_name(1, index));
}
