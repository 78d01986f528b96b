// A stand-in for libcuda: the calls that FlowIR's runtime makes, with the
// driver's own names, argument checks and status codes, over the simulator.

#include "machine.h"
#include "streams.h"

#include <chrono>
#include <cstring>
#include <mutex>

using namespace sim;

namespace {

template <class T> class Handles {
public:
  void *add(std::shared_ptr<T> object) {
    void *handle = object.get();
    return objects[handle] = std::move(object), handle;
  }
  const std::shared_ptr<T> &operator[](void *handle) const {
    auto found = objects.find(handle);
    if (found == objects.end())
      throw Fault(InvalidHandle, "invalid resource handle");
    return found->second;
  }
  void remove(void *handle) { (*this)[handle], objects.erase(handle); }

  std::map<void *, std::shared_ptr<T>> objects;
};

struct Device {
  Device() {
    // The null handle and CU_STREAM_LEGACY both name the default stream.
    streams.objects[nullptr] = streams.objects[reinterpret_cast<void *>(1)] =
        std::make_shared<Stream>();
  }
  void synchronize() {
    for (auto &[handle, stream] : streams.objects) {
      stream->captureIsInvalid = bool(stream->capture);
      stream->runUntil(stream->end());
    }
  }

  std::mutex mutex;
  bool initialized = false;
  Handles<Stream> streams;
  Handles<Event> events;
  Handles<Graph> graphs;
  Handles<Module> modules;
  /// Settings and counters that tests reach by name.
  std::map<std::string, int64_t> values = {
      {"devices", 1},
      {"driver_version", 13000},
      {"capability", 90},
      {"fail_call", 0},
      {"calls", 0},
      {"launches", 0},
      {"graph_launches", 0},
      {"allocations", 0},
      {"bytes_uploaded", 0},
      {"bytes_downloaded", 0},
      // Another thread waits for the device just before this call.
      {"synchronize_at_call", 0}};
};

Device &device = *new Device;
thread_local int contextDepth = 0;
thread_local Fault lastFault(Success, "no error");

enum Needs { Nothing, Init, Context };

template <class Body> int call(Needs needs, Body body) {
  std::lock_guard lock(device.mutex);
  try {
    if (++device.values["calls"] == device.values["fail_call"])
      throw Fault(Unknown, "a failure that the test asked for");
    if (device.values["calls"] == device.values["synchronize_at_call"])
      device.synchronize();
    if (needs >= Init && !device.initialized)
      throw Fault(NotInitialized, "cuInit was not called");
    if (needs >= Context && !contextDepth)
      throw Fault(InvalidContext, "no context is current");
    body();
    return Success;
  } catch (const Fault &fault) {
    lastFault = fault;
  } catch (const std::bad_alloc &) {
    lastFault = Fault(OutOfMemory, "out of memory");
  } catch (const std::exception &error) {
    lastFault = Fault(Unknown, error.what());
  }
  return lastFault.status;
}

template <class T> int fill(uint64_t to, T value, size_t count, void *stream) {
  return call(Context, [=] {
    if (to % sizeof(T))
      throw Fault(InvalidValue, "a misaligned memset");
    globalMemory().find(to, count * sizeof(T));
    device.streams[stream]->enqueue([=] {
      uint8_t *data = globalMemory().find(to, count * sizeof(T));
      std::fill_n(reinterpret_cast<T *>(data), count, value);
    });
  });
}

void checkLaunch(const Launch &launch) {
  auto [x, y, z] = launch.grid;
  auto [width, height, depth] = launch.block;
  uint64_t threads = uint64_t(width) * height * depth;
  if (!x || !y || !z || x > INT32_MAX || y > 65535 || z > 65535)
    throw Fault(InvalidValue, "the grid is empty or too large");
  if (!threads || threads > launch.kernel->maxThreads || depth > 64)
    throw Fault(InvalidValue, "the block is empty or too large");
  if (launch.sharedBytes > launch.kernel->dynamicSharedLimit)
    throw Fault(InvalidValue, "more shared memory than the kernel may use");
  if (launch.kernel->parameterBytes > 4096)
    throw Fault(InvalidValue, "more than 4096 bytes of parameters");
}

/// CUDA_MEMCPY2D.
struct Copy2D {
  struct Side {
    size_t x, y;
    int memoryType;
    const uint8_t *host;
    uint64_t device;
    void *array;
    size_t pitch;
  } from, to;
  size_t width, height;
};

void unload(Module &module) {
  for (auto &[name, address] : module.variables)
    globalMemory().release(address);
}

} // namespace

#pragma GCC visibility push(default)
extern "C" {

int64_t flowir_simulator_get(const char *name) {
  std::lock_guard lock(device.mutex);
  return !std::strcmp(name, "capacity")     ? globalMemory().capacity
         : !std::strcmp(name, "bytes_used") ? globalMemory().used
                                            : device.values[name];
}

void flowir_simulator_set(const char *name, int64_t value) {
  std::lock_guard lock(device.mutex);
  if (!std::strcmp(name, "capacity"))
    globalMemory().capacity = value;
  else
    device.values[name] = value;
}

/// The text describes this thread's last fault: that is how reports get out.
int cuGetErrorString(int status, const char **text) {
  *text = status == lastFault.status ? lastFault.what() : "an earlier error";
  return Success;
}

int cuInit(unsigned) {
  return call(Nothing, [] {
    if (!device.values["devices"])
      throw Fault(NoDevice, "no CUDA-capable device is detected");
    device.initialized = true;
  });
}

int cuDriverGetVersion(int *version) {
  return call(Nothing, [=] { *version = device.values["driver_version"]; });
}

int cuDeviceGet(int *handle, int ordinal) {
  return call(Init, [=] { *handle = ordinal; });
}

int cuDeviceGetName(char *name, int length, int) {
  return call(Init, [=] { std::snprintf(name, length, "FlowIR simulator"); });
}

int cuDeviceGetAttribute(int *value, int attribute, int) {
  return call(Init, [=] {
    constexpr int CapabilityMajor = 75, CapabilityMinor = 76;
    if (attribute != CapabilityMajor && attribute != CapabilityMinor)
      throw Fault(InvalidValue, "an attribute that is not simulated");
    int capability = device.values["capability"];
    *value = attribute == CapabilityMajor ? capability / 10 : capability % 10;
  });
}

int cuDevicePrimaryCtxRetain(void **context, int) {
  return call(Init, [=] { *context = &device; });
}

int cuCtxPushCurrent_v2(void *context) {
  return call(Init, [=] {
    if (context != &device)
      throw Fault(InvalidContext, "invalid device context");
    ++contextDepth;
  });
}

int cuCtxPopCurrent_v2(void **context) {
  return call(Init, [=] {
    if (!contextDepth)
      throw Fault(InvalidContext, "no context is current");
    --contextDepth;
    *context = &device;
  });
}

int cuCtxSynchronize() {
  return call(Context, [] {
    device.synchronize();
    for (auto &[handle, stream] : device.streams.objects)
      if (!stream->capture)
        stream->synchronize();
  });
}

int cuModuleLoadData(void **handle, const char *text) {
  return call(Context, [=] {
    auto module = std::make_shared<Module>();
    try {
      parseModule(text, *module);
      // PTX 8.0 came with CUDA 12.0, and the two have gone up together.
      int64_t driver = device.values["driver_version"];
      if (module->version > driver / 1000 * 10 + driver % 1000 / 10 - 40)
        throw Fault(UnsupportedPtxVersion, "the provided PTX was compiled with "
                                           "an unsupported toolchain");
      if (module->target > device.values["capability"])
        throw Fault(NoBinaryForGpu, "no kernel image is available");
    } catch (...) {
      unload(*module);
      throw;
    }
    *handle = device.modules.add(module);
  });
}

int cuModuleUnload(void *module) {
  return call(Context, [=] {
    device.synchronize();
    unload(*device.modules[module]);
    device.modules.remove(module);
  });
}

int cuModuleGetFunction(Kernel **kernel, void *module, const char *name) {
  return call(Context, [=] {
    auto &kernels = device.modules[module]->kernels;
    if (!kernels.count(name))
      throw Fault(NotFound, std::string("no kernel is named ") + name);
    *kernel = &kernels[name];
  });
}

int cuFuncSetAttribute(Kernel *kernel, int attribute, int value) {
  return call(Context, [=] {
    // The limit is that of the smallest GPUs that run sm_80 code.
    constexpr int MaxDynamicSharedBytes = 8;
    if (attribute != MaxDynamicSharedBytes || value > 99 << 10)
      throw Fault(InvalidValue, "more shared memory than the device has");
    kernel->dynamicSharedLimit = value;
  });
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  return call(Context, [=] {
    *address = globalMemory().allocate(bytes);
    ++device.values["allocations"];
  });
}

int cuMemFree_v2(uint64_t address) {
  return call(Context, [=] {
    // The driver may wait for queued work here, but does not promise to.
    globalMemory().release(address);
  });
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const uint8_t *from, size_t bytes,
                         void *stream) {
  return call(Context, [=] {
    globalMemory().find(to, bytes);
    device.values["bytes_uploaded"] += bytes;
    // Pageable memory is staged before the call returns.
    device.streams[stream]->enqueue(
        [=, data = std::vector(from, from + bytes)] {
          std::memcpy(globalMemory().find(to, bytes), data.data(), bytes);
        });
  });
}

/// Only from the host to the device.
int cuMemcpy2DAsync_v2(const Copy2D *copy, void *stream) {
  constexpr int Host = 1, OnDevice = 2;
  auto [from, to, width, height] = *copy;
  int status = call(Context, [&] {
    if (from.memoryType != Host || to.memoryType != OnDevice ||
        from.pitch < width || to.pitch < width || to.pitch > INT32_MAX)
      throw Fault(InvalidValue, "a wrong pitch or kind of memory");
  });
  for (size_t row = 0; row < height && status == Success; ++row)
    status = cuMemcpyHtoDAsync_v2(
        to.device + (to.y + row) * to.pitch + to.x,
        from.host + (from.y + row) * from.pitch + from.x, width, stream);
  return status;
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t bytes, void *stream) {
  return call(Context, [=] {
    globalMemory().find(from, bytes);
    device.values["bytes_downloaded"] += bytes;
    // The host's memory may be gone if the caller never waits, so this runs
    // at once, as it does in the driver for pageable memory.
    device.streams[stream]->synchronize();
    std::memcpy(to, globalMemory().find(from, bytes), bytes);
  });
}

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes,
                         void *stream) {
  return call(Context, [=] {
    if (to < from + bytes && from < to + bytes)
      throw Fault(InvalidValue, "a copy between overlapping ranges");
    device.streams[stream]->enqueue([=] {
      std::memcpy(globalMemory().find(to, bytes),
                  globalMemory().find(from, bytes), bytes);
    });
  });
}

int cuMemsetD8Async(uint64_t to, uint8_t value, size_t count, void *stream) {
  return fill(to, value, count, stream);
}

int cuMemsetD16Async(uint64_t to, uint16_t value, size_t count, void *stream) {
  return fill(to, value, count, stream);
}

int cuMemsetD32Async(uint64_t to, uint32_t value, size_t count, void *stream) {
  return fill(to, value, count, stream);
}

int cuLaunchKernel(Kernel *kernel, unsigned x, unsigned y, unsigned z,
                   unsigned width, unsigned height, unsigned depth,
                   unsigned sharedBytes, void *stream, void **arguments,
                   void **) {
  return call(Context, [=] {
    Launch launch{kernel, {x, y, z}, {width, height, depth}, sharedBytes, {}};
    checkLaunch(launch);
    launch.parameters.resize(kernel->parameterBytes);
    void **argument = arguments;
    for (auto [offset, bytes] : kernel->parameters)
      std::memcpy(&launch.parameters[offset], *argument++, bytes);
    ++device.values["launches"];
    device.streams[stream]->enqueue(
        [launch = std::move(launch)] { execute(launch); });
  });
}

int cuStreamCreate(void **stream, unsigned) {
  return call(Context, [=] {
    *stream = device.streams.add(std::make_shared<Stream>());
  });
}

int cuStreamDestroy_v2(void *stream) {
  return call(Context, [=] {
    device.synchronize();
    device.streams.remove(stream);
  });
}

int cuStreamSynchronize(void *stream) {
  return call(Context, [=] {
    device.streams[stream]->synchronize();
    globalMemory().checkHostAccess();
  });
}

int cuStreamWaitEvent(void *stream, void *event, unsigned) {
  return call(Context, [=] {
    device.streams[stream]->enqueue(
        [recorded = *device.events[event]] { recorded.wait(); });
  });
}

int cuStreamBeginCapture_v2(void *stream, int) {
  return call(Context, [=] {
    if (device.streams[stream]->capture)
      throw Fault(InvalidValue, "the stream is already under capture");
    device.streams[stream]->capture = std::make_unique<Graph>();
    device.streams[stream]->captureIsInvalid = false;
  });
}

int cuStreamEndCapture(void *stream, void **graph) {
  return call(Context, [=] {
    if (!device.streams[stream]->capture)
      throw Fault(InvalidValue, "the stream is not under capture");
    auto captured = std::move(device.streams[stream]->capture);
    if (device.streams[stream]->captureIsInvalid)
      throw Fault(CaptureInvalidated, "the capture has been invalidated");
    *graph = device.graphs.add(std::move(captured));
  });
}

int cuGraphInstantiateWithFlags(void **executable, void *graph, uint64_t) {
  return call(Context, [=] {
    *executable =
        device.graphs.add(std::make_shared<Graph>(*device.graphs[graph]));
  });
}

int cuGraphDestroy(void *graph) {
  return call(Context, [=] { device.graphs.remove(graph); });
}

int cuGraphExecDestroy(void *executable) { return cuGraphDestroy(executable); }

int cuGraphLaunch(void *executable, void *stream) {
  return call(Context, [=] {
    ++device.values["graph_launches"];
    device.streams[stream]->enqueue([graph = device.graphs[executable]] {
      for (const Work &work : *graph)
        work();
    });
  });
}

int cuEventCreate(void **event, unsigned) {
  return call(Context,
              [=] { *event = device.events.add(std::make_shared<Event>()); });
}

int cuEventDestroy_v2(void *event) {
  return call(Context, [=] { device.events.remove(event); });
}

int cuEventRecord(void *event, void *handle) {
  return call(Context, [=] {
    auto stream = device.streams[handle];
    auto time = std::make_shared<double>();
    stream->enqueue([time] {
      auto now = std::chrono::steady_clock::now().time_since_epoch();
      *time = std::chrono::duration<double, std::milli>(now).count();
    });
    *device.events[event] = {stream, stream->end(), time};
  });
}

int cuEventSynchronize(void *event) {
  return call(Context, [=] { device.events[event]->wait(); });
}

/// This is the simulator's own running time. It says nothing about a GPU.
int cuEventElapsedTime(float *milliseconds, void *first, void *last) {
  return call(Context, [=] {
    auto begin = device.events[first]->milliseconds;
    auto end = device.events[last]->milliseconds;
    if (!begin || !end || !*begin || !*end)
      throw Fault(InvalidHandle, "an event that has not completed");
    *milliseconds = *end - *begin;
  });
}

} // extern "C"
#pragma GCC visibility pop
