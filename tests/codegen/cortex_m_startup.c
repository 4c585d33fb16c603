/* Starts a Cortex-M4 under QEMU, and hands main's result back as the exit status. */
#include <stdint.h>

extern int main(void);
extern char __bss_start__[], __bss_end__[];

void reset(void) {
  *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* CPACR: turn the FPU on */
  __asm__ volatile("dsb\n isb");
  for (volatile char *at = __bss_start__; at < __bss_end__; at++) *at = 0;
  /* Semihosting's SYS_EXIT: "application exit" gives status 0, any other reason gives 1. */
  const uint32_t reason = main() ? 0x20023 : 0x20026;
  __asm__ volatile("mov r1, %0\n movs r0, #0x18\n bkpt 0xAB" : : "r"(reason) : "r0", "r1");
}

/* The first stack pointer, at the top of the board's RAM, and the first instruction. */
__attribute__((section(".vectors"), used)) static const uintptr_t vectors[] = {
    0x20400000, (uintptr_t)reset};
