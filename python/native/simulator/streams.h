// Streams and events. Work runs as late as the API allows, when
// something waits for it, so a missing wait gives stale data every time.

#ifndef FLOWIR_SIMULATOR_STREAMS_H
#define FLOWIR_SIMULATOR_STREAMS_H

#include "program.h"

#include <deque>
#include <functional>
#include <memory>
#include <utility>

namespace sim {

using Work = std::function<void()>;
using Graph = std::vector<Work>;

class Stream {
public:
  /// While this is set, work is added to it and does not run.
  std::unique_ptr<Graph> capture;

  /// Something has waited for the whole device since the capture began.
  bool captureIsInvalid = false;

  void enqueue(Work work) {
    if (capture && captureIsInvalid)
      throw Fault(CaptureInvalidated, "the capture has been invalidated");
    if (capture)
      return capture->push_back(std::move(work));
    queue.push_back(std::move(work));
    // A real queue is bounded too.
    if (queue.size() > 1024)
      runUntil(done + 1);
  }

  /// The place that the next work will have.
  uint64_t end() const { return done + queue.size(); }

  /// A fault drops the work behind it, up to the wait that reports it.
  void runUntil(uint64_t place) {
    while (done < place) {
      Work work = std::move(queue.front());
      queue.pop_front();
      ++done;
      try {
        if (!failure)
          work();
      } catch (...) {
        failure = std::current_exception();
      }
    }
  }

  /// Unlike a GPU's, a fault is reported once, and the stream works again.
  void synchronize() {
    if (capture)
      throw Fault(CaptureUnsupported, "a wait on a stream under capture");
    runUntil(end());
    if (failure)
      std::rethrow_exception(std::exchange(failure, nullptr));
  }

private:
  std::deque<Work> queue;
  uint64_t done = 0;
  std::exception_ptr failure;
};

struct Event {
  std::shared_ptr<Stream> stream;
  uint64_t place = 0;
  std::shared_ptr<double> milliseconds;

  void wait() const {
    if (stream)
      stream->runUntil(place);
  }
};

} // namespace sim

#endif
