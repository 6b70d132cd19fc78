/* Runs a saved model from firmware. The program comes from
 *
 *     minimaia.torch.save_program(torch.nn.Linear(64, 10), (torch.zeros(1, 64),), "model.program")
 *
 * in a `use` block of this configuration. A CPU whose data cache the device cannot see also needs the hooks
 * `clean` and `invalidate`.
 */
#include "minimaia_runtime.h"

static minimaia_runtime runtime;

static uint32_t read_register(void *registers, uint32_t offset) {
    return ((volatile uint32_t *)registers)[offset / 4];
}

static void write_register(void *registers, uint32_t offset, uint32_t value) {
    ((volatile uint32_t *)registers)[offset / 4] = value;
}

static void barrier(void *registers) {
    (void)registers;
#ifdef __riscv
    __asm__ volatile("fence" ::: "memory");
#else
    __sync_synchronize();
#endif
}

/* `memory` starts on a page, and has the same address for the CPU and the device. */
minimaia_result model_open(void *registers, void *memory, uint32_t memory_bytes, const void *file, size_t bytes) {
    static minimaia_platform platform = {.read = read_register, .write = write_register, .barrier = barrier};
    platform.context = registers;
    platform.memory = memory;
    platform.bus_address = (uint32_t)(uintptr_t)memory;
    platform.memory_bytes = memory_bytes;
    const minimaia_result result = minimaia_init(&runtime, &platform);
    return result ? result : minimaia_load(&runtime, file, bytes, 0);
}

/* Returns what went wrong, or NULL. */
const char *model_run(const float input[64], float output[10]) {
    minimaia_stop stop;
    minimaia_result result = minimaia_set_input(&runtime, "input", input, 64 * sizeof *input);
    if (!result) result = minimaia_run(&runtime, 0);
    if (!result) result = minimaia_get_output(&runtime, "output", output, 10 * sizeof *output);
    if (!result) return NULL;
    return minimaia_report(&runtime, 0, &stop) ? minimaia_result_text(result) : stop.meaning;
}
