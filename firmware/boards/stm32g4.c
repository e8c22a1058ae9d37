/* An STM32G4 at 170 MHz from its internal oscillator, with LPUART1 on PA2 and PA3. Never yet run on silicon. */
#define UART_BASE 0x40008000u
#define UART_IRQ 91
#include "stm32_uart.h"

#define RCC_CR REGISTER(0x40021000u)
#define RCC_CFGR REGISTER(0x40021008u)
#define RCC_PLLCFGR REGISTER(0x4002100Cu)
#define RCC_AHB2ENR REGISTER(0x4002104Cu)
#define RCC_APB1ENR1 REGISTER(0x40021058u)
#define RCC_APB1ENR2 REGISTER(0x4002105Cu)
#define PWR_CR5 REGISTER(0x40007080u)
#define FLASH_ACR REGISTER(0x40022000u)
#define GPIOA_MODER REGISTER(0x48000000u)
#define GPIOA_AFRL REGISTER(0x48000020u)

const uint32_t board_clock_hz = 170000000u;

enum {
    CR_PLLON = 1 << 24,
    CR_PLLRDY = 1 << 25,
    CFGR_SW_PLL = 3,
    CFGR_SWS_PLL = 3 << 2,
    CFGR_HPRE_HALF = 8 << 4,
    PLLCFGR_FROM_HSI16 = 2,
    PLLCFGR_R_ENABLE = 1 << 24,
    APB1ENR1_PWR = 1 << 28,
    ACR_LATENCY = 15,
    ACR_PREFETCH = 1 << 8
};

/* Above 150 MHz the regulator must boost, and the bus must pass a microsecond at half speed on the way up. */
static void start_clock(void)
{
    RCC_APB1ENR1 |= APB1ENR1_PWR;
    RCC_CFGR |= CFGR_HPRE_HALF;
    PWR_CR5 = 0; /* boost */
    FLASH_ACR = (FLASH_ACR & ~(uint32_t)ACR_LATENCY) | ACR_PREFETCH | 4u;
    while ((FLASH_ACR & ACR_LATENCY) != 4u) {
    }
    RCC_PLLCFGR = PLLCFGR_FROM_HSI16 | (4u - 1u) << 4 | 85u << 8 | PLLCFGR_R_ENABLE; /* 16 MHz / 4 * 85 / 2 */
    RCC_CR |= CR_PLLON;
    while (!(RCC_CR & CR_PLLRDY)) {
    }
    RCC_CFGR |= CFGR_SW_PLL;
    while ((RCC_CFGR & CFGR_SWS_PLL) != CFGR_SWS_PLL) {
    }
    for (volatile unsigned wait = 0; wait < 100; wait++) {
    }
    RCC_CFGR &= ~(uint32_t)CFGR_HPRE_HALF;
}

void board_init(void)
{
    start_clock();
    RCC_AHB2ENR |= 1u;  /* GPIOA */
    RCC_APB1ENR2 |= 1u; /* LPUART1 */
    (void)RCC_APB1ENR2; /* the clocks take two cycles to arrive */
    GPIOA_AFRL = (GPIOA_AFRL & ~0xFF00u) | 12u << 8 | 12u << 12;
    GPIOA_MODER = (GPIOA_MODER & ~0xF0u) | 2u << 4 | 2u << 6;
    uart_start((uint32_t)((256ull * board_clock_hz + BOARD_BAUD / 2) / BOARD_BAUD));
}
