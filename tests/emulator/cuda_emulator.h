// Lets g++ compile and run the CUDA kernels.
//
// Each CUDA thread is a fibre. Blocks run one at a time in shuffled order. Within a block, warps are
// taken in shuffled order and each runs as far as it can, its lanes shuffled too, so a missing barrier
// gives a wrong result. Pointers are spans that check bounds and alignment.
#define EMULATED

// Every program is built with this file, so it does without the library's large headers.
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#include <type_traits>
#include <utility>

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
// As on a card: a number wins over NaN, and -0 lies below +0.
inline double min(double a, double b) { return a != a || b < a || (b == a && __builtin_signbit(b)) ? b : a; }
inline double max(double a, double b) { return a != a || a < b || (a == b && __builtin_signbit(a)) ? b : a; }

struct Dimension {
  unsigned x;
};
static Dimension threadIdx, blockIdx, blockDim, gridDim;

// What the last launch did; `LaunchWork` in work.py.
struct LaunchWork {
  uint64_t accesses, busiest_block;  // of arrays, in shared or in device memory
  uint64_t sectors;                  // from which warps gathered single bytes
  uint64_t bank_conflicts;           // of atomics in dynamic shared memory
  bool in_detail;                    // the last two are slow to count
};
LaunchWork launch_work;

namespace emulator {

constexpr int LANES = 32, MAX_THREADS = 1024, STACK_BYTES = 64 << 10, MAX_SHARED_BYTES = 256 << 10, POISON = 0xa5;

enum State { RUNNABLE, AT_WARP_STEP, AT_BARRIER, DONE };

typedef void* Context[5];  // for __builtin_setjmp

struct Fibre {
  Context context;
  State state;
  int line;  // of the warp step or barrier that it waits at
  uint64_t offered;
  bool started;
};

static Fibre fibres[MAX_THREADS];
alignas(64) static char stacks[MAX_THREADS][STACK_BYTES];
static Context scheduler, launch_exit;
static uint64_t exchanged[LANES], block_serial;
static void (*run_thread)(const void*);
static const void* thread_arguments;
alignas(16) static char dynamic_shared[MAX_SHARED_BYTES];
static size_t dynamic_shared_bytes;
static uint64_t shuffle_state;
static unsigned n_lane_atomics;  // since the running lane was resumed
static char message[256];

static unsigned shuffler() { return (shuffle_state = shuffle_state * 6364136223846793005u + 1442695040888963407u) >> 33; }

static void shuffle_numbers(unsigned* numbers, unsigned count) {
  for (unsigned number = 0; number < count; ++number)
    numbers[number] = number, std::swap(numbers[number], numbers[shuffler() % (number + 1)]);
}

// The built-in jump saves three words, where swapcontext makes a system call. It needs a function of its own.
[[noreturn]] __attribute__((noinline)) static void jump_to(Context context) { __builtin_longjmp(context, 1); }

[[noreturn]] __attribute__((noinline, cold)) static void fail(const char* what, long long detail) {
  snprintf(message, sizeof message, "%s (%lld) in block %u, thread %u", what, detail, blockIdx.x, threadIdx.x);
  for (Fibre& fibre : fibres) fibre.started = false;
  jump_to(launch_exit);
}

__attribute__((noinline)) static void pause(State state, int line) {
  Fibre& fibre = fibres[threadIdx.x];
  fibre.state = state;
  fibre.line = line;
  if (!__builtin_setjmp(fibre.context)) jump_to(scheduler);
}

static void fibre_main() {
  for (;;) {
    run_thread(thread_arguments);
    pause(DONE, 0);
  }
}

__attribute__((noinline)) static void resume(unsigned thread) {
  threadIdx.x = thread;
  n_lane_atomics = 0;
  if (__builtin_setjmp(scheduler)) return;
  if (fibres[thread].started) jump_to(fibres[thread].context);
  fibres[thread].started = true;
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = stacks[thread];
  start.uc_stack.ss_size = STACK_BYTES - thread % 64 * 256;  // staggered, or all stacks share a cache set
  makecontext(&start, fibre_main, 0);
  setcontext(&start);
}

static void require_agreement(const Fibre* group, unsigned size, const char* what) {
  for (unsigned index = 0; index < size; ++index)
    if (group[index].state != group[0].state || group[index].line != group[0].line)
      fail(what, max(group[0].line, group[index].line));
}

// A warp fetches a sector of 32 bytes once between two of its steps.
static uintptr_t fetched[MAX_THREADS];
static unsigned n_fetched;

__attribute__((noinline)) static void fetch(const void* address) {
  for (unsigned index = 0; index < n_fetched; ++index)
    if (fetched[index] == (uintptr_t)address / 32) return;
  ++launch_work.sectors;
  if (n_fetched < MAX_THREADS) fetched[n_fetched++] = (uintptr_t)address / 32;
}

// Between two steps of a warp, the n-th atomics of its lanes stand for one instruction.
static uint32_t banks_taken[MAX_THREADS];

__attribute__((noinline)) static void take_bank(const void* address) {
  size_t offset = (const char*)address - dynamic_shared;
  if (offset >= dynamic_shared_bytes || n_lane_atomics == MAX_THREADS) return;
  uint32_t bank = 1u << offset / 4 % LANES, &taken = banks_taken[n_lane_atomics++];
  launch_work.bank_conflicts += (taken & bank) != 0;
  taken |= bank;
}

// Returns when every lane is at a barrier or done.
static void run_warp(unsigned first) {
  Fibre* warp = fibres + first;
  for (;;) {
    n_fetched = 0;
    if (launch_work.in_detail) memset(banks_taken, 0, sizeof banks_taken);
    unsigned start = shuffler(), odd_step = shuffler() | 1;
    for (unsigned turn = 0; turn < LANES; ++turn) resume(first + (start + turn * odd_step) % LANES);
    require_agreement(warp, LANES, "lanes of a warp do not meet at line");
    if (warp[0].state != AT_WARP_STEP) return;
    for (int lane = 0; lane < LANES; ++lane) exchanged[lane] = warp[lane].offered;
  }
}

static void run_block() {
  unsigned warps[MAX_THREADS / LANES], n_warps = blockDim.x / LANES;
  ++block_serial;
  memset(dynamic_shared, POISON, dynamic_shared_bytes);
  do {
    shuffle_numbers(warps, n_warps);
    for (unsigned turn = 0; turn < n_warps; ++turn) run_warp(warps[turn] * LANES);
    require_agreement(fibres, blockDim.x, "threads of a block do not meet at line");
  } while (fibres[0].state != DONE);
}

template <class T> struct Span {
  T* pointer;
  const char *begin, *end;

  Span() = default;
  Span(T* pointer, const void* begin, const void* end) : pointer(pointer), begin((const char*)begin), end((const char*)end) {}
  template <class U, class = std::enable_if_t<std::is_same_v<const U, T>>>
  Span(Span<U> other) : Span(other.pointer, other.begin, other.end) {}

  Span operator+(long long count) const { return {pointer + count, begin, end}; }

  T* operator->() const { return &(*this)[0]; }

  T& operator[](long long index) const {
    const char* address = (const char*)(pointer + index);
    ++launch_work.accesses;
    if (address < begin || address + sizeof(T) > end) fail("out of bounds at byte", address - begin);
    if ((uintptr_t)address % alignof(T)) fail("misaligned access at byte", address - begin);
    return pointer[index];
  }
};

template <class T, size_t COUNT> struct SharedArray {
  T values[COUNT];
  uint64_t owner;

  Span<T> for_this_block() {
    if (std::exchange(owner, block_serial) != block_serial) memset(values, POISON, sizeof values);
    return {values, values, values + COUNT};
  }
};

template <class T> Span<T> dynamic_span() {
  return {(T*)dynamic_shared, dynamic_shared, dynamic_shared + dynamic_shared_bytes};
}

// Offers a value to the warp and waits for the other lanes'.
template <class T> void exchange(unsigned mask, T value, int line) {
  if (mask != ~0u) fail("only whole warps are emulated, at line", line);
  memcpy(&fibres[threadIdx.x].offered, &value, sizeof value);
  pause(AT_WARP_STEP, line);
}

template <class T> T shuffle(unsigned mask, T value, unsigned source, int line) {
  exchange(mask, value, line);
  memcpy(&value, &exchanged[source % LANES], sizeof value);
  return value;
}

// `Argument` in device.py.
struct Argument {
  uint64_t bits, begin, end;
  int is_array, kind, size;
};

template <class T> void check_type(const Argument& argument, bool is_array, size_t position) {
  int kind = std::is_class_v<T> ? 'V' : std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
  if (argument.is_array != is_array || argument.kind != kind || argument.size != sizeof(T))
    fail("wrong type of argument", position);
}

template <class T> struct Unpacked {
  T value;

  Unpacked(const Argument& argument, size_t position) {
    check_type<T>(argument, false, position);
    // A record is given by its address.
    memcpy((void*)&value, std::is_class_v<T> ? (const void*)argument.bits : &argument.bits, sizeof value);
  }
};

template <class T> struct Unpacked<Span<T>> {
  Span<T> value;

  Unpacked(const Argument& argument, size_t position)
      : value((T*)argument.bits, (void*)argument.begin, (void*)argument.end) {
    check_type<T>(argument, true, position);
  }
};

struct Launch {
  unsigned blocks, threads, shared_bytes, seed, n_arguments;
  const Argument* arguments;
};

static void run_grid(const Launch& launch) {
  blockDim.x = launch.threads;
  gridDim.x = launch.blocks;
  dynamic_shared_bytes = launch.shared_bytes;
  shuffle_state = launch.seed;
  static unsigned* blocks;
  delete[] std::exchange(blocks, new unsigned[launch.blocks]);
  shuffle_numbers(blocks, launch.blocks);
  launch_work = {0, 0, 0, 0, launch_work.in_detail};
  for (unsigned turn = 0; turn < launch.blocks; ++turn) {
    blockIdx.x = blocks[turn];
    uint64_t before = launch_work.accesses;
    run_block();
    launch_work.busiest_block = max(launch_work.busiest_block, launch_work.accesses - before);
  }
}

template <class... Parameters, size_t... POSITIONS>
void run_kernel(void (*kernel)(Parameters...), const Launch& launch, std::index_sequence<POSITIONS...>) {
  auto call = [kernel](Parameters... values) { return [=] { kernel(values...); }; }(
      Unpacked<Parameters>(launch.arguments[POSITIONS], POSITIONS).value...);
  thread_arguments = &call;
  run_thread = [](const void* arguments) { (*(const decltype(call)*)arguments)(); };
  run_grid(launch);
}

// Returns null, or what went wrong.
template <class... Parameters> const char* launch(void (*kernel)(Parameters...), const Launch& launch) {
  if (__builtin_setjmp(launch_exit)) return message;
  if (launch.n_arguments != sizeof...(Parameters)) fail("wrong number of arguments", launch.n_arguments);
  run_kernel(kernel, launch, std::index_sequence_for<Parameters...>());
  return nullptr;
}

}  // namespace emulator

#define EXPORT_KERNEL(name) \
  extern "C" const char* launch_##name(const emulator::Launch* launch) { return emulator::launch(name, *launch); }

#define KERNEL(threads) static void
#define PAIRED_KERNEL(threads) static void
#define DEVICE inline
#define SHARED(type, name, count)                             \
  static emulator::SharedArray<type, (count)> name##_storage; \
  emulator::Span<type> name = name##_storage.for_this_block()
#define DYNAMIC_SHARED(type, name) emulator::Span<type> name = emulator::dynamic_span<type>()

template <class T> using In = emulator::Span<const T>;
template <class T> using Out = emulator::Span<T>;

template <class T> bool is_given(emulator::Span<T> span) { return span.begin != nullptr; }
template <class T> std::remove_const_t<T> read_only(emulator::Span<T> span, long long index) {
  if (sizeof(T) == 1 && launch_work.in_detail) emulator::fetch(span.pointer + index);
  return span[index];
}
template <class T> T held(T value) { return value; }
template <class T> T load_whole(emulator::Span<const T> span) { return span[0]; }
template <class To, class From> auto view_as(emulator::Span<From> span) {
  using Element = std::conditional_t<std::is_const_v<From>, const To, To>;
  return emulator::Span<Element>((Element*)span.pointer, span.begin, span.end);
}

inline void __syncthreads(int line = __builtin_LINE()) { emulator::pause(emulator::AT_BARRIER, line); }
inline void __threadfence() {}  // blocks run one at a time
inline void __syncwarp(int line = __builtin_LINE()) { emulator::pause(emulator::AT_WARP_STEP, line); }

template <class T> T __shfl_sync(unsigned mask, T value, int source, int line = __builtin_LINE()) {
  return emulator::shuffle(mask, value, source, line);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits, int line = __builtin_LINE()) {
  return emulator::shuffle(mask, value, threadIdx.x ^ bits, line);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned distance, int line = __builtin_LINE()) {
  unsigned lane = threadIdx.x % emulator::LANES;
  return emulator::shuffle(mask, value, lane < distance ? lane : lane - distance, line);
}
inline unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  emulator::exchange(mask, (uint64_t)vote, line);
  unsigned votes = 0;
  for (int lane = 0; lane < emulator::LANES; ++lane) votes |= (unsigned)emulator::exchanged[lane] << lane;
  return votes;
}

template <class T> T atomicAdd(T* address, T amount) {
  if (launch_work.in_detail) emulator::take_bank(address);
  return std::exchange(*address, *address + amount);
}
template <class T> T atomicOr(T* address, T bits) { return std::exchange(*address, *address | bits); }
template <class T> T atomicMax(T* address, T value) { return std::exchange(*address, max(*address, value)); }
template <class T> T atomicCAS(T* address, T expected, T value) {
  return std::exchange(*address, *address == expected ? value : *address);
}

inline double ceil(double value) { return __builtin_ceil(value); }
inline double fabs(double value) { return __builtin_fabs(value); }
inline double rint(double value) { return __builtin_rint(value); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((uint64_t)high << 32 | low) >> shift % 32;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  auto byte = [&](int place) { return (uint8_t)(((uint64_t)high << 32 | low) >> 8 * (selector >> 4 * place & 7)); };
  return byte(0) | byte(1) << 8 | byte(2) << 16 | (unsigned)byte(3) << 24;
}
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline long long __double2ll_rn(double value) { return __builtin_llrint(value); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
