/* What a vendor's start-up code does, less the clocks and pins, which a stand-in lacks. */
#include <string.h>

#include "sdk_runtime.h"

/* An export for a chip without an NPU defines no interrupt. */
#if defined(SDK_STAND_IN_NPU_IRQ)
#define NPU_IRQ SDK_STAND_IN_NPU_IRQ
#elif !defined(SDK_STAND_IN)
#define NPU_IRQ 55 /* the Alif E7's own */
#endif

#define CPACR (*(volatile uint32_t *)0xE000ED88u)

extern char data_load[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
int main(void);

static void stop(void)
{
    for (;;) {
    }
}

void reset(void)
{
#ifdef __ARM_FP
    CPACR |= 15u << 20; /* the FPU and Helium */
    __asm__ volatile("dsb\n\tisb" ::: "memory");
#endif
    memcpy(data_start, data_load, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    main();
    stop();
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))stack_top, reset, stop, stop,
#ifdef NPU_IRQ
    [16 + NPU_IRQ] = sdk_npu_irq_handler,
#endif
};
