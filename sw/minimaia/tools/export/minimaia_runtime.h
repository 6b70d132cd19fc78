/* Runs minimaia's compiled programs. C99, with no allocation, no operating system and no C library.
 *
 * Call minimaia_init and minimaia_load once. For each run, set every input, call minimaia_run, and get the
 * outputs. minimaia_example.c does that. Use a runtime from one thread at a time.
 */
#ifndef MINIMAIA_RUNTIME_H
#define MINIMAIA_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#include "minimaia.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    MINIMAIA_OK,
    MINIMAIA_BUSY,           /* The run has not ended: wait again, or give it up with minimaia_reset. */
    MINIMAIA_BAD_CALL,       /* A bad platform or size, an input that is not set, or a call out of order. */
    MINIMAIA_NO_DEVICE,      /* The registers are not those of a minimaia that this runtime can drive. */
    MINIMAIA_DAMAGED,        /* The file is truncated, damaged, or no program. */
    MINIMAIA_OTHER_VERSION,  /* The file's version is unknown. */
    MINIMAIA_OTHER_HARDWARE, /* The program was compiled for another configuration. */
    MINIMAIA_NO_ROOM,        /* Device memory is too small, or the file lies in it. */
    MINIMAIA_NOT_FOUND,
    MINIMAIA_FAULTED,        /* minimaia_report says where. The next run resets the device. */
    MINIMAIA_DEADLOCK,       /* Likewise. */
    MINIMAIA_RESET_STUCK     /* Device memory still owes answers. Try again once it responds. */
} minimaia_result;

/* Each hook gets `context`. Only `read` and `write` are required. */
typedef struct {
    void *context;
    /* A register, at its offset from minimaia.h. These accesses must reach the device in order. */
    uint32_t (*read)(void *context, uint32_t offset);
    void (*write)(void *context, uint32_t offset, uint32_t value);
    /* For caches that the device cannot see: write back, or discard, every line that holds these bytes. */
    void (*clean)(void *context, const void *start, size_t bytes);
    void (*invalidate)(void *context, const void *start, size_t bytes);
    /* Complete all earlier accesses to memory and registers, and all cache maintenance. */
    void (*barrier)(void *context);
    /* Called between two polls. It may sleep. A result other than 0 ends the wait with MINIMAIA_BUSY. */
    int (*wait)(void *context);

    void *memory;         /* Device memory, as the CPU sees it. */
    uint32_t bus_address; /* The same, as the device sees it: a multiple of MINIMAIA_PAGE_BYTES. */
    uint32_t memory_bytes;
    uint32_t ring_slots;  /* The most commands in a ring, or 0 for as many as fit and are of use. */
    int interrupts;       /* Raise `irq` during a run whenever the device needs a poll. */
} minimaia_platform;

/* An input or an output. Its data is the blocks of its format, row by row, with no gaps: for f32 and i32,
 * a plain little-endian array. A PyTorch model's integers and booleans are i32. */
typedef struct {
    const char *name;
    int is_output;
    uint32_t format, sparsity; /* A MINIMAIA_FORMAT_ and a MINIMAIA_SPARSITY_. */
    uint32_t block, block_bytes; /* The elements in a block, which is 1 but for MX and sparse formats. */
    uint32_t rank, shape[MINIMAIA_FILE_MAX_RANK];
    uint32_t bytes;
    uint32_t offset; /* In device memory, where it has these strides in bytes. */
    int32_t strides[MINIMAIA_FILE_MAX_RANK];
} minimaia_tensor;

/* A queue that has faulted or waits in vain, or a node with an uncorrectable error. */
typedef struct {
    uint32_t node;    /* A tile, or after the last the hub. */
    uint32_t engine;  /* A MINIMAIA_ENGINE_. It and `command` are 0 for an uncorrectable error. */
    uint32_t command; /* Counted in its queue, from the start of the run. */
    uint32_t cause;   /* A MINIMAIA_FAULT_, or one of the two below. */
    uint32_t detail;  /* FAULT_DETAIL, the semaphore that it waits for, or LAST_UNCORRECTABLE. */
    const char *meaning, *source; /* The cause in words, and the op that made the command. */
} minimaia_stop;

#define MINIMAIA_STOP_WAITING 0x100u
#define MINIMAIA_STOP_UNCORRECTABLE 0x101u

/* All its members are private. */
typedef struct {
    minimaia_platform platform;
    const uint8_t *file;
    uint32_t state, tiles, nodes, queues, rings, ring_log2, pages, phase, resting;
    uint32_t given[MINIMAIA_FILE_MAX_INPUTS / 32];
    struct {
        uint32_t first, start, end, rung, completed;
    } queue[MINIMAIA_MAX_QUEUES];
} minimaia_runtime;

/* Check the platform and the hardware's identity. */
minimaia_result minimaia_init(minimaia_runtime *runtime, const minimaia_platform *platform);

/* Check a program, reset the device, and copy the constants into its memory. The file may have any alignment,
 * and be shorter than `bytes`. Later calls read it, so it must stay as it is, and outside device memory.
 * The program before is unloaded, even if this one is refused.
 *
 * Or run it in place, with no copy: put the file at a page's start, and begin device memory at its constants.
 * MINIMAIA_TRUST_CONSTANTS leaves out their checksum, for a slow CPU and a file that is known to be intact.
 */
#define MINIMAIA_TRUST_CONSTANTS 1u
minimaia_result minimaia_load(minimaia_runtime *runtime, const void *file, size_t bytes, unsigned flags);

/* From a file's header alone: where its constants start, and the device memory that it needs at least. */
minimaia_result minimaia_inspect(const void *file, size_t bytes, uint32_t *constants, uint32_t *memory_bytes);

/* Describe the inputs and then the outputs by number, or one of them by name. */
minimaia_result minimaia_tensor_at(const minimaia_runtime *runtime, uint32_t index, minimaia_tensor *tensor);
minimaia_result minimaia_find_input(const minimaia_runtime *runtime, const char *name, minimaia_tensor *tensor);
minimaia_result minimaia_find_output(const minimaia_runtime *runtime, const char *name, minimaia_tensor *tensor);

/* `bytes` must be the tensor's. A run uses its inputs up, and its outputs last until an input is set. */
minimaia_result minimaia_set_input(minimaia_runtime *runtime, const char *name, const void *data, size_t bytes);
minimaia_result minimaia_get_output(minimaia_runtime *runtime, const char *name, void *data, size_t bytes);

/* minimaia_run starts and then waits. A wait feeds the rings, and polls at most so often; 0 is no limit. */
minimaia_result minimaia_start(minimaia_runtime *runtime);
minimaia_result minimaia_wait(minimaia_runtime *runtime, uint32_t polls);
minimaia_result minimaia_run(minimaia_runtime *runtime, uint32_t polls);

/* Give up any run. The program stays loaded, and its inputs must be set again. */
minimaia_result minimaia_reset(minimaia_runtime *runtime);

/* After a fault or a deadlock: each stop, by number from 0, and then MINIMAIA_NOT_FOUND. */
minimaia_result minimaia_report(const minimaia_runtime *runtime, uint32_t index, minimaia_stop *stop);
const char *minimaia_result_text(minimaia_result result);

#ifdef __cplusplus
}
#endif
#endif
