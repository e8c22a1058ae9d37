/* board_read and board_write for the UARTs of the STM32G0 and G4. Define UART_BASE and UART_IRQ first. */
#ifndef DW_STM32_UART_H
#define DW_STM32_UART_H

#include "board.h"

#define UART_CR1 REGISTER(UART_BASE + 0x00u)
#define UART_CR3 REGISTER(UART_BASE + 0x08u)
#define UART_BRR REGISTER(UART_BASE + 0x0Cu)
#define UART_ISR REGISTER(UART_BASE + 0x1Cu)
#define UART_RDR REGISTER(UART_BASE + 0x24u)
#define UART_TDR REGISTER(UART_BASE + 0x28u)
#define NVIC_ISER REGISTER(0xE000E100u + UART_IRQ / 32 * 4)
#define NVIC_ICER REGISTER(0xE000E180u + UART_IRQ / 32 * 4)
#define NVIC_ICPR REGISTER(0xE000E280u + UART_IRQ / 32 * 4)
#define UART_IRQ_BIT (1u << UART_IRQ % 32)

enum {
    CR1_UE = 1 << 0,
    CR1_RE = 1 << 2,
    CR1_TE = 1 << 3,
    CR1_RXNEIE = 1 << 5,
    CR3_OVRDIS = 1 << 12,
    ISR_RXNE = 1 << 5,
    ISR_TXE = 1 << 7
};

static void uart_start(uint32_t divider)
{
    UART_BRR = divider;
    UART_CR3 = CR3_OVRDIS; /* a lost byte is the checksum's business */
    UART_CR1 = CR1_UE | CR1_RE | CR1_TE | CR1_RXNEIE;
}

/* The interrupt only wakes the core: it is never taken. */
uint8_t board_read(void)
{
    while (!(UART_ISR & ISR_RXNE)) {
        __asm volatile("cpsid i" ::: "memory");
        NVIC_ICPR = UART_IRQ_BIT;
        NVIC_ISER = UART_IRQ_BIT;
        if (!(UART_ISR & ISR_RXNE))
            __asm volatile("dsb\n wfi" ::: "memory");
        NVIC_ICER = UART_IRQ_BIT;
        __asm volatile("dsb\n isb\n cpsie i" ::: "memory");
    }
    return (uint8_t)UART_RDR;
}

void board_write(const uint8_t *data, size_t bytes)
{
    while (bytes--) {
        while (!(UART_ISR & ISR_TXE)) {
        }
        UART_TDR = *data++;
    }
}

#endif
