/* A timer's signal pushes one period over and over, while the main loop steps. Prints each record's logits. */
#define _XOPEN_SOURCE 700
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

#include "toy.h"

enum { PERIOD = 100, BLOCK = 25, RECORDS = 200 };

static toy_state state;
static int16_t period[PERIOD][TOY_CHANNELS];

static void on_timer(int signal)
{
    static unsigned next;
    (void)signal;
    toy_push(&state, period[next], BLOCK, next == 0);
    next = (next + BLOCK) % PERIOD;
}

int main(void)
{
    const struct sigaction action = {.sa_handler = on_timer, .sa_flags = SA_RESTART};
    const struct itimerval timer = {{0, 50}, {0, 50}};
    if (!fread(period, sizeof period, 1, stdin) || !toy_init(&state, NULL, 0))
        return 1;
    sigaction(SIGALRM, &action, NULL);
    setitimer(ITIMER_REAL, &timer, NULL);
    for (uint32_t records = 0; records < RECORDS;) {
        toy_step(&state);
        const toy_outcome outcome = toy_result(&state);
        if (outcome.records != records) {
            records = outcome.records;
            fwrite(outcome.logits, sizeof outcome.logits, 1, stdout);
        }
    }
    return 0;
}
