// Clocks the SoC and prints its UART until the firmware lights an LED: 0 for a pass, or 1 for a failure.
#include <cstdio>

#include "Vsoc.h"

constexpr long CYCLE_LIMIT = 20'000'000;

int main() {
    Vsoc soc;
    soc.serial_source_ready = 1;
    for (long cycle = 0; cycle < CYCLE_LIMIT; cycle++) {
        for (int level : {0, 1}) {
            soc.sys_clk = level;
            soc.eval();
        }
        if (soc.serial_source_valid) {
            putchar(soc.serial_source_data);
            fflush(stdout);
        }
        if (soc.leds) {
            printf("The SoC ran for %ld cycles.\n", cycle);
            return soc.leds != 1;
        }
    }
    printf("The firmware did not finish in %ld cycles.\n", CYCLE_LIMIT);
    return 1;
}
