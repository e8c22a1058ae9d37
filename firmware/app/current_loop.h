/* Stands for the motor's control code, which shares the timer's interrupt with `push`. */
#ifndef DW_APP_CURRENT_LOOP_H
#define DW_APP_CURRENT_LOOP_H

#include <stdbool.h>

/* One pass. Returns whether the core saw it use the FPU. On a core without one it does nothing. */
bool current_loop_run(void);

#endif
