/* Runs BERT-tiny from DRAM on each sentence, and compares every bit of the results with the golden model's. */
#include "generated/csr.h"
#include "generated/mem.h"
#include "minimaia_runtime.h"

#define CSR(name) (*(volatile uint32_t *)CSR_##name##_ADDR)

/* DRAM as bert.py lays it out. The rest of it is free for the chip. */
enum { SENTENCES = 2, TOKENS = 16, WIDTH = 128 };
struct dram {
    struct sentence {
        int32_t ids[TOKENS], mask[TOKENS];
        uint32_t hidden[TOKENS * WIDTH], pooled[WIDTH];
    } sentences[SENTENCES];
    uint8_t program[] __attribute__((aligned(MINIMAIA_PAGE_BYTES)));
};

__asm__(".section .start, \"ax\"; .global _start; _start: la sp, stack_top; j main; .text");

static void put(char c) {
    while (CSR(UART_TXFULL)) {}
    CSR(UART_RXTX) = c;
}

static void print_number(uint32_t n) {
    if (n >= 10) print_number(n / 10);
    put('0' + n % 10);
}

/* Each % stands for the next number. */
static void print(const char *text, const uint32_t *numbers) {
    for (; *text; text++) *text == '%' ? print_number(*numbers++) : put(*text);
}

__attribute__((noreturn)) static void finish(int passed) {
    while (!CSR(UART_TXEMPTY)) {}
    for (;;) CSR(LEDS_OUT) = passed ? 1 : 2;
}

static void check(minimaia_result result) {
    if (!result) return;
    print(minimaia_result_text(result), NULL);
    put('\n');
    finish(0);
}

static uint32_t now(void) {
    CSR(TIMER0_UPTIME_LATCH) = 1;
    return (&CSR(TIMER0_UPTIME_CYCLES))[1]; /* LiteX puts the low word last. */
}

static uint32_t read_register(void *base, uint32_t offset) { return ((volatile uint32_t *)base)[offset / 4]; }

static void write_register(void *base, uint32_t offset, uint32_t value) {
    ((volatile uint32_t *)base)[offset / 4] = value;
}

static void barrier(void *base) { __asm__ volatile("fence" ::: "memory"); }

/* VexRiscv's data cache is write-through, so it needs no `clean`. This instruction discards all of it. */
static void invalidate(void *base, const void *start, size_t bytes) {
    __asm__ volatile(".word 0x500F" ::: "memory");
}

static uint32_t wrong_words(minimaia_runtime *runtime, const char *name, const uint32_t *expected, size_t count) {
    uint32_t output[TOKENS * WIDTH], wrong = 0;
    check(minimaia_get_output(runtime, name, output, 4 * count));
    for (size_t i = 0; i < count; i++) wrong += output[i] != expected[i];
    return wrong;
}

int main(void) {
    struct dram *dram = (struct dram *)MAIN_RAM_BASE;
    const uint32_t room = MAIN_RAM_SIZE - offsetof(struct dram, program);
    uint32_t start = now(), constants, needed;

    /* Device memory begins at the file's constants, so the weights are used where they lie. */
    check(minimaia_inspect(dram->program, room, &constants, &needed));
    const minimaia_platform platform = {
        .context = (void *)MINIMAIA_BASE, .read = read_register, .write = write_register,
        .clean = NULL, .invalidate = invalidate, .barrier = barrier, .wait = NULL,
        .memory = dram->program + constants, .bus_address = (uintptr_t)dram->program + constants,
        .memory_bytes = room - constants, .ring_slots = 0, .interrupts = 0};
    minimaia_runtime runtime;
    check(minimaia_init(&runtime, &platform));
    /* The weights' checksum would take this CPU hundreds of times as long as a run. */
    check(minimaia_load(&runtime, dram->program, room, MINIMAIA_TRUST_CONSTANTS));
    print("Loaded the program in % cycles. It takes % KiB.\n", (uint32_t[]){now() - start, needed / 1024});

    int passed = 1;
    for (uint32_t i = 0; i < SENTENCES; i++) {
        const struct sentence *s = &dram->sentences[i];
        start = now();
        check(minimaia_set_input(&runtime, "input_ids", s->ids, sizeof s->ids));
        check(minimaia_set_input(&runtime, "attention_mask", s->mask, sizeof s->mask));
        const uint32_t before = read_register(platform.context, MINIMAIA_HUB_CYCLES);
        check(minimaia_run(&runtime, 0));
        const uint32_t all = now() - start, chip = read_register(platform.context, MINIMAIA_HUB_CYCLES) - before;
        const uint32_t wrong = wrong_words(&runtime, "last_hidden_state", s->hidden, TOKENS * WIDTH) +
                               wrong_words(&runtime, "pooler_output", s->pooled, WIDTH);
        print("Sentence %: % cycles of the chip, % with the CPU's work. % of % words differ from the model's.\n",
              (uint32_t[]){i + 1, chip, all, wrong, (TOKENS + 1) * WIDTH});
        passed &= !wrong;
    }
    finish(passed);
}
