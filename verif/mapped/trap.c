/* Makes mapped pages act as a bus does, on x86-64 Linux: each load and store calls out, in order.
 *
 * The pages are kept inaccessible. A fault opens them for one instruction, and the trap after it closes them.
 */
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { WRITE_FAULT = 2, SINGLE_STEP = 0x100, POISON = 0xA5 };

/* `clean` says that a store changed nothing outside its word. */
typedef uint32_t (*Load)(uint32_t address);
typedef void (*Store)(uint32_t address, uint32_t value, int clean);

static uint8_t *start;
static size_t size;
static Load load;
static Store store;
static uint32_t address;
static int storing;
static struct sigaction earlier_fault, earlier_trap;

static void on_fault(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    size_t offset = (uintptr_t)info->si_addr - (uintptr_t)start;
    if (offset >= size) {
        sigaction(number, &earlier_fault, NULL); /* A real crash, which now happens again. */
        return;
    }
    address = (uint32_t)offset;
    storing = (registers[REG_ERR] & WRITE_FAULT) != 0;
    mprotect(start, size, PROT_READ | PROT_WRITE);
    /* An access of the wrong width gets a wrong value. */
    memset(start, POISON, size);
    if (!storing) *(uint32_t *)(start + (address & ~3u)) = load(address);
    registers[REG_EFL] |= SINGLE_STEP;
}

static void on_trap(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~SINGLE_STEP;
    if (storing) {
        int clean = 1;
        for (size_t at = 0; at < size; at++) clean &= at / 4 == address / 4 || start[at] == POISON;
        store(address, *(uint32_t *)(start + (address & ~3u)), clean);
    }
    mprotect(start, size, PROT_NONE);
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *), struct sigaction *earlier) {
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_sigaction = handler;
    action.sa_flags = SA_SIGINFO;
    sigaction(number, &action, earlier);
}

void install(Load on_load, Store on_store) {
    load = on_load, store = on_store, size = 0;
    handle(SIGSEGV, on_fault, &earlier_fault);
    handle(SIGTRAP, on_trap, &earlier_trap);
}

int watch(uint8_t *pages, size_t bytes) {
    start = pages, size = bytes;
    return mprotect(start, size, PROT_NONE);
}

void uninstall(void) {
    sigaction(SIGSEGV, &earlier_fault, NULL);
    sigaction(SIGTRAP, &earlier_trap, NULL);
}
