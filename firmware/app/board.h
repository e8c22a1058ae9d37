/* What the application needs of a board. Each driver in ../boards provides it. */
#ifndef DW_APP_BOARD_H
#define DW_APP_BOARD_H

#include <stddef.h>
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))

/* Of the core, after board_init. */
extern const uint32_t board_clock_hz;

/* Sets up the clocks and the serial port. */
void board_init(void);

/* Waits for the next byte from the host. */
uint8_t board_read(void);

void board_write(const uint8_t *data, size_t bytes);

/* Optional. May wait for the next interrupt. Unless a driver has its own, it sleeps. */
void board_idle(void);

#endif
