/* The library under test, as the application sees it. network.c.j2 and monitor.c.j2 provide it. */
#ifndef DW_APP_SUBJECT_H
#define DW_APP_SUBJECT_H

#include <stdbool.h>
#include <stdint.h>

/* Some values of one stage, for the host to compare. */
typedef struct {
    const void *data;
    uint32_t bytes;
    uint8_t stage;
} subject_piece;

/* Starts afresh with one of the image's libraries. False if there is none such, or it refuses to start. */
bool subject_begin(uint32_t index);

/* Offers input, and returns how many of the bytes were taken. `marked` is the controller's mark on the first. */
uint32_t subject_push(const uint8_t *data, uint32_t bytes, bool marked);

/* Does a slice of the work that is due. False if there was none. */
bool subject_step(void);

/* The library's own count of the pushes that it turned away. */
uint32_t subject_overruns(void);

/* The next piece of what the last step made, or one of no bytes. */
subject_piece subject_peek(void);

#endif
