#include "machine.h"

#include <stdint.h>
#include <string.h>

enum { SYS_OPEN = 0x01, SYS_WRITE = 0x05, SYS_READ = 0x06, SYS_EXIT_EXTENDED = 0x20, APPLICATION_EXIT = 0x20026 };

extern char data_start[], data_end[], data_load[], bss_start[], bss_end[], stack_end[];
int main(void);
void machine_reset(void), pwm_interrupt(void) __attribute__((weak));

static uint32_t input, output;

static uint32_t call(uint32_t operation, uint32_t a, uint32_t b, uint32_t c)
{
    const uint32_t arguments[] = {a, b, c};
    register uint32_t r0 __asm__("r0") = operation;
    register const uint32_t *r1 __asm__("r1") = arguments;
    __asm__ __volatile__("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

void machine_exit(int status)
{
    call(SYS_EXIT_EXTENDED, APPLICATION_EXIT, (uint32_t)status, 0);
}

void machine_read(void *data, size_t bytes)
{
    if (call(SYS_READ, input, (uint32_t)data, bytes))
        machine_exit(2);
}

void machine_write(const void *data, size_t bytes)
{
    call(SYS_WRITE, output, (uint32_t)data, bytes);
}

void machine_reset(void)
{
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20;
    __asm__ __volatile__("dsb\n isb" ::: "memory");
#endif
    memcpy(data_start, data_load, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    input = call(SYS_OPEN, (uint32_t)"input", 1, 5);
    output = call(SYS_OPEN, (uint32_t)"output", 5, 6);
    machine_exit(main());
}

static void fault(void)
{
    machine_exit(3);
}

/* SysTick stands in for the PWM's timer. */
__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[15])(void);
} vectors = {stack_end, {machine_reset, fault, fault, [14] = pwm_interrupt}};
