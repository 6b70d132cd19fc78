// The signals of the AXI4 memory port, and the rules that the chip must keep on it.
#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>

using Word = std::array<uint8_t, WORD_BYTES>;

enum Response : uint8_t { OKAY = 0, SLVERR = 2, DECERR = 3 };

inline std::string hex(uint64_t value) {
    char text[20];
    std::snprintf(text, sizeof text, "0x%llx", static_cast<unsigned long long>(value));
    return text;
}

[[noreturn]] inline void violation(const std::string& what) {
    throw std::runtime_error("the chip broke the AXI protocol: " + what);
}

// The payload of AR or AW.
struct Burst {
    uint32_t address;
    uint8_t len, size, burst, id;

    unsigned beats() const { return len + 1u; }
    uint64_t end() const { return uint64_t{address} + beats() * WORD_BYTES; }
    bool operator==(const Burst& o) const {
        return address == o.address && len == o.len && size == o.size && burst == o.burst && id == o.id;
    }

    void check(const char* direction) const {
        const char* problem = 1u << size != WORD_BYTES            ? "is not of the bus's full width"
                              : burst != 1                        ? "is not INCR"
                              : id != 0                           ? "has an ID other than 0"
                              : address % WORD_BYTES              ? "is not aligned to the bus's width"
                              : address >> 12 != (end() - 1) >> 12 ? "crosses a 4 KiB boundary"
                                                                  : nullptr;
        if (problem) violation(std::string("the ") + direction + " burst at " + hex(address) + " " + problem);
    }
};

// The payload of W.
struct WriteBeat {
    Word data;
    uint64_t strobes;
    bool last;

    bool operator==(const WriteBeat& o) const { return data == o.data && strobes == o.strobes && last == o.last; }
};

// What the chip drives. A payload means something only while it is valid.
struct Requests {
    bool arvalid, awvalid, wvalid, rready, bready;
    Burst ar, aw;
    WriteBeat w;
};

// What the memory drives.
struct Responses {
    bool arready, awready, wready, rvalid, rlast, bvalid;
    Response rresp, bresp;
    Word rdata;
};

// Watches one channel: what is offered must stay as it is until it is taken.
template <typename Payload>
class Handshake {
public:
    explicit Handshake(const char* channel) : channel_(channel) {}

    bool transfers(bool valid, bool ready, const Payload& payload) {
#ifndef INJECTABLE  // A real memory takes whatever a fault has made of a stalled request.
        if (stalled_ && !valid) violation(std::string(channel_) + " was withdrawn while stalled");
        if (stalled_ && !(payload == held_)) violation(std::string(channel_) + " changed while stalled");
#endif
        stalled_ = valid && !ready;
        if (stalled_) held_ = payload;
        return valid && ready;
    }

private:
    const char* channel_;
    bool stalled_ = false;
    Payload held_{};
};
