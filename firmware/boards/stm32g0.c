/* An STM32G0 at 64 MHz from its internal oscillator, with USART2 on PA2 and PA3. Never yet run on silicon. */
#define UART_BASE 0x40004400u
#define UART_IRQ 28
#include "stm32.h"

#define RCC_CR REGISTER(0x40021000u)
#define RCC_CFGR REGISTER(0x40021008u)
#define RCC_PLLCFGR REGISTER(0x4002100Cu)
#define RCC_IOPENR REGISTER(0x40021034u)
#define RCC_APBENR1 REGISTER(0x4002103Cu)
#define FLASH_ACR REGISTER(0x40022000u)
#define GPIOA 0x50000000u

const uint32_t board_clock_hz = 64000000u;

enum { ACR_LATENCY = 7, ACR_PRFTEN = 1 << 8 };
enum { PLLCFGR_FROM_HSI16 = 2, PLLCFGR_REN = 1 << 28, PLLCFGR_R_HALF = 1 << 29 };
enum { CFGR_SW = 7, CFGR_SW_PLL = 2, CFGR_SWS = 7 << 3, CFGR_SWS_PLL = 2 << 3 };
enum { IOPENR_GPIOA = 1, APBENR1_USART2 = 1 << 17 };

/* The regulator starts in range 1, which allows this clock, and the instruction cache starts enabled. */
void board_init(void)
{
    set_wait_states(&FLASH_ACR, ACR_LATENCY | ACR_PRFTEN, 2u | ACR_PRFTEN);
    RCC_PLLCFGR = PLLCFGR_FROM_HSI16 | 8u << 8 | PLLCFGR_REN | PLLCFGR_R_HALF; /* 16 MHz * 8 / 2 */
    RCC_CR |= RCC_CR_PLLON;
    await_bit(&RCC_CR, RCC_CR_PLLRDY);
    set_field(&RCC_CFGR, CFGR_SW, CFGR_SW_PLL);
    await_field(&RCC_CFGR, CFGR_SWS, CFGR_SWS_PLL);

    enable_clocks(&RCC_IOPENR, IOPENR_GPIOA);
    enable_clocks(&RCC_APBENR1, APBENR1_USART2);
    uart_start(GPIOA, 2, 1, USART_DIVIDER(board_clock_hz));
}
