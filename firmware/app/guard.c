#include "guard.h"

#include <string.h>

#include "system.h"

#define GUARD 0xA5

void guard_prepare(uint8_t *memory, uint32_t bytes)
{
    static uint32_t garbage;
    memset(memory - GUARD_BYTES, GUARD, bytes + 2 * GUARD_BYTES);
    while (bytes--) {
        garbage = garbage * 1664525u + 1013904223u;
        *memory++ = (uint8_t)(garbage >> 24);
    }
}

void guard_check(const uint8_t *memory, uint32_t bytes)
{
    for (uint32_t i = 0; i < GUARD_BYTES; i++) {
        if (*(memory - 1 - i) != GUARD)
            system_fail(SYSTEM_OUT_OF_BOUNDS, 0, ~i);
        if (memory[bytes + i] != GUARD)
            system_fail(SYSTEM_OUT_OF_BOUNDS, 0, bytes + i);
    }
}
