// A serial cable between a file descriptor and the board's UART pins. It knows nothing of frames.
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include "Vtop.h"
#include "verilated.h"

void vl_fatal(const char*, int, const char*, const char* message) { throw std::runtime_error(message); }

namespace {

constexpr int kByteBits = 10;
// Bit times between looks at the file, and after the board's last sign of life until its clock stops.
constexpr int kSlice = 25 * kByteBits;

class Cable {
 public:
  Cable(Vtop& board, int period, int patience) : board_(board), period_(period), patience_(patience) {}

  void cycle() {
    board_.clk = 0;
    board_.eval();
    board_.clk = 1;
    board_.eval();
  }

  // Returns once `stop` can be read or has been closed.
  void serve(int terminal, int stop) {
    while (true) {
      const bool hungry = next_ == incoming_.size();
      pollfd files[] = {{stop, POLLIN, 0}, {terminal, short(hungry ? POLLIN : 0), 0}};
      if (poll(files, 2, hungry && awake_ == 0 ? -1 : 0) < 0 && errno != EINTR) throw std::runtime_error("poll");
      if (files[0].revents) return;
      if (files[1].revents & POLLIN) {
        incoming_.resize(1 << 12);
        incoming_.resize(std::max<ssize_t>(0, read(terminal, incoming_.data(), incoming_.size())));
        next_ = 0;
      }
      for (int bit = 0; bit < kSlice; ++bit) bit_time();
      // As on a real line, what nobody has room for is lost.
      if (!outgoing_.empty()) write(terminal, outgoing_.data(), outgoing_.size());
      outgoing_.clear();
    }
  }

 private:
  void bit_time() {
    if (sending_ == 0 && next_ < incoming_.size()) {
      sending_ = (0x100 | incoming_[next_++]) << 1;
      awake_ = patience_ + kSlice;
    }
    board_.rx = sending_ == 0 || sending_ & 1;
    sending_ >>= 1;
    awake_ = std::max(awake_ - 1, board_.busy ? kSlice : 0);
    for (int count = 0; count < period_; ++count) {
      cycle();
      listen();
    }
  }

  void listen() {
    if (elapsed_ == 0 && board_.tx) return;
    if (elapsed_++ % period_ != period_ / 2) return;
    received_ = received_ >> 1 | board_.tx << (kByteBits - 1);
    if (elapsed_ > (kByteBits - 1) * period_) {
      if (board_.tx) outgoing_.push_back(received_ >> 1);
      elapsed_ = 0;
      awake_ = kSlice;
    }
  }

  Vtop& board_;
  const int period_, patience_;
  std::vector<uint8_t> incoming_, outgoing_;
  size_t next_ = 0;
  int sending_ = 0, received_ = 0, elapsed_ = 0, awake_ = 0;
};

}  // namespace

// `period` is the cycles in a bit. With no answer, the clock runs on for `patience` bit times. Returns 0 if stopped.
extern "C" __attribute__((visibility("default"))) int serve(int terminal, int stop, int period, int patience) {
  try {
    VerilatedContext context;
    context.threads(1);
    context.randReset(2);
    context.randSeed(1);
    Vtop board(&context);
    Cable cable(board, period, patience);
    board.period = period;
    board.rx = 1;
    for (int count = 0; count < 64; ++count) {
      board.locked = count >= 8;
      cable.cycle();
    }
    cable.serve(terminal, stop);
    return 0;
  } catch (const std::exception& error) {
    fprintf(stderr, "The simulated board has stopped: %s\n", error.what());
    return 1;
  }
}
