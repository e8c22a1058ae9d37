/* The drive of examples/pwm. It is new until it has a reference, and then aged. It stops after one verdict. */
#include <string.h>

#include "drive.h"
#include "igbt.h"
#include "machine.h"

/* Three periods hold a whole number of samples, and of PWM cycles. */
enum { CYCLE_SAMPLES = 50000, BLOCK_SAMPLES = 50, PWM_TICKS = 6800 };

static int16_t when_new[CYCLE_SAMPLES][3], aged[CYCLE_SAMPLES][3];
static uint32_t time, reports;

static bool is_new(void)
{
    return *(const volatile uint32_t *)stored_reference == UINT32_MAX;
}

void drive_start(void)
{
    volatile uint32_t *const systick = (volatile uint32_t *)0xE000E010;
    machine_read(when_new, sizeof when_new);
    machine_read(aged, sizeof aged);
    systick[1] = PWM_TICKS;
    systick[0] = 7;
}

void drive_control(void)
{
}

drive_block drive_samples(void)
{
    const uint32_t periods = time ? 3 * (time - 1) / CYCLE_SAMPLES + 1 : 0;
    const uint32_t before = (periods * CYCLE_SAMPLES + 2) / 3 - time;
    const drive_block block = {(is_new() ? when_new : aged)[time], BLOCK_SAMPLES,
                               before < BLOCK_SAMPLES ? before : BLOCK_SAMPLES};
    time = (time + BLOCK_SAMPLES) % CYCLE_SAMPLES;
    return block;
}

bool drive_commissioning_asked(void)
{
    return is_new() && reports;
}

void drive_store_reference(const void *record, uint32_t bytes)
{
    memcpy((void *)(uintptr_t)stored_reference, record, bytes); /* this machine's flash is RAM */
    machine_write(record, bytes);
}

void drive_report(const char *head, const char *condition, int micro_ohms)
{
    machine_write(head, strlen(head));
    machine_write(condition, strlen(condition));
    machine_write(&micro_ohms, sizeof micro_ohms);
    if (head == igbt_head_name(IGBT_HEADS - 1))
        machine_exit(0);
}

void drive_report_no_verdict(int reason)
{
    machine_write(&reason, 1);
    if (reports++)
        machine_exit(0);
}
