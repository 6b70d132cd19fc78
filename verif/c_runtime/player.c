/* Calls the C runtime as the lines of standard input say, on the simulated chip, and prints a line for each.
 *
 *     player LIBRARY BUS_ADDRESS MEMORY_BYTES RING_SLOTS BURSTS CACHE
 *
 * The CPU's memory is an allocation of its own, so the sanitiser sees any access beyond it. It stands for a
 * write-back cache that holds everything, and starts dirty. CACHE names a hook to leave out, or is "whole".
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "minimaia_runtime.h"

#define LINE 128u
#define SIMULATED_BYTES (1u << 20)
#define FILE_ROOM 0x10000u

static int64_t (*mm_open)(void **, uint32_t, uint64_t, int, int, int, void *, int, int, int, int, char *);
static int64_t (*mm_close)(void *), (*mm_run)(void *, uint64_t), (*mm_read)(void *, uint32_t);
static int64_t (*mm_write)(void *, uint32_t, uint32_t), (*mm_inject_fault)(void *, uint64_t, uint64_t, _Bool);
static void (*mm_clear_faults)(void *);
static uint8_t *(*mm_memory)(void *);

static void *chip;
static minimaia_platform platform;
static uint8_t *cache, *dram, *filled, *buffered;
/* By line: cleaned but still in the write buffer; to be discarded at the next barrier. */
static uint8_t draining[SIMULATED_BYTES / LINE], discarded[SIMULATED_BYTES / LINE];
static unsigned interrupts;

static int64_t checked(int64_t result) {
    if (result < 0) abort();
    return result;
}

static void write_back(size_t line, uint8_t *target) {
    memcpy(target + line * LINE, cache + line * LINE, LINE);
    memcpy(filled + line * LINE, cache + line * LINE, LINE);
}

static int is_dirty(size_t line) { return memcmp(cache + line * LINE, filled + line * LINE, LINE) != 0; }

static size_t line_of(const void *start, size_t offset) {
    const size_t at = (size_t)((const uint8_t *)start - cache) + offset;
    if (at >= platform.memory_bytes) abort();
    return at / LINE;
}

static void clean(void *context, const void *start, size_t bytes) {
    for (size_t line = line_of(start, 0); line <= line_of(start, bytes - 1); line++)
        write_back(line, buffered), draining[line] = 1;
}

static void invalidate(void *context, const void *start, size_t bytes) {
    for (size_t line = line_of(start, 0); line <= line_of(start, bytes - 1); line++) discarded[line] = 1;
}

static void barrier(void *context) {
    for (size_t line = 0; line < platform.memory_bytes / LINE; line++) {
        if (draining[line]) memcpy(dram + line * LINE, buffered + line * LINE, LINE);
        if (discarded[line]) memcpy(cache + line * LINE, dram + line * LINE, LINE), write_back(line, filled);
        draining[line] = discarded[line] = 0;
    }
}

static uint32_t read_register(void *context, uint32_t offset) {
    if (offset % 4 || offset >> 17) abort();
    return (uint32_t)checked(mm_read(chip, offset));
}

static void write_register(void *context, uint32_t offset, uint32_t value) {
    if (offset % 4 || offset >> 17 || checked(mm_write(chip, offset, value))) abort();
}

static int sleep_until_irq(void *context) {
    interrupts += (unsigned)checked(mm_run(chip, 500));
    return 0;
}

static int give_up(void *context) { return 1; }

/* Dirty lines leave a cache at the worst time: here, once the results are written. */
static void evict(void) {
    for (size_t line = 0; line < platform.memory_bytes / LINE; line++)
        if (is_dirty(line)) write_back(line, dram);
}

/* `before` spare bytes come first. */
static uint8_t *read_file(const char *name, size_t before, size_t *bytes) {
    FILE *file = fopen(name, "rb");
    fseek(file, 0, SEEK_END), *bytes = (size_t)ftell(file), rewind(file);
    uint8_t *data = malloc(before + *bytes);
    if (fread(data + before, 1, *bytes, file) != *bytes) abort();
    fclose(file);
    return data;
}

static minimaia_result get_output(minimaia_runtime *runtime, const char *name, const char *path) {
    minimaia_tensor tensor;
    minimaia_result result = minimaia_find_output(runtime, name, &tensor);
    if (result) return result;
    uint8_t *data = malloc(tensor.bytes);
    result = minimaia_get_output(runtime, name, data, tensor.bytes);
    FILE *file = fopen(path, "wb");
    fwrite(data, 1, result ? 0 : tensor.bytes, file);
    fclose(file), free(data);
    return result;
}

/* Whatever the program is: zeros in, a short run, and everything out. */
static minimaia_result exercise(minimaia_runtime *runtime) {
    minimaia_tensor tensor;
    minimaia_result result = MINIMAIA_OK;
    for (int outputs = 0; outputs < 2; outputs++) {
        if (outputs) result = minimaia_run(runtime, 40);
        for (uint32_t i = 0; !minimaia_tensor_at(runtime, i, &tensor); i++) {
            if (tensor.rank > MINIMAIA_FILE_MAX_RANK) abort();
            if (tensor.is_output != outputs || tensor.bytes > SIMULATED_BYTES) continue;
            uint8_t *data = calloc(tensor.bytes, 1);
            if (outputs) minimaia_get_output(runtime, tensor.name, data, tensor.bytes);
            else minimaia_set_input(runtime, tensor.name, data, tensor.bytes);
            free(data);
        }
    }
    return result;
}

int main(int count, char **arguments) {
    void *library = count == 7 ? dlopen(arguments[1], RTLD_NOW) : NULL;
    if (!library) return 2;
#define FIND(name) (*(void **)&name = dlsym(library, #name))
    FIND(mm_open), FIND(mm_close), FIND(mm_run), FIND(mm_read), FIND(mm_write);
    FIND(mm_inject_fault), FIND(mm_clear_faults), FIND(mm_memory);
    platform.bus_address = (uint32_t)strtoul(arguments[2], NULL, 0);
    platform.memory_bytes = (uint32_t)atoi(arguments[3]), platform.ring_slots = (uint32_t)atoi(arguments[4]);
    checked(mm_open(&chip, platform.bus_address, SIMULATED_BYTES, 8, 40, atoi(arguments[5]), NULL, 0, 7, 16, 1, NULL));

    const int in_place = !strcmp(arguments[6], "in_place");
    uint8_t *allocation = malloc(in_place * FILE_ROOM + platform.memory_bytes), *file = NULL;
    platform.memory = cache = allocation + in_place * FILE_ROOM, dram = mm_memory(chip);
    filled = calloc(platform.memory_bytes, 1), buffered = calloc(platform.memory_bytes, 1);
    memset(cache, 0xA5, platform.memory_bytes);
    platform.read = read_register, platform.write = write_register;
    platform.clean = strcmp(arguments[6], "clean") ? clean : NULL;
    platform.invalidate = strcmp(arguments[6], "invalidate") ? invalidate : NULL;
    platform.barrier = strcmp(arguments[6], "barrier") ? barrier : NULL;
    platform.wait = sleep_until_irq, platform.interrupts = 1;

    minimaia_runtime *runtime = malloc(sizeof *runtime);
    char line[2100], verb[20], one[1000], other[1000];
    while (fgets(line, sizeof line, stdin)) {
        minimaia_result result = MINIMAIA_OK;
        minimaia_stop stop;
        size_t bytes;
        sscanf(line, "%19s %999s %999s", verb, one, other);
        if (!strcmp(verb, "init")) {
            if (!strcmp(one, "impatient")) platform.wait = give_up;
            result = minimaia_init(runtime, &platform);
        } else if (!strcmp(verb, "load")) {
            minimaia_reset(runtime), free(file);
            file = read_file(one, 1, &bytes); /* At an odd address. */
            result = minimaia_load(runtime, file + 1, bytes, (unsigned)atoi(other));
        } else if (!strcmp(verb, "place")) {
            uint32_t constants, needed;
            uint8_t *data = read_file(one, 0, &bytes);
            if (minimaia_inspect(data, bytes, &constants, &needed) || needed != platform.memory_bytes) abort();
            result = minimaia_load(runtime, memcpy(cache - constants + atoi(other), data, bytes), bytes, 0);
            free(data);
        } else if (!strcmp(verb, "set")) {
            uint8_t *data = read_file(other, 0, &bytes);
            result = minimaia_set_input(runtime, one, data, bytes);
            free(data);
        } else if (!strcmp(verb, "run") || !strcmp(verb, "wait")) {
            result = (*verb == 'r' ? minimaia_run : minimaia_wait)(runtime, (uint32_t)atoi(one));
            evict();
        } else if (!strcmp(verb, "get")) {
            result = get_output(runtime, one, other);
        } else if (!strcmp(verb, "exercise")) {
            result = exercise(runtime);
        } else if (!strcmp(verb, "silence")) {
            checked(mm_inject_fault(chip, 0, 64, 1));
        } else if (!strcmp(verb, "answer")) {
            mm_clear_faults(chip);
        } else if (!strcmp(verb, "interrupts")) {
            printf("%u, %d, ", interrupts, (int)checked(mm_run(chip, 1)));
        }
        printf("%s", minimaia_result_text(result));
        for (uint32_t i = 0; !minimaia_report(runtime, i, &stop); i++)
            printf("; %u %u %u %u %u: %s (%s)", stop.node, stop.engine, stop.command, stop.cause, stop.detail,
                   stop.meaning, strchr(stop.source, '\n') ? "" : stop.source);
        printf("\n");
    }
    mm_close(chip);
    free(runtime), free(file), free(allocation), free(filled), free(buffered);
    return 0;
}
