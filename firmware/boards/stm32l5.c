/* An STM32L5 with TrustZone off, as it is shipped, at 110 MHz from its internal oscillator, with LPUART1 on PG7 and
 * PG8. Never yet run on silicon. */
#define UART_BASE 0x40008000u
#define UART_IRQ 66
#include "stm32.h"
#include "stm32g4_l5.h"

#define PWR_CR1 REGISTER(0x40007000u)
#define PWR_CR2 REGISTER(0x40007004u)
#define PWR_SR2 REGISTER(0x40007014u)
#define ICACHE_CR REGISTER(0x40030400u)
#define GPIOG 0x42021800u

const uint32_t board_clock_hz = 110000000u;

enum { CR1_VOS = 3 << 9, CR2_IOSV = 1 << 9, SR2_VOSF = 1 << 10, ICACHE_EN = 1, AHB2ENR_GPIOG = 1 << 6 };

void board_init(void)
{
    enable_clocks(&RCC_APB1ENR1, APB1ENR1_PWR);
    set_field(&PWR_CR1, CR1_VOS, 0); /* Above 80 MHz the regulator must be in range 0. */
    await_field(&PWR_SR2, SR2_VOSF, 0);
    start_pll(board_clock_hz, 5);
    ICACHE_CR |= ICACHE_EN;

    PWR_CR2 |= CR2_IOSV; /* Port G has a supply of its own, and is cut off until that is declared valid. */
    enable_clocks(&RCC_AHB2ENR, AHB2ENR_GPIOG);
    enable_clocks(&RCC_APB1ENR2, APB1ENR2_LPUART1);
    uart_start(GPIOG, 7, 8, LPUART_DIVIDER(board_clock_hz));
}
