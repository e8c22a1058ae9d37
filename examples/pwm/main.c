#include "drive.h"
#include "igbt.h"

static IGBT_STATE igbt_state monitor;

void pwm_interrupt(void)
{
    drive_control(); /* the current loop comes first */
    const drive_block block = drive_samples();
    const uint32_t before = block.before_period;
    igbt_push(&monitor, block.counts, before, false);
    igbt_push(&monitor, block.counts + IGBT_CHANNELS * before, block.samples - before, true);
}

static igbt_outcome next_outcome(void)
{
    const uint32_t records = igbt_result(&monitor).records;
    while (igbt_result(&monitor).records == records)
        igbt_step(&monitor); /* one bounded slice: other background work goes here too */
    return igbt_result(&monitor);
}

static void commission(void)
{
    igbt_commission(&monitor, REFERENCE_PERIODS);
    const igbt_outcome outcome = next_outcome();
    if (igbt_learned(&monitor))
        drive_store_reference(igbt_learned(&monitor), IGBT_REFERENCE_BYTES);
    else
        drive_report_no_verdict(outcome.reason);
}

static void start_monitor(void)
{
    if (!igbt_init(&monitor, stored_reference, RECORD_PERIODS)) /* erased or damaged */
        igbt_init(&monitor, NULL, RECORD_PERIODS);              /* then each record says "no reference" */
}

int main(void)
{
    start_monitor();
    drive_start();
    for (;;) {
        if (drive_commissioning_asked()) {
            commission();
            start_monitor();
        }
        const igbt_outcome outcome = next_outcome();
        if (outcome.status != DW_OK)
            drive_report_no_verdict(outcome.reason);
        for (unsigned head = 0; outcome.status == DW_OK && head < IGBT_HEADS; head++)
            drive_report(igbt_head_name(head), igbt_class_name(head, outcome.classes[head]), outcome.estimates[head]);
    }
}
