/* minimaia_runtime.h says what each function does. Loading checks every number that the CPU will use as an
 * address or a count. Commands need no check, since the device keeps within its pages. */
#include "minimaia_runtime.h"

#define ENGINES 4u
#define COUNT_MASK ((1u << MINIMAIA_COUNT_BITS) - 1)
#define RESET_POLLS 100000u
#define HEADER(file, name) word((file) + MINIMAIA_FILE_##name)
/* A record of a section, and one of its numbers. */
#define RECORD(file, name, index) ((file) + HEADER(file, name) + (size_t)(index) * MINIMAIA_FILE_##name##_SIZE)
#define FIELD(file, name, index, field) word(RECORD(file, name, index) + 4 * (field))
#define SECTION_FITS(file, name) \
    within(HEADER(file, name), (uint64_t)HEADER(file, name##_COUNT) * MINIMAIA_FILE_##name##_SIZE, HEADER(file, CONSTANTS))
#define QUEUE(name, q) MINIMAIA_QUEUE_##name((q) / ENGINES, (q) % ENGINES)

enum { UNLOADED, LOADED, PREPARED, RUNNING, FINISHED, FAULTED, DEADLOCKED };
enum { NAME, FORMAT, SPARSITY, BLOCK, BLOCK_BYTES, OFFSET, RANK, SHAPE, STRIDES = SHAPE + MINIMAIA_FILE_MAX_RANK };

/* By bytes, because the file may have any alignment. */
static uint32_t word(const uint8_t *at) {
    return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static int within(uint64_t first, uint64_t count, uint64_t size) { return first + count <= size; }

static uint64_t pages_of(uint64_t bytes) { return (bytes + MINIMAIA_PAGE_BYTES - 1) / MINIMAIA_PAGE_BYTES; }

/* The target is volatile so that no compiler turns this into a call of memcpy. */
static void copy(void *target, const void *source, size_t bytes) {
    volatile uint8_t *to = target;
    const uint8_t *from = source;
#ifdef __GNUC__
    typedef uint32_t __attribute__((may_alias)) any_word;
    if (((uintptr_t)to | (uintptr_t)from) % 4 == 0)
        for (; bytes >= 4; bytes -= 4, to += 4, from += 4)
            *(volatile any_word *)(volatile void *)to = *(const any_word *)(const void *)from;
#endif
    while (bytes--) *to++ = *from++;
}

/* zlib's CRC-32, four bits at a time. */
static uint32_t checksum(const uint8_t *data, size_t bytes) {
    uint32_t table[16], crc = 0xFFFFFFFFu;
    for (uint32_t i = 0; i < 16; i++) {
        table[i] = i;
        for (int bit = 0; bit < 4; bit++) table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xEDB88320u : 0);
    }
    while (bytes--) {
        crc ^= *data++;
        crc = crc >> 4 ^ table[crc & 15];
        crc = crc >> 4 ^ table[crc & 15];
    }
    return ~crc;
}

static uint32_t get(const minimaia_runtime *r, uint32_t offset) {
    return r->platform.read(r->platform.context, offset);
}

static void set(const minimaia_runtime *r, uint32_t offset, uint32_t value) {
    r->platform.write(r->platform.context, offset, value);
}

static void barrier(const minimaia_runtime *r) {
    if (r->platform.barrier) r->platform.barrier(r->platform.context);
}

static uint8_t *memory(const minimaia_runtime *r, uint32_t offset) { return (uint8_t *)r->platform.memory + offset; }

static void clean(const minimaia_runtime *r, uint32_t offset, uint32_t bytes) {
    if (r->platform.clean && bytes) r->platform.clean(r->platform.context, memory(r, offset), bytes);
}

static void upload(const minimaia_runtime *r, uint32_t offset, const uint8_t *data, uint32_t bytes) {
    copy(memory(r, offset), data, bytes);
    clean(r, offset, bytes);
}

static const char *string(const uint8_t *file, uint32_t start) {
    return start < HEADER(file, STRINGS_COUNT) ? (const char *)RECORD(file, STRINGS, start) : "";
}

/* Tensors. */

static uint32_t blocks_along(const minimaia_tensor *t, uint32_t axis) {
    return axis + 1 < t->rank || !t->shape[axis] ? t->shape[axis] : (t->shape[axis] - 1) / t->block + 1;
}

/* Read a tensor's record, and find the bytes that it spans. Returns whether they are the program's. */
static int describe(const uint8_t *file, uint32_t index, minimaia_tensor *t, uint32_t *start, uint32_t *span) {
    t->name = string(file, FIELD(file, TENSORS, index, NAME));
    t->is_output = index >= HEADER(file, INPUTS);
    t->format = FIELD(file, TENSORS, index, FORMAT);
    t->sparsity = FIELD(file, TENSORS, index, SPARSITY);
    t->block = FIELD(file, TENSORS, index, BLOCK);
    t->block_bytes = FIELD(file, TENSORS, index, BLOCK_BYTES);
    t->offset = FIELD(file, TENSORS, index, OFFSET);
    t->rank = FIELD(file, TENSORS, index, RANK);
    if (t->rank > MINIMAIA_FILE_MAX_RANK || !t->block || !t->block_bytes) return 0;

    int is_empty = 0;
    for (uint32_t axis = 0; axis < MINIMAIA_FILE_MAX_RANK; axis++) {
        const uint32_t stride = FIELD(file, TENSORS, index, STRIDES + axis);
        t->shape[axis] = FIELD(file, TENSORS, index, SHAPE + axis);
        t->strides[axis] = stride >> 31 ? -(int32_t)~stride - 1 : (int32_t)stride;
        is_empty |= axis < t->rank && !t->shape[axis];
    }
    t->bytes = *start = *span = 0;
    if (is_empty) return 1;
    uint64_t bytes = t->block_bytes;
    int64_t low = t->offset, high = low + t->block_bytes;
    for (uint32_t axis = 0; axis < t->rank; axis++) {
        const int64_t reach = (int64_t)(blocks_along(t, axis) - 1) * t->strides[axis];
        bytes *= blocks_along(t, axis);
        if (bytes > UINT32_MAX || reach > (int64_t)UINT32_MAX || -reach > (int64_t)UINT32_MAX) return 0;
        *(reach < 0 ? &low : &high) += reach;
    }
    t->bytes = (uint32_t)bytes, *start = (uint32_t)low, *span = (uint32_t)(high - low);
    return low >= 0 && high <= HEADER(file, MEMORY_BYTES);
}

/* Copy `in` to a tensor, or else the tensor to `out`, in the longest contiguous pieces. */
static void transfer(const minimaia_runtime *r, const minimaia_tensor *t, const uint8_t *in, uint8_t *out) {
    uint32_t outer = t->rank, piece = t->block_bytes;
    if (!t->bytes) return;
    while (outer && (blocks_along(t, outer - 1) == 1 || t->strides[outer - 1] == (int64_t)piece))
        piece *= blocks_along(t, --outer);
    for (uint32_t number = 0, pieces = t->bytes / piece; number < pieces; number++) {
        uint32_t offset = t->offset, rest = number;
        for (uint32_t axis = outer; axis--; rest /= blocks_along(t, axis))
            offset += rest % blocks_along(t, axis) * (uint32_t)t->strides[axis];
        if (in) copy(memory(r, offset), in + (size_t)number * piece, piece);
        else copy(out + (size_t)number * piece, memory(r, offset), piece);
    }
}

minimaia_result minimaia_tensor_at(const minimaia_runtime *r, uint32_t index, minimaia_tensor *tensor) {
    uint32_t start, span;
    if (r->state == UNLOADED) return MINIMAIA_BAD_CALL;
    if (index >= HEADER(r->file, TENSORS_COUNT)) return MINIMAIA_NOT_FOUND;
    return describe(r->file, index, tensor, &start, &span) ? MINIMAIA_OK : MINIMAIA_DAMAGED;
}

static minimaia_result find(const minimaia_runtime *r, const char *name, int is_output, minimaia_tensor *t,
                            uint32_t *index) {
    minimaia_result result;
    for (*index = 0; !(result = minimaia_tensor_at(r, *index, t)); ++*index) {
        size_t same = 0;
        while (name[same] && name[same] == t->name[same]) same++;
        if (name[same] == t->name[same] && t->is_output == is_output) break;
    }
    return result;
}

minimaia_result minimaia_find_input(const minimaia_runtime *r, const char *name, minimaia_tensor *tensor) {
    uint32_t index;
    return find(r, name, 0, tensor, &index);
}

minimaia_result minimaia_find_output(const minimaia_runtime *r, const char *name, minimaia_tensor *tensor) {
    uint32_t index;
    return find(r, name, 1, tensor, &index);
}

/* Loading. */

minimaia_result minimaia_init(minimaia_runtime *r, const minimaia_platform *platform) {
    r->state = UNLOADED, r->queues = 0;
    copy(&r->platform, platform, sizeof *platform);
    if (!platform->read || !platform->write || platform->bus_address % MINIMAIA_PAGE_BYTES ||
        !within(platform->bus_address, platform->memory_bytes, (uint64_t)1 << 32))
        return MINIMAIA_BAD_CALL;
    if (get(r, MINIMAIA_HUB_ID) != MINIMAIA_MAGIC || get(r, MINIMAIA_HUB_VERSION) != MINIMAIA_VERSION ||
        (platform->bus_address && !(get(r, MINIMAIA_HUB_FEATURES) & MINIMAIA_FEATURE_MEMORY_BASE)))
        return MINIMAIA_NO_DEVICE;
    const uint32_t geometry = get(r, MINIMAIA_HUB_GEOMETRY), has_ports = get(r, MINIMAIA_HUB_NETWORK_PORTS) != 0;
    r->tiles = (geometry >> MINIMAIA_GEOMETRY_MESH_ROWS_OFFSET & ((1u << MINIMAIA_GEOMETRY_MESH_ROWS_WIDTH) - 1)) *
               (geometry >> MINIMAIA_GEOMETRY_MESH_COLS_OFFSET & ((1u << MINIMAIA_GEOMETRY_MESH_COLS_WIDTH) - 1));
    if (!r->tiles || ENGINES * (r->tiles + 1) > MINIMAIA_MAX_QUEUES) return MINIMAIA_NO_DEVICE;
    r->nodes = r->tiles + (r->tiles > 1 || has_ports);
    r->queues = ENGINES * r->tiles + (has_ports ? ENGINES : 2 * (r->tiles > 1));
    return MINIMAIA_OK;
}

static minimaia_result check_header(const uint8_t *file, size_t bytes) {
    if (bytes < MINIMAIA_FILE_HEADER_BYTES) return MINIMAIA_DAMAGED;
    for (size_t i = 0; i < sizeof MINIMAIA_FILE_MAGIC - 1; i++)
        if (file[i] != (uint8_t)MINIMAIA_FILE_MAGIC[i]) return MINIMAIA_DAMAGED;
    if (HEADER(file, VERSION) != MINIMAIA_FILE_KNOWN_VERSION) return MINIMAIA_OTHER_VERSION;
    const uint32_t size = HEADER(file, BYTES), constants = HEADER(file, CONSTANTS);
    const int fits = size <= bytes && MINIMAIA_FILE_HEADER_BYTES <= constants && constants <= size;
    return fits && HEADER(file, CONSTANTS_COUNT) == size - constants ? MINIMAIA_OK : MINIMAIA_DAMAGED;
}

/* The rings start on a page after the program's memory, so that they share no cache line with a result. */
static uint64_t pages_needed(const uint8_t *file, uint32_t ring_log2) {
    return pages_of(HEADER(file, MEMORY_BYTES)) +
           pages_of((uint64_t)HEADER(file, QUEUES) * ((uint32_t)MINIMAIA_COMMAND_BYTES << ring_log2));
}

minimaia_result minimaia_inspect(const void *file, size_t bytes, uint32_t *constants, uint32_t *memory_bytes) {
    const minimaia_result result = check_header(file, bytes);
    if (result) return result;
    const uint64_t needed = pages_needed(file, 0) * MINIMAIA_PAGE_BYTES;
    *constants = HEADER((const uint8_t *)file, CONSTANTS), *memory_bytes = (uint32_t)needed;
    return needed > UINT32_MAX ? MINIMAIA_NO_ROOM : MINIMAIA_OK;
}

static int is_for_this_hardware(const minimaia_runtime *r, const uint8_t *file) {
#define SAME(name) (HEADER(file, HUB_##name) == get(r, MINIMAIA_HUB_##name))
    return SAME(VERSION) && SAME(GEOMETRY) && SAME(SRAM_KIB) && SAME(L2_KIB) && SAME(DMA_IN_FLIGHT) &&
           SAME(NETWORK_PORTS) && SAME(NETWORK_CHIPS);
}

static int tables_are_sound(const minimaia_runtime *r, const uint8_t *file) {
    const uint32_t size = HEADER(file, MEMORY_BYTES), commands = HEADER(file, COMMANDS_COUNT);
    int ok = SECTION_FITS(file, TENSORS) && SECTION_FITS(file, SEGMENTS) && SECTION_FITS(file, PHASES) &&
             SECTION_FITS(file, BATCHES) && SECTION_FITS(file, SEMAPHORES) && SECTION_FITS(file, COMMANDS) &&
             SECTION_FITS(file, SOURCES) && SECTION_FITS(file, STRINGS) && SECTION_FITS(file, CONTENTS);
    ok = ok && HEADER(file, QUEUES) == r->queues && HEADER(file, TILES) && !(HEADER(file, TILES) >> r->tiles) &&
         HEADER(file, CONSTANTS_COUNT) <= size && HEADER(file, SOURCES_COUNT) == commands &&
         HEADER(file, INPUTS) <= MINIMAIA_FILE_MAX_INPUTS && HEADER(file, INPUTS) <= HEADER(file, TENSORS_COUNT) &&
         HEADER(file, PHASES_COUNT) && HEADER(file, BATCHES_COUNT) == (uint64_t)HEADER(file, PHASES_COUNT) * r->queues &&
         HEADER(file, STRINGS_COUNT) && !*RECORD(file, STRINGS, HEADER(file, STRINGS_COUNT) - 1);

    minimaia_tensor tensor;
    uint32_t i, start, span;
    for (i = 0; ok && i < HEADER(file, TENSORS_COUNT); i++) ok = describe(file, i, &tensor, &start, &span);
    for (i = 0; ok && i < HEADER(file, SEGMENTS_COUNT); i++)
        ok = within(FIELD(file, SEGMENTS, i, 0), FIELD(file, SEGMENTS, i, 2), size) &&
             within(FIELD(file, SEGMENTS, i, 1), FIELD(file, SEGMENTS, i, 2), HEADER(file, CONTENTS_COUNT));
    for (i = 0; ok && i < HEADER(file, PHASES_COUNT); i++)
        ok = within(FIELD(file, PHASES, i, 0), FIELD(file, PHASES, i, 1), HEADER(file, SEMAPHORES_COUNT));
    for (i = 0; ok && i < HEADER(file, BATCHES_COUNT); i++)
        ok = within(FIELD(file, BATCHES, i, 0), FIELD(file, BATCHES, i, 1), commands);
    for (i = 0; ok && i < HEADER(file, SEMAPHORES_COUNT); i++)
        ok = FIELD(file, SEMAPHORES, i, 0) < r->nodes && FIELD(file, SEMAPHORES, i, 1) < MINIMAIA_SEMAPHORES &&
             FIELD(file, SEMAPHORES, i, 2) <= COUNT_MASK;
    return ok;
}

/* Choose the rings' size. Returns whether the program fits, and can overwrite no table of its file. */
static int plan_memory(minimaia_runtime *r, const uint8_t *file) {
    const uint32_t pages = r->platform.memory_bytes / MINIMAIA_PAGE_BYTES;
    uint32_t longest = 0, log2 = 0;
    for (uint32_t i = 0; i < HEADER(file, BATCHES_COUNT); i++)
        if (FIELD(file, BATCHES, i, 1) > longest) longest = FIELD(file, BATCHES, i, 1);
    while (log2 < MINIMAIA_MAX_RING_LOG2 && 1u << log2 < longest && pages_needed(file, log2 + 1) <= pages &&
           (!r->platform.ring_slots || 2u << log2 <= r->platform.ring_slots))
        log2++;
    if (pages_needed(file, log2) > pages) return 0;
    r->ring_log2 = log2, r->pages = (uint32_t)pages_needed(file, log2);
    r->rings = (uint32_t)pages_of(HEADER(file, MEMORY_BYTES)) * MINIMAIA_PAGE_BYTES;
    const uintptr_t from = (uintptr_t)file, to = (uintptr_t)r->platform.memory;
    if (to < from) return from - to >= (uintptr_t)r->pages * MINIMAIA_PAGE_BYTES;
    return to - from == HEADER(file, CONSTANTS) || to - from >= HEADER(file, BYTES);
}

static minimaia_result reset_device(const minimaia_runtime *r) {
    set(r, MINIMAIA_HUB_IRQ_ENABLE, 0);
    set(r, MINIMAIA_HUB_RESET, 1);
    for (uint32_t polls = 0; get(r, MINIMAIA_HUB_STATUS) & MINIMAIA_STATUS_RESETTING; polls++)
        if (polls == RESET_POLLS) return MINIMAIA_RESET_STUCK;
    barrier(r);
    return MINIMAIA_OK;
}

minimaia_result minimaia_load(minimaia_runtime *r, const void *program, size_t bytes, unsigned flags) {
    const uint8_t *file = program;
    if (!r->queues) return MINIMAIA_BAD_CALL;
    if (r->state == RUNNING) return MINIMAIA_BUSY;
    r->state = UNLOADED;
    minimaia_result result = check_header(file, bytes);
    if (result) return result;
    const uint8_t *checked = file + MINIMAIA_FILE_CONSTANTS_CHECKSUM, *constants = file + HEADER(file, CONSTANTS);
    if (checksum(checked, (size_t)(constants - checked)) != HEADER(file, CHECKSUM)) return MINIMAIA_DAMAGED;
    if (!is_for_this_hardware(r, file)) return MINIMAIA_OTHER_HARDWARE;
    if (!tables_are_sound(r, file)) return MINIMAIA_DAMAGED;
    if (!plan_memory(r, file)) return MINIMAIA_NO_ROOM;
    if (!(flags & MINIMAIA_TRUST_CONSTANTS) &&
        checksum(constants, HEADER(file, CONSTANTS_COUNT)) != HEADER(file, CONSTANTS_CHECKSUM))
        return MINIMAIA_DAMAGED;
    if ((result = reset_device(r))) return result;
    if (constants != memory(r, 0)) copy(memory(r, 0), constants, HEADER(file, CONSTANTS_COUNT));
    /* All of it: a dirty line from an earlier use could otherwise land on a result. */
    clean(r, 0, r->pages * MINIMAIA_PAGE_BYTES);
    r->file = file, r->state = LOADED;
    return MINIMAIA_OK;
}

/* Running. */

static uint32_t ring(const minimaia_runtime *r, uint32_t q) {
    return r->rings + (q * MINIMAIA_COMMAND_BYTES << r->ring_log2);
}

minimaia_result minimaia_reset(minimaia_runtime *r) {
    if (!r->queues) return MINIMAIA_BAD_CALL;
    if (r->state != UNLOADED) r->state = LOADED;
    return reset_device(r);
}

/* Every run starts from a reset, and from the saved contents of whatever the program writes in place. */
static minimaia_result prepare(minimaia_runtime *r) {
    if (r->state == UNLOADED) return MINIMAIA_BAD_CALL;
    if (r->state == RUNNING) return MINIMAIA_BUSY;
    if (r->state == PREPARED) return MINIMAIA_OK;
    const minimaia_result result = minimaia_reset(r);
    if (result) return result;
    set(r, MINIMAIA_HUB_MEMORY_BASE, r->platform.bus_address / MINIMAIA_PAGE_BYTES);
    set(r, MINIMAIA_HUB_MEMORY_PAGES, r->pages);
    set(r, MINIMAIA_HUB_FENCED, ~HEADER(r->file, TILES) & ((1u << r->tiles) - 1));
    for (uint32_t q = 0; q < r->queues; q++) {
        set(r, QUEUE(RING_BASE, q), ring(r, q));
        set(r, QUEUE(RING_LOG2, q), r->ring_log2);
        r->queue[q].end = r->queue[q].rung = r->queue[q].completed = 0;
    }
    for (uint32_t i = 0; i < HEADER(r->file, SEGMENTS_COUNT); i++)
        upload(r, FIELD(r->file, SEGMENTS, i, 0), RECORD(r->file, CONTENTS, FIELD(r->file, SEGMENTS, i, 1)),
               FIELD(r->file, SEGMENTS, i, 2));
    for (uint32_t i = 0; i < MINIMAIA_FILE_MAX_INPUTS / 32; i++) ((volatile uint32_t *)r->given)[i] = 0;
    r->state = PREPARED;
    return MINIMAIA_OK;
}

minimaia_result minimaia_set_input(minimaia_runtime *r, const char *name, const void *data, size_t bytes) {
    minimaia_tensor tensor;
    uint32_t index, start, span;
    minimaia_result result = find(r, name, 0, &tensor, &index);
    if (result) return result;
    if (bytes != tensor.bytes || (bytes && !data)) return MINIMAIA_BAD_CALL;
    if ((result = prepare(r))) return result;
    describe(r->file, index, &tensor, &start, &span);
    transfer(r, &tensor, data, NULL);
    clean(r, start, span);
    r->given[index / 32] |= 1u << index % 32;
    return MINIMAIA_OK;
}

minimaia_result minimaia_get_output(minimaia_runtime *r, const char *name, void *data, size_t bytes) {
    minimaia_tensor tensor;
    uint32_t index, start, span;
    const minimaia_result result = find(r, name, 1, &tensor, &index);
    if (result) return result;
    if (r->state == RUNNING) return MINIMAIA_BUSY;
    if (r->state != FINISHED || bytes != tensor.bytes || (bytes && !data)) return MINIMAIA_BAD_CALL;
    describe(r->file, index, &tensor, &start, &span);
    if (r->platform.invalidate && span) r->platform.invalidate(r->platform.context, memory(r, start), span);
    barrier(r);
    transfer(r, &tensor, NULL, data);
    return MINIMAIA_OK;
}

/* Fill the rings' free slots, and ring the doorbells. Returns whether anything was new. */
static int feed(minimaia_runtime *r) {
    const uint32_t slots = 1u << r->ring_log2;
    int fed = 0;
    for (uint32_t q = 0; q < r->queues; q++) {
        uint32_t next = r->queue[q].rung, left = r->queue[q].end - next;
        if (left > slots - (next - r->queue[q].completed)) left = slots - (next - r->queue[q].completed);
        if (!left) continue;
        while (left) {
            const uint32_t slot = next & (slots - 1), count = left < slots - slot ? left : slots - slot;
            upload(r, ring(r, q) + slot * MINIMAIA_COMMAND_BYTES,
                   RECORD(r->file, COMMANDS, r->queue[q].first + (next - r->queue[q].start)),
                   count * MINIMAIA_COMMAND_BYTES);
            next += count, left -= count;
        }
        barrier(r);
        set(r, QUEUE(DOORBELL, q), next & COUNT_MASK);
        r->queue[q].rung = next, fed = 1;
    }
    return fed;
}

/* The device is idle. */
static void start_phase(minimaia_runtime *r, uint32_t phase) {
    const uint8_t *file = r->file;
    for (uint32_t i = FIELD(file, PHASES, phase, 0), left = FIELD(file, PHASES, phase, 1); left; i++, left--)
        set(r, MINIMAIA_SEMAPHORE(FIELD(file, SEMAPHORES, i, 0), FIELD(file, SEMAPHORES, i, 1)),
            FIELD(file, SEMAPHORES, i, 2));
    for (uint32_t q = 0; q < r->queues; q++) {
        r->queue[q].first = FIELD(file, BATCHES, phase * r->queues + q, 0);
        r->queue[q].start = r->queue[q].end;
        r->queue[q].end += FIELD(file, BATCHES, phase * r->queues + q, 1);
    }
    r->phase = phase, r->resting = 0;
    feed(r);
}

minimaia_result minimaia_start(minimaia_runtime *r) {
    if (r->state != UNLOADED && r->state != RUNNING)
        for (uint32_t i = 0; i < HEADER(r->file, INPUTS); i++)
            if (r->state != PREPARED || !(r->given[i / 32] >> i % 32 & 1)) return MINIMAIA_BAD_CALL;
    const minimaia_result result = prepare(r);
    if (result) return result;
    r->state = RUNNING;
    start_phase(r, 0);
    /* Only now, since the device was idle until the first doorbell. */
    if (r->platform.interrupts)
        set(r, MINIMAIA_HUB_IRQ_ENABLE, MINIMAIA_STATUS_IDLE | MINIMAIA_STATUS_STALLED | MINIMAIA_STATUS_FAULT);
    return MINIMAIA_OK;
}

/* One look at a running device. Returns the next state. */
static uint32_t advance(minimaia_runtime *r) {
    /* The status is read first: if it says stalled, the counts read after it are final. */
    const uint32_t status = get(r, MINIMAIA_HUB_STATUS);
    int is_complete = 1;
    for (uint32_t q = 0; q < r->queues; q++) {
        const uint32_t completed = r->queue[q].completed, waiting = r->queue[q].rung - completed;
        const uint32_t more = waiting ? (get(r, QUEUE(COMPLETED, q)) - completed) & COUNT_MASK : 0;
        if (more && more <= waiting) r->queue[q].completed += more, r->resting = 0;
        is_complete &= r->queue[q].completed == r->queue[q].end;
    }
    if (status & MINIMAIA_STATUS_FAULT) return FAULTED;
    if (is_complete && status & MINIMAIA_STATUS_IDLE) {
        if (r->phase + 1 == HEADER(r->file, PHASES_COUNT)) return FINISHED;
        start_phase(r, r->phase + 1);
    } else if (feed(r) || !(status & (MINIMAIA_STATUS_STALLED | MINIMAIA_STATUS_IDLE))) {
        r->resting = 0;
    } else if (++r->resting == 2) {
        return DEADLOCKED;
    }
    return RUNNING;
}

minimaia_result minimaia_wait(minimaia_runtime *r, uint32_t polls) {
    if (r->state == RUNNING) {
        while ((r->state = advance(r)) == RUNNING)
            if ((polls && !--polls) || (r->platform.wait && r->platform.wait(r->platform.context)))
                return MINIMAIA_BUSY;
        set(r, MINIMAIA_HUB_IRQ_ENABLE, 0);
        barrier(r);
    }
    if (r->state == FAULTED) return MINIMAIA_FAULTED;
    return r->state == FINISHED ? MINIMAIA_OK : r->state == DEADLOCKED ? MINIMAIA_DEADLOCK : MINIMAIA_BAD_CALL;
}

minimaia_result minimaia_run(minimaia_runtime *r, uint32_t polls) {
    const minimaia_result result = minimaia_start(r);
    return result ? result : minimaia_wait(r, polls);
}

/* Reports. */

static uint32_t unmet_semaphore(const minimaia_runtime *r, uint32_t node, const uint8_t *command) {
#define WAIT(name) (uint32_t)minimaia_get(command, at + MINIMAIA_WAIT_##name##_OFFSET, MINIMAIA_WAIT_##name##_WIDTH)
    for (unsigned i = 0; i < MINIMAIA_HEADER_WAITS_LENGTH; i++) {
        const unsigned at = MINIMAIA_HEADER_WAITS_OFFSET + i * MINIMAIA_HEADER_WAITS_WIDTH;
        const uint32_t held = get(r, MINIMAIA_SEMAPHORE(node, WAIT(SEMAPHORE)));
        if ((WAIT(MODE) == MINIMAIA_WAIT_MODE_CONSUME && held < WAIT(AMOUNT)) ||
            (WAIT(MODE) == MINIMAIA_WAIT_MODE_REACH && (held - WAIT(AMOUNT)) & 0x8000))
            return WAIT(SEMAPHORE);
    }
    return MINIMAIA_SEMAPHORES;
}

minimaia_result minimaia_report(const minimaia_runtime *r, uint32_t index, minimaia_stop *stop) {
    static const char *const faults[] = MINIMAIA_FAULT_MEANINGS;
    if (r->state != FAULTED && r->state != DEADLOCKED) return MINIMAIA_NOT_FOUND;
    stop->source = "";
    for (uint32_t node = 0; node < r->nodes; node++) {
        if (!get(r, MINIMAIA_TILE_FAILED(node)) || index--) continue;
        stop->node = node, stop->engine = stop->command = 0;
        stop->cause = MINIMAIA_STOP_UNCORRECTABLE, stop->meaning = "a memory holds an uncorrectable error";
        stop->detail = get(r, MINIMAIA_TILE_LAST_UNCORRECTABLE(node));
        return MINIMAIA_OK;
    }
    for (uint32_t q = 0; q < r->queues; q++) {
        const uint32_t completed = r->queue[q].completed, cause = get(r, QUEUE(FAULT_CAUSE, q));
        if (!(r->state == FAULTED ? cause : r->queue[q].end - completed) || index--) continue;
        stop->node = q / ENGINES, stop->engine = q % ENGINES;
        stop->command = completed + (cause ? (get(r, QUEUE(FAULT_COMMAND, q)) - completed) & COUNT_MASK : 0);
        const uint32_t place = stop->command - r->queue[q].start, number = r->queue[q].first + place;
        const int is_known = place < r->queue[q].end - r->queue[q].start;
        if (is_known) stop->source = string(r->file, FIELD(r->file, SOURCES, number, 0));
        if (cause || !is_known) {
            stop->cause = cause, stop->detail = get(r, QUEUE(FAULT_DETAIL, q));
            stop->meaning = cause < sizeof faults / sizeof *faults ? faults[cause] : "an unknown fault";
        } else {
            stop->cause = MINIMAIA_STOP_WAITING, stop->meaning = "it waits for a semaphore";
            stop->detail = unmet_semaphore(r, stop->node, RECORD(r->file, COMMANDS, number));
        }
        return MINIMAIA_OK;
    }
    return MINIMAIA_NOT_FOUND;
}

const char *minimaia_result_text(minimaia_result result) {
    switch (result) {
    case MINIMAIA_OK: return "ok";
    case MINIMAIA_BUSY: return "the run has not ended";
    case MINIMAIA_BAD_CALL: return "a bad argument, a missing input, or a call out of order";
    case MINIMAIA_NO_DEVICE: return "this is no minimaia device that the runtime can drive";
    case MINIMAIA_DAMAGED: return "the file is truncated, damaged, or no program";
    case MINIMAIA_OTHER_VERSION: return "the file is of an unknown version";
    case MINIMAIA_OTHER_HARDWARE: return "the program was compiled for other hardware";
    case MINIMAIA_NO_ROOM: return "device memory is too small, or the file lies in it";
    case MINIMAIA_NOT_FOUND: return "there is no such tensor or stop";
    case MINIMAIA_FAULTED: return "the device faulted";
    case MINIMAIA_DEADLOCK: return "no engine can proceed";
    case MINIMAIA_RESET_STUCK: return "the reset cannot finish, as device memory still owes answers";
    }
    return "an unknown result";
}
