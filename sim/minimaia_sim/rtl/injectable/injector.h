// Changes bits of registers and RAMs between two clock edges.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "Vtop.h"
#include "verilated_syms.h"

// What evaluates all combinational logic at time zero. It has one of these forms, by Verilator's version.
__attribute__((weak)) void Vtop___024root___eval_settle(Vtop___024root*);
__attribute__((weak)) bool Vtop___024root___eval_stl(Vtop___024root*, CData first_iteration);

class Injector {
public:
    enum Effect { STUCK_AT_0, STUCK_AT_1, FLIP };
    using Action = void (*)();

    Injector(Vtop& top, int64_t cycle) : top_(top), cycle_(cycle) {}

    void add(const char* scope_name, const char* name, uint32_t row, uint32_t bit, int effect, int64_t cycle) {
        const VerilatedScope* scope = top_.contextp()->scopeFind(scope_name);
        const VerilatedVar* variable = scope ? scope->varFind(name) : nullptr;
        if (!variable) throw std::runtime_error(std::string("Verilator has no ") + name + " in " + scope_name);
        const size_t offset = size_t{row} * variable->entSize() + bit / 8;
        if (offset >= variable->totalSize()) throw std::runtime_error(std::string(name) + " has no such bit");
        faults_.push_back({static_cast<uint8_t*>(variable->datap()) + offset, uint8_t(1 << bit % 8), effect, cycle});
        apply();
    }

    void call_at(int64_t cycle, Action action) {
        action_cycle_ = cycle;
        action_ = action;
    }

    void after_edge() {
        if (cycle_ >= 0 && top_.trace_cycle != counted_) {
            if (working.empty() || working.back() != cycle_) working.insert(working.end(), 2, cycle_);
            ++working.back();
        }
        counted_ = top_.trace_cycle;
        ++cycle_;
        if (!faults_.empty()) apply();
        if (action_ && cycle_ == action_cycle_) action_();
    }

    int64_t cycle() const { return cycle_; }

    // The starts and ends of the spans in which the chip's CYCLES counter ran.
    std::vector<int64_t> working;

private:
    struct Fault {
        uint8_t* byte;
        uint8_t mask;
        int effect;
        int64_t cycle;
    };

    void apply() {
        bool changed = false;
        for (const Fault& fault : faults_) {
            const bool bit = *fault.byte & fault.mask;
            if (fault.cycle <= cycle_ && (fault.effect == FLIP || bit != (fault.effect == STUCK_AT_1))) {
                *fault.byte ^= fault.mask;
                changed = true;
            }
        }
        const auto spent = [&](const Fault& fault) { return fault.effect == FLIP && fault.cycle <= cycle_; };
        faults_.erase(std::remove_if(faults_.begin(), faults_.end(), spent), faults_.end());
        if (changed) settle();
    }

    // Verilator evaluates logic just after the registers that feed it, which is before the change.
    void settle() {
        if (Vtop___024root___eval_settle) return Vtop___024root___eval_settle(top_.rootp);
        if (!Vtop___024root___eval_stl) throw std::runtime_error("fault injection does not know this Verilator");
        for (bool first = true; Vtop___024root___eval_stl(top_.rootp, first);) first = false;
    }

    Vtop& top_;
    int64_t cycle_;
    uint64_t counted_ = 0;
    std::vector<Fault> faults_;
    int64_t action_cycle_ = 0;
    Action action_ = nullptr;
};
