// The bytes at the chip's Ethernet pins, each stamped with its cycle. Cables and frames are the caller's business.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <stdexcept>
#include <string>

class Gmii {
public:
    // Bytes for consecutive cycles from `cycle` on. `now` is the next cycle to be simulated.
    void play(int port, uint64_t cycle, const char* bytes, uint64_t size, uint64_t now) {
        std::deque<Run>& runs = ports_.at(port).to_play;
        const uint64_t earliest = runs.empty() ? now : runs.back().end();
        if (cycle < earliest)
            throw std::runtime_error("the bytes for cycle " + std::to_string(cycle) + " of port " + std::to_string(port) +
                                     " came too late, at cycle " + std::to_string(earliest));
        if (size) runs.push_back({cycle, {bytes, size}});
    }

    void unplug(int port) { ports_.at(port).to_play.clear(); }

    // What the receiving pins hold in this cycle.
    uint64_t receive(uint64_t cycle) {
        uint64_t pins = 0;
        for (int number = 0; number < PORTS; ++number) {
            std::deque<Run>& runs = ports_[number].to_play;
            if (runs.empty() || cycle < runs.front().start) continue;
            pins |= (VALID | uint8_t(runs.front().bytes[cycle - runs.front().start])) << PINS * number;
            if (cycle + 1 == runs.front().end()) runs.pop_front();
        }
        return pins;
    }

    // Takes the sending pins of this cycle, and whether the chip counted it. `tx_er` cuts a frame short.
    void record(uint64_t cycle, uint64_t pins, bool counted) {
        if (!recording_) return;
        counted_.push_back(counted);
        for (int number = 0; number < PORTS; ++number, pins >>= PINS) {
            Port& port = ports_[number];
            port.spoilt = pins & VALID && (port.spoilt || pins & ERROR);
            if (pins & VALID && !port.spoilt) {
                if (!port.sending) port.sent.start = cycle;
                port.sending = true;
                port.sent.bytes.push_back(char(pins));
            } else if (port.sending) {
                port.sending = false;
                add_chunk(number);
            }
        }
    }

    // All since the last call: a byte for each cycle, 1 if it was counted, and then each chunk's header and bytes.
    // Nothing is recorded before the first call, so a chip with no cables keeps nothing.
    const std::string& collect() {
        recording_ = true;
        for (int number = 0; number < PORTS; ++number)
            if (!ports_[number].sent.bytes.empty()) add_chunk(number);
        collected_ = counted_ + chunks_;
        counted_.clear();
        chunks_.clear();
        return collected_;
    }

private:
    // Of each port: the data, then `tx_en` or `rx_dv`, then the error.
    static constexpr uint64_t PINS = 10, VALID = 1 << 8, ERROR = 1 << 9;

    struct Run {
        uint64_t start;
        std::string bytes;
        uint64_t end() const { return start + bytes.size(); }
    };
    struct Port {
        std::deque<Run> to_play;
        Run sent{};
        bool sending = false, spoilt = false;
    };
    struct ChunkHeader {
        uint64_t start;
        uint32_t size;
        uint16_t port, ends_frame;
    };

    void add_chunk(int number) {
        Run& sent = ports_[number].sent;
        const ChunkHeader header{sent.start, uint32_t(sent.bytes.size()), uint16_t(number), !ports_[number].sending};
        chunks_.append(reinterpret_cast<const char*>(&header), sizeof header).append(sent.bytes);
        sent.start = sent.end();
        sent.bytes.clear();
    }

    std::array<Port, PORTS> ports_;
    bool recording_ = false;
    std::string counted_, chunks_, collected_;
};
