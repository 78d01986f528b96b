// The process's thread pool.
//
// The caller is worker 0. Each worker starts on its own share of the indices,
// so that successive kernels touch the same rows from the same core, and then
// helps with the others' shares. The caller waits only for workers that have
// joined, never for one that is still waking up. A call that finds the pool
// busy runs its tasks itself.

#define _GNU_SOURCE
#include "internal.h"

#include <sched.h>
#include <signal.h>

#define MAX_WORKERS 512
#define WORKER_STACK_BYTES (8 * 1024 * 1024)
// Long enough to bridge the serial work between two kernels.
#define SPIN_NANOSECONDS 300000
#define SPINS_PER_YIELD 256
// A share is taken in at least this many pieces, if it has that many indices.
#define PIECES_PER_SHARE 64

// The gate packs the job's number, whether workers may join, and how many have.
#define GATE_JOINED UINT64_C(0xffff)
#define GATE_OPEN (UINT64_C(1) << 16)
#define GATE_JOB_SHIFT 17

typedef struct {
  _Alignas(128) atomic_int_fast64_t next;
  int64_t start, end;
} Share;

typedef struct {
  FlowirTask task;
  void *closure;
  Call *call;
  int64_t piece;
  int64_t workers;
  bool backwards; // Through each share.
} Job;

typedef struct {
  pthread_cond_t wake;
  atomic_bool asleep;
} Sleeper;

static struct {
  _Alignas(128) atomic_uint_fast64_t gate;
  Job job;
  atomic_int_fast64_t wanted; // Workers that the latest job can use.
  _Alignas(128) atomic_bool busy;
  int64_t started; // Threads, which are workers 1 and up.
  pthread_mutex_t lock;
  Sleeper sleepers[MAX_WORKERS];
  Share shares[MAX_WORKERS];
} pool;

static void reset_pool(void) {
  pool.gate = 0;
  pool.busy = false;
  pool.started = 0;
  pthread_mutex_init(&pool.lock, NULL);
}

// A forked child has none of the threads, and starts new ones when it needs to.
__attribute__((constructor)) static void prepare_pool(void) {
  reset_pool();
  pthread_atfork(NULL, NULL, reset_pool);
}

static inline void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

static __attribute__((noinline)) void run_shares(int64_t worker) {
  Job job = pool.job;
  for (int64_t step = 0; step < job.workers; step++) {
    Share *share = &pool.shares[(worker + step) % job.workers];
    while (share->next < share->end && !job.call->failed) {
      int64_t index = atomic_fetch_add(&share->next, job.piece);
      int64_t end = index + job.piece;
      int64_t mirror = share->start + share->end - 1;
      for (end = end < share->end ? end : share->end; index < end; index++)
        job.task(job.closure, job.backwards ? mirror - index : index, worker);
    }
  }
}

static void work(int64_t worker) {
  ThreadState outer = flowir_thread;
  jmp_buf on_failure;
  flowir_thread =
      (ThreadState){pool.job.call, &on_failure, true, outer.closure_bytes};
  if (!_setjmp(on_failure))
    run_shares(worker);
  flowir_thread = outer;
}

static bool has_new_job(int64_t worker, uint64_t last_job) {
  return pool.gate >> GATE_JOB_SHIFT != last_job && worker < pool.wanted;
}

static void wait_for_job(int64_t worker, uint64_t last_job) {
  int64_t deadline = nanoseconds_now() + SPIN_NANOSECONDS;
  do {
    for (int spin = 0; spin < SPINS_PER_YIELD; spin++) {
      if (has_new_job(worker, last_job))
        return;
      relax();
    }
    sched_yield();
  } while (nanoseconds_now() < deadline);

  Sleeper *sleeper = &pool.sleepers[worker];
  pthread_mutex_lock(&pool.lock);
  // The flag is set before the gate is read, and the caller does the reverse,
  // so one of the two sees the other.
  for (sleeper->asleep = true; !has_new_job(worker, last_job);
       sleeper->asleep = true)
    pthread_cond_wait(&sleeper->wake, &pool.lock);
  sleeper->asleep = false;
  pthread_mutex_unlock(&pool.lock);
}

static void *serve(void *argument) {
  int64_t worker = (intptr_t)argument;
  for (uint64_t last_job = 0;;) {
    wait_for_job(worker, last_job);
    uint_fast64_t gate = pool.gate;
    while ((gate & GATE_OPEN) &&
           !atomic_compare_exchange_weak(&pool.gate, &gate, gate + 1))
      ;
    last_job = gate >> GATE_JOB_SHIFT;
    if (!(gate & GATE_OPEN))
      continue;
    if (worker < pool.job.workers)
      work(worker);
    pool.gate--;
  }
  return NULL;
}

// Returns how many of `workers` exist: the system may refuse more threads.
static int64_t start_workers(int64_t workers) {
  if (pool.started + 1 >= workers)
    return workers;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
  // Signals are for the embedder's threads; faults cannot be blocked.
  sigset_t blocked, original;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  sigdelset(&blocked, SIGILL);
  sigdelset(&blocked, SIGFPE);
  pthread_sigmask(SIG_SETMASK, &blocked, &original);
  while (pool.started + 1 < workers) {
    intptr_t worker = pool.started + 1;
    pthread_t thread;
    pthread_cond_init(&pool.sleepers[worker].wake, NULL);
    pool.sleepers[worker].asleep = false;
    if (pthread_create(&thread, &attributes, serve, (void *)worker))
      break;
    pthread_setname_np(thread, "flowir-worker");
    pool.started = worker;
  }
  pthread_sigmask(SIG_SETMASK, &original, NULL);
  pthread_attr_destroy(&attributes);
  return pool.started + 1;
}

static void open_job(Job job, int64_t count) {
  int64_t share = count / job.workers, longer = count % job.workers, next = 0;
  for (int64_t worker = 0; worker < job.workers; worker++) {
    atomic_store_explicit(&pool.shares[worker].next, next,
                          memory_order_relaxed);
    pool.shares[worker].start = next;
    next += share + (worker < longer);
    pool.shares[worker].end = next;
  }
  job.piece = share > PIECES_PER_SHARE ? share / PIECES_PER_SHARE : 1;
  pool.job = job;
  atomic_store_explicit(&pool.wanted, job.workers, memory_order_relaxed);
  pool.gate += (UINT64_C(1) << GATE_JOB_SHIFT) + GATE_OPEN;

  for (int64_t worker = 1; worker < job.workers; worker++) {
    Sleeper *sleeper = &pool.sleepers[worker];
    if (sleeper->asleep && atomic_exchange(&sleeper->asleep, false)) {
      // Once the lock has been free, the sleeper is in its wait or past it.
      pthread_mutex_lock(&pool.lock);
      pthread_mutex_unlock(&pool.lock);
      pthread_cond_signal(&sleeper->wake);
    }
  }
}

static void close_job(void) {
  pool.gate -= GATE_OPEN;
  for (unsigned spin = 1; pool.gate & GATE_JOINED; spin++) {
    relax();
    if (spin % SPINS_PER_YIELD == 0)
      sched_yield();
  }
}

int64_t flowir_thread_count(void) {
  if (!flowir_thread.call || flowir_thread.in_task)
    return 1;
  int64_t threads = flowir_thread.call->options->threads;
  return threads < MAX_WORKERS ? threads : MAX_WORKERS;
}

static _Thread_local _Alignas(64) char closures[16 * 1024];

void *flowir_push_closure(int64_t bytes) {
  size_t start = flowir_thread.closure_bytes;
  if (bytes > (int64_t)(sizeof closures - start))
    flowir_fail("a kernel without a stack has too many operands");
  flowir_thread.closure_bytes += round_up(bytes, 64);
  return closures + start;
}

void flowir_pop_closure(void *closure) {
  flowir_thread.closure_bytes = (char *)closure - closures;
}

static void run_tasks(FlowirTask task, void *closure, int64_t count,
                      int64_t max_workers, bool backwards) {
  int64_t workers = flowir_thread_count();
  if (max_workers > 0 && max_workers < workers)
    workers = max_workers;
  if (count < workers)
    workers = count;
  if (workers <= 1 || atomic_exchange(&pool.busy, true)) {
    for (int64_t index = 0; index < count; index++)
      task(closure, backwards ? count - 1 - index : index, 0);
    return;
  }
  Call *call = flowir_thread.call;
  open_job((Job){task, closure, call, .workers = start_workers(workers),
                 .backwards = backwards},
           count);
  work(0);
  close_job();
  atomic_store_explicit(&pool.busy, false, memory_order_release);
  if (call->failed)
    _longjmp(*flowir_thread.on_failure, 1);
}

void flowir_parallel_for(FlowirTask task, void *closure, int64_t count,
                         int64_t max_workers) {
  run_tasks(task, closure, count, max_workers, false);
}

void flowir_alternating_for(FlowirTask task, void *closure, int64_t count,
                            int64_t max_workers) {
  static _Thread_local bool backwards;
  backwards = !backwards;
  run_tasks(task, closure, count, max_workers, backwards);
}
