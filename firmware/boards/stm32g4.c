/* An STM32G4 at 170 MHz from its internal oscillator, with LPUART1 on PA2 and PA3. Never yet run on silicon. */
#define UART_BASE 0x40008000u
#define UART_IRQ 91
#include "stm32.h"
#include "stm32g4_l5.h"

#define PWR_CR5 REGISTER(0x40007080u)
#define DBGMCU_CR REGISTER(0xE0042004u)
#define GPIOA 0x48000000u

const uint32_t board_clock_hz = 170000000u;

enum { CR5_R1MODE = 1 << 8, ACR_PRFTEN = 1 << 8, AHB2ENR_GPIOA = 1, DBGMCU_SLEEP = 1 };

/* Both of the flash's caches start enabled. */
void board_init(void)
{
    DBGMCU_CR |= DBGMCU_SLEEP; /* so that a probe can attach to a sleeping core */
    enable_clocks(&RCC_APB1ENR1, APB1ENR1_PWR);
    set_field(&PWR_CR5, CR5_R1MODE, 0); /* Above 150 MHz the regulator must boost. */
    FLASH_ACR |= ACR_PRFTEN;
    start_pll(board_clock_hz, 4);

    enable_clocks(&RCC_AHB2ENR, AHB2ENR_GPIOA);
    enable_clocks(&RCC_APB1ENR2, APB1ENR2_LPUART1);
    uart_start(GPIOA, 2, 12, LPUART_DIVIDER(board_clock_hz));
}
