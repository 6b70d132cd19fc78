// The clock, the AXI4-Lite host and the memory around the Verilated chip, as a C library for ctypes.
#include <sys/mman.h>

#include <utility>

#include "Vtop.h"
#include "memory.h"
#include "mesh.h"
#if PORTS
#include "gmii.h"
#endif
#if VM_TRACE
#include "verilated_fst_c.h"
#endif
#ifdef INJECTABLE
#include "injector.h"
#endif

// Verilator's own would abort the Python process.
void vl_fatal(const char* file, int line, const char*, const char* message) {
    throw std::runtime_error(std::string("Verilator stopped at ") + file + ":" + std::to_string(line) + ": " + message);
}

namespace {

constexpr int REGISTER_TIMEOUT = 10000;
constexpr int HALF_PERIOD_NS = 10;

// Zeroed pages that take up no room until they are written.
struct Pages {
    explicit Pages(uint64_t size)
        : size(size),
          start(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
        if (start == MAP_FAILED) throw std::bad_alloc();
    }
    ~Pages() { munmap(start, size); }
    Pages(const Pages&) = delete;

    const uint64_t size;
    void* const start;
};

struct Context : VerilatedContext {
    explicit Context(int seed) {
        threads(1);
        randReset(seed ? 2 : 0);
        randSeed(seed ? seed : 1);
        traceEverOn(VM_TRACE);
    }
};

// A cycle in which commands start or complete, with a bit for each queue.
struct Event {
    uint64_t cycle;
    VlWide<4> started, completed;
};

class Simulation {
public:
    Simulation(uint32_t base, uint64_t size, int bytes_per_cycle, int latency, int bursts, const DramSpec* dram,
               int channels, int seed, int reset_cycles, int threads, const char* waves)
        : reset_cycles(reset_cycles),
          context(seed),
          pages(size),
          memory(static_cast<uint8_t*>(pages.start), base, size, bytes_per_cycle, latency, bursts, dram, channels),
          mesh_(context, threads) {
#if VM_TRACE
        top_.trace(&waves_, 99);
        waves_.open(waves);
#endif
        top_.s_axil_awvalid = top_.s_axil_wvalid = top_.s_axil_arvalid = 0;
        drive(memory.outputs());
#if PORTS
        top_.gmii_rx = 0;
#endif
        // Until reset has taken hold the chip's outputs are noise, which the memory must not see.
        top_.rst = 1;
        top_.clk = 0;
        top_.eval();
        for (int i = 0; i < reset_cycles; ++i) clock();
        top_.rst = 0;
        clock();
    }

    ~Simulation() { top_.final(); }

    bool run(uint64_t limit) {
        if (!top_.irq) mesh_.run(limit, [this] { return tick(), !top_.irq; });
        return top_.irq;
    }

    // Whatever `irq` does meanwhile. Returns its level at the end.
    bool run_until(uint64_t cycle) {
        if (cycle > cycles) mesh_.run(cycle - cycles, [this] { return tick(), true; });
        return top_.irq;
    }

    // What is set here reaches the chip after the next edge: see top.sv.
    uint32_t read(uint32_t address) {
        top_.s_axil_araddr = address;
        top_.s_axil_arvalid = 1;
        for (int i = 0; i < REGISTER_TIMEOUT; ++i) {
            tick();
            if (top_.s_axil_rvalid) {
                if (top_.s_axil_arvalid) fail("read", address, "was answered before it was accepted");
                if (top_.s_axil_rresp != OKAY) fail("read", address, "was answered with an error");
                return top_.s_axil_rdata;
            }
            if (top_.s_axil_arready) top_.s_axil_arvalid = 0;
        }
        fail("read", address, "got no answer in " + std::to_string(REGISTER_TIMEOUT) + " cycles");
    }

    // Returns the AXI response.
    int write(uint32_t address, uint32_t value) {
        top_.s_axil_awaddr = address;
        top_.s_axil_wdata = value;
        top_.s_axil_awvalid = top_.s_axil_wvalid = 1;
        for (int i = 0; i < REGISTER_TIMEOUT; ++i) {
            tick();
            if (top_.s_axil_bvalid) {
                if (top_.s_axil_awvalid || top_.s_axil_wvalid) fail("write", address, "was answered before it was accepted");
                const int response = top_.s_axil_bresp;
                tick();  // Takes the response.
                return response;
            }
            if (top_.s_axil_awready) top_.s_axil_awvalid = 0;
            if (top_.s_axil_wready) top_.s_axil_wvalid = 0;
        }
        fail("write", address, "got no answer in " + std::to_string(REGISTER_TIMEOUT) + " cycles");
    }

    const int reset_cycles;
    Context context;
    Pages pages;
    Memory memory;
    uint64_t cycles = 0;
    bool tracing = false;
    std::vector<Event> events;
#if PORTS
    Gmii gmii;
#endif

private:
    [[noreturn]] static void fail(const char* access, uint32_t address, const std::string& what) {
        throw std::runtime_error(std::string("the ") + access + " of register " + hex(address) + " " + what);
    }

    void tick() {
        sample();
        memory.step(requests_, std::exchange(counted_, top_.trace_cycle) != top_.trace_cycle);
        drive(memory.outputs());
#if PORTS
        top_.gmii_rx = gmii.receive(cycles);
#endif
        clock();
#if PORTS
        gmii.record(cycles, top_.gmii_tx, top_.trace_cycle != counted_);
#endif
        ++cycles;
        if (tracing && (VL_REDOR_W(4, top_.trace_started) || VL_REDOR_W(4, top_.trace_completed)))
            events.push_back({top_.trace_cycle, top_.trace_started, top_.trace_completed});
    }

    void clock() {
        mesh_.clock();
        for (const int level : {0, 1}) {
            top_.clk = level;
            top_.eval();
#ifdef INJECTABLE
            if (level) injector.after_edge();
#endif
#if VM_TRACE
            waves_.dump(context.time());
            context.timeInc(HALF_PERIOD_NS);
#endif
        }
    }

    void sample() {
        Requests& r = requests_;
        r.rready = top_.m_axi_rready;
        r.bready = top_.m_axi_bready;
        if ((r.arvalid = top_.m_axi_arvalid))
            r.ar = {top_.m_axi_araddr, top_.m_axi_arlen, top_.m_axi_arsize, top_.m_axi_arburst, top_.m_axi_arid};
        if ((r.awvalid = top_.m_axi_awvalid))
            r.aw = {top_.m_axi_awaddr, top_.m_axi_awlen, top_.m_axi_awsize, top_.m_axi_awburst, top_.m_axi_awid};
        if ((r.wvalid = top_.m_axi_wvalid)) {
            std::memcpy(r.w.data.data(), &top_.m_axi_wdata, WORD_BYTES);
            r.w.strobes = top_.m_axi_wstrb;
            r.w.last = top_.m_axi_wlast;
        }
    }

    void drive(const Responses& r) {
        top_.m_axi_arready = r.arready;
        top_.m_axi_awready = r.awready;
        top_.m_axi_wready = r.wready;
        top_.m_axi_bvalid = r.bvalid;
        top_.m_axi_bresp = r.bresp;
        top_.m_axi_rvalid = r.rvalid;
        top_.m_axi_rresp = r.rresp;
        top_.m_axi_rlast = r.rlast;
        std::memcpy(static_cast<void*>(&top_.m_axi_rdata), r.rdata.data(), WORD_BYTES);
    }

    Vtop top_{&context, ""};
    Mesh mesh_;
    Requests requests_{};
    uint64_t counted_ = 0;  // The chip's own count of cycles, which stops while it is idle.
#if VM_TRACE
    VerilatedFstC waves_;
#endif
#ifdef INJECTABLE
public:
    Injector injector{top_, -reset_cycles - 1};
#endif
};

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "bus words are copied as bytes");

thread_local std::string last_error;

// No exception may reach Python: a result below zero says to ask `mm_error`.
template <typename Action>
int64_t guarded(Simulation* simulation, Action action) {
    try {
        if (simulation) Verilated::threadContextp(&simulation->context);
        return action();
    } catch (const std::bad_alloc&) {
        last_error = "the host is out of memory";
        return -2;
    } catch (const std::exception& error) {
        last_error = error.what();
        return -1;
    }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* mm_error() { return last_error.c_str(); }

int64_t mm_open(Simulation** s, uint32_t base, uint64_t size, int bytes_per_cycle, int latency, int bursts,
                const DramSpec* dram, int channels, int seed, int reset_cycles, int threads, const char* waves) {
    return guarded(nullptr, [&] {
        *s = new Simulation(base, size, bytes_per_cycle, latency, bursts, dram, channels, seed, reset_cycles,
                            threads, waves);
        return 0;
    });
}
int64_t mm_close(Simulation* s) {
    return guarded(s, [&] { return delete s, 0; });
}
int64_t mm_run(Simulation* s, uint64_t cycles) {
    return guarded(s, [&] { return s->run(cycles); });
}
int64_t mm_read(Simulation* s, uint32_t address) {
    return guarded(s, [&] { return s->read(address); });
}
int64_t mm_write(Simulation* s, uint32_t address, uint32_t value) {
    return guarded(s, [&] { return s->write(address, value); });
}
int64_t mm_inject_fault(Simulation* s, uint64_t start, uint64_t size, bool silent) {
    return guarded(s, [&] { return s->memory.inject_fault(start, size, silent), 0; });
}
void mm_clear_faults(Simulation* s) { s->memory.clear_faults(); }
void* mm_memory(Simulation* s) { return s->pages.start; }
const void* mm_dram_counts(Simulation* s) { return s->memory.dram_counts(); }
uint64_t mm_cycles(Simulation* s) { return s->cycles; }
void* mm_events(Simulation* s) { return s->events.data(); }
uint64_t mm_event_count(Simulation* s) { return s->events.size(); }
// Frees the events so far, too.
void mm_trace(Simulation* s, bool on) {
    s->tracing = on;
    std::vector<Event>().swap(s->events);
}
#if PORTS
int64_t mm_run_until(Simulation* s, uint64_t cycle) {
    return guarded(s, [&] { return s->run_until(cycle); });
}
int64_t mm_play(Simulation* s, int port, uint64_t cycle, const char* bytes, uint64_t size) {
    return guarded(s, [&] { return s->gmii.play(port, cycle, bytes, size, s->cycles), 0; });
}
int64_t mm_unplug(Simulation* s, int port) {
    return guarded(s, [&] { return s->gmii.unplug(port), 0; });
}
// Returns the size of the record, which lasts until the next call.
int64_t mm_collect(Simulation* s, const char** record) {
    return guarded(s, [&] {
        const std::string& collected = s->gmii.collect();
        return *record = collected.data(), collected.size();
    });
}
#endif
#ifdef INJECTABLE
#include "exports.h"
#endif
}
#pragma GCC visibility pop
