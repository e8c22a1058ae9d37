/* An STM32G0 at the 16 MHz that it starts with, and USART2 on PA2 and PA3. Never yet run on silicon.
 * The addresses are those of ST's stm32g071xx.h. */
#define UART_BASE 0x40004400u
#define UART_IRQ 28
#include "stm32_uart.h"

#define RCC_IOPENR REGISTER(0x40021034u)
#define RCC_APBENR1 REGISTER(0x4002103Cu)
#define GPIOA_MODER REGISTER(0x50000000u)
#define GPIOA_AFRL REGISTER(0x50000020u)

const uint32_t board_clock_hz = 16000000u;

void board_init(void)
{
    RCC_IOPENR |= 1u;        /* GPIOA */
    RCC_APBENR1 |= 1u << 17; /* USART2 */
    (void)RCC_APBENR1;       /* the clocks take two cycles to arrive */
    GPIOA_AFRL = (GPIOA_AFRL & ~0xFF00u) | 1u << 8 | 1u << 12;
    GPIOA_MODER = (GPIOA_MODER & ~0xF0u) | 2u << 4 | 2u << 6;
    uart_start((board_clock_hz + BOARD_BAUD / 2) / BOARD_BAUD);
}
