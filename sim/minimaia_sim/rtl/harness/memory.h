// Device memory behind an AXI4 port: a clocked circuit whose outputs are all registered.
//
// A read takes its data as each beat leaves, and a write lands only with its response. Both are as late
// as AXI allows, so that a chip that does not wait for its answers gets wrong results.
// A DRAM decides only when beats may move.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "axi.h"
#include "dram.h"

class Memory {
public:
    // `bytes` belongs to the caller, and starts at `base` on the bus. Without a `dram` the memory is ideal.
    // It pipelines so many `bursts` each way.
    Memory(uint8_t* bytes, uint32_t base, uint64_t size, int bytes_per_cycle, int latency, int bursts,
           const DramSpec* dram, int channels)
        : bytes_(bytes),
          base_(base),
          size_(size),
          bursts_(bursts),
          dram_(dram ? std::make_unique<Dram>(*dram, channels, latency) : nullptr),
          // Whole channels set their own pace, so the port need not be slowed.
          bytes_per_cycle_(dram_ && dram_->bytes_per_cycle() == bytes_per_cycle ? 2 * WORD_BYTES : bytes_per_cycle),
          latency_(latency) {}

    const Responses& outputs() const { return out_; }
    const DramCounts* dram_counts() const { return dram_ ? &dram_->counts() : nullptr; }

    // One clock edge. `in` is what the chip drove in the cycle before it, and `working` whether it counted that.
    void step(const Requests& in, bool working) {
        if (ar_.transfers(in.arvalid, out_.arready, in.ar)) accept_read(in.ar);
        if (aw_.transfers(in.awvalid, out_.awready, in.aw)) accept_write(in.aw);
        if (w_.transfers(in.wvalid, out_.wready, in.w)) beat_ = in.w;
        if (in.rready) out_.rvalid = false;
        if (in.bready) out_.bvalid = false;
        ++now_;
        // The DRAM's time stands still between jobs, so that the host's pauses do not move its refreshes.
        if (dram_ && (working || !reads_.empty() || !writes_.empty())) dram_->step(working);
        share_bandwidth();
        if (!out_.bvalid && !written_.empty() && is_due(written_.front())) answer_write();
        out_.arready = reads_.size() < bursts_;
        out_.awready = writes_.size() + written_.size() < bursts_;
        out_.wready = !beat_;
    }

    void inject_fault(uint64_t start, uint64_t size, bool silent) { faults_.push_back({start, start + size, silent}); }

    // The answers that were held back now come, late.
    void clear_faults() {
        faults_.clear();
        for (Read& read : reads_) read.held = false;
        for (auto* writes : {&writes_, &written_})
            for (Write& write : *writes) write.held = false;
    }

private:
    struct Fault {
        uint64_t start, end;
        bool silent;
    };
    struct Read {
        uint32_t address;
        unsigned beats;
        Response response;
        bool held;
        uint64_t due;
    };
    struct Write {
        Burst burst;
        Response response;
        bool held;
        uint64_t due;
    };

    bool touches_fault(const Burst& burst, bool silent) const {
        for (const Fault& fault : faults_)
            if (fault.silent == silent && burst.address < fault.end && fault.start < burst.end()) return true;
        return false;
    }

    Response response_to(const Burst& burst) const {
        return burst.end() > size_ ? DECERR : touches_fault(burst, false) ? SLVERR : OKAY;
    }

    // Answers keep their order, so one that is held back also holds all behind it.
    template <typename Transaction>
    bool is_due(const Transaction& oldest) const {
        return !oldest.held && oldest.due <= now_;
    }

    // From here on addresses count from the base. Those below it wrap round to past the end.
    void accept_read(Burst burst) {
        burst.check("read");
        burst.address -= base_;
        reads_.push_back({burst.address, burst.beats(), response_to(burst), touches_fault(burst, true), now_ + latency_});
        if (dram_) dram_->read(burst.address, burst.end());
    }

    void accept_write(Burst burst) {
        burst.check("write");
        burst.address -= base_;
        writes_.push_back({burst, response_to(burst), touches_fault(burst, true), 0});
    }

    // A beat may start in any cycle with bandwidth left. It owes the rest; what is unused is lost.
    void share_bandwidth() {
        budget_ = std::min(budget_, 0) + bytes_per_cycle_;
        const bool write_first = last_was_read_;
        for (const bool write : {write_first, !write_first}) {
            if (budget_ > 0 && (write ? move_write_beat() : move_read_beat())) {
                budget_ -= WORD_BYTES;
                last_was_read_ = !write;
            }
        }
    }

    bool move_read_beat() {
        if (out_.rvalid || reads_.empty() || !is_due(reads_.front())) return false;
        Read& read = reads_.front();
        if (dram_ && !dram_->take(uint64_t{read.address} + WORD_BYTES)) return false;
        out_.rvalid = true;
        out_.rresp = read.response;
        out_.rlast = --read.beats == 0;
        if (read.response == OKAY)
            std::memcpy(out_.rdata.data(), bytes_ + read.address, WORD_BYTES);
        else
            out_.rdata.fill(0);
        read.address += WORD_BYTES;
        if (out_.rlast) reads_.pop_front();
        return true;
    }

    bool move_write_beat() {
        if (!beat_ || writes_.empty()) return false;
        Write& write = writes_.front();
        const uint64_t address = write.burst.address + beats_taken_ * WORD_BYTES;
        const bool last = beats_taken_ + 1 == write.burst.beats();
        if (dram_ && !dram_->write(address, address + WORD_BYTES, last)) return false;
        ++beats_taken_;
        if (beat_->last != last)
            violation("wlast is " + std::to_string(beat_->last) + " on beat " + std::to_string(beats_taken_) +
                      " of " + std::to_string(write.burst.beats()) + " at " + hex(write.burst.address + base_));
        unlanded_.push_back(*beat_);
        beat_.reset();
        if (last) {
            write.due = now_ - 1 + latency_;
            written_.push_back(write);
            writes_.pop_front();
            beats_taken_ = 0;
        }
        return true;
    }

    void answer_write() {
        const Write& write = written_.front();
        for (uint64_t address = write.burst.address; address < write.burst.end(); address += WORD_BYTES) {
            if (write.response == OKAY) land(unlanded_.front(), bytes_ + address);
            unlanded_.pop_front();
        }
        out_.bvalid = true;
        out_.bresp = write.response;
        written_.pop_front();
    }

    static void land(const WriteBeat& beat, uint8_t* target) {
        if (beat.strobes == ~uint64_t{0} >> (64 - WORD_BYTES)) {
            std::memcpy(target, beat.data.data(), WORD_BYTES);
            return;
        }
        for (int i = 0; i < WORD_BYTES; ++i)
            if (beat.strobes >> i & 1) target[i] = beat.data[i];
    }

    uint8_t* const bytes_;
    const uint32_t base_;
    const uint64_t size_;
    const size_t bursts_;
    const std::unique_ptr<Dram> dram_;
    const int bytes_per_cycle_, latency_;

    Responses out_{};
    Handshake<Burst> ar_{"AR"}, aw_{"AW"};
    Handshake<WriteBeat> w_{"W"};
    uint64_t now_ = 0;
    int budget_ = 0;
    bool last_was_read_ = false;

    std::deque<Read> reads_;
    std::optional<WriteBeat> beat_;   // Taken from W, and waiting for bandwidth or for its address.
    std::deque<Write> writes_;        // Waiting for their beats.
    unsigned beats_taken_ = 0;        // Of the first of those.
    std::deque<Write> written_;       // Waiting out the latency.
    std::deque<WriteBeat> unlanded_;  // The beats of both.

    std::vector<Fault> faults_;
};
