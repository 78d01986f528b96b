// Streams and events. Work runs as late as the API allows, when
// something waits for it, so a missing wait gives stale data every time.

#ifndef FLOWIR_SIMULATOR_STREAMS_H
#define FLOWIR_SIMULATOR_STREAMS_H

#include "program.h"

#include <deque>
#include <functional>
#include <memory>

namespace sim {

using Work = std::function<void()>;
using Graph = std::vector<Work>;

class Stream {
public:
  /// While this is set, work is added to it and does not run.
  std::unique_ptr<Graph> capture;

  void enqueue(Work work) {
    if (capture)
      return capture->push_back(std::move(work));
    queue.push_back(std::move(work));
    // A real queue is bounded too.
    if (queue.size() > 1024)
      runUntil(done + 1);
  }

  /// The place that the next work will have.
  uint64_t end() const { return done + queue.size(); }

  /// A fault drops the work behind it. Unlike a GPU's, it is not sticky.
  void runUntil(uint64_t place) {
    try {
      while (done < place) {
        Work work = std::move(queue.front());
        queue.pop_front();
        ++done;
        work();
      }
    } catch (...) {
      done = end();
      queue.clear();
      throw;
    }
  }

  void synchronize() {
    if (capture)
      throw Fault(CaptureUnsupported, "a wait on a stream under capture");
    runUntil(end());
  }

private:
  std::deque<Work> queue;
  uint64_t done = 0;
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
