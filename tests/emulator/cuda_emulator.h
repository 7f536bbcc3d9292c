// Lets g++ compile and run the CUDA kernels.
//
// Each CUDA thread is a fibre. Blocks run one at a time in shuffled order. Within a block, warps are
// taken in shuffled order and each runs as far as it can, its lanes shuffled too, so a missing barrier
// gives a wrong result. Pointers are spans that check bounds and alignment.
#define EMULATED

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

struct Dimension {
  unsigned x;
};
static Dimension threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int LANES = 32, MAX_THREADS = 1024, STACK_BYTES = 64 << 10, POISON = 0xa5;

enum State { RUNNABLE, AT_WARP_STEP, AT_BARRIER, DONE };

struct Fibre {
  jmp_buf context;
  State state;
  int line;  // of the warp step or barrier that it waits at
  uint64_t offered;
  bool started;
};

static Fibre fibres[MAX_THREADS];
alignas(64) static char stacks[MAX_THREADS][STACK_BYTES];
static jmp_buf scheduler, launch_exit;
static uint64_t exchanged[LANES], block_serial;
static void (*run_thread)();
static std::vector<uint64_t> dynamic_shared;
static size_t dynamic_shared_bytes;
static std::minstd_rand shuffler;
static char message[256];

[[noreturn]] __attribute__((noinline, cold)) static void fail(const char* what, long long detail) {
  snprintf(message, sizeof message, "%s (%lld) in block %u, thread %u", what, detail, blockIdx.x, threadIdx.x);
  for (Fibre& fibre : fibres) fibre.started = false;
  _longjmp(launch_exit, 1);
}

// _setjmp and _longjmp do the switching, because swapcontext makes a system call each time.
__attribute__((noinline)) static void pause(State state, int line) {
  Fibre& fibre = fibres[threadIdx.x];
  fibre.state = state;
  fibre.line = line;
  if (!_setjmp(fibre.context)) _longjmp(scheduler, 1);
}

static void fibre_main() {
  for (;;) {
    run_thread();
    pause(DONE, 0);
  }
}

__attribute__((noinline)) static void resume(unsigned thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (fibres[thread].started) _longjmp(fibres[thread].context, 1);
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
      fail(what, std::max(group[0].line, group[index].line));
}

// Returns when every lane is at a barrier or done.
static void run_warp(unsigned first) {
  Fibre* warp = fibres + first;
  for (;;) {
    unsigned start = shuffler(), odd_step = shuffler() | 1;
    for (unsigned turn = 0; turn < LANES; ++turn) resume(first + (start + turn * odd_step) % LANES);
    require_agreement(warp, LANES, "lanes of a warp do not meet at line");
    if (warp[0].state != AT_WARP_STEP) return;
    for (int lane = 0; lane < LANES; ++lane) exchanged[lane] = warp[lane].offered;
  }
}

static void run_block() {
  static std::vector<unsigned> warps;
  ++block_serial;
  memset(dynamic_shared.data(), POISON, dynamic_shared_bytes);
  warps.resize(blockDim.x / LANES);
  std::iota(warps.begin(), warps.end(), 0);
  do {
    std::shuffle(warps.begin(), warps.end(), shuffler);
    for (unsigned warp : warps) run_warp(warp * LANES);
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
  return {(T*)dynamic_shared.data(), dynamic_shared.data(), (char*)dynamic_shared.data() + dynamic_shared_bytes};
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

template <class T> void unpack(const Argument& argument, size_t position, T& value) {
  check_type<T>(argument, false, position);
  // A record is given by its address.
  memcpy((void*)&value, std::is_class_v<T> ? (const void*)argument.bits : &argument.bits, sizeof value);
}

template <class T> void unpack(const Argument& argument, size_t position, Span<T>& span) {
  check_type<T>(argument, true, position);
  span = {(T*)argument.bits, (void*)argument.begin, (void*)argument.end};
}

struct Launch {
  unsigned blocks, threads, shared_bytes, seed, n_arguments;
  const Argument* arguments;
};

// Returns null, or what went wrong.
template <class... Parameters> const char* launch(void (*kernel)(Parameters...), const Launch& launch) {
  static std::tuple<Parameters...> values;
  static void (*current)(Parameters...);
  static std::vector<unsigned> blocks;
  if (_setjmp(launch_exit)) return message;
  if (launch.n_arguments != sizeof...(Parameters)) fail("wrong number of arguments", launch.n_arguments);
  size_t position = 0;
  std::apply([&](auto&... value) { ((unpack(launch.arguments[position], position, value), ++position), ...); }, values);
  current = kernel;
  run_thread = [] { std::apply(current, values); };

  blockDim.x = launch.threads;
  gridDim.x = launch.blocks;
  dynamic_shared_bytes = launch.shared_bytes;
  dynamic_shared.resize(launch.shared_bytes / 8 + 1);
  shuffler.seed(launch.seed);
  blocks.resize(launch.blocks);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), shuffler);
  for (unsigned block : blocks) {
    blockIdx.x = block;
    run_block();
  }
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
template <class T> std::remove_const_t<T> read_only(emulator::Span<T> span, long long index) { return span[index]; }
template <class T> T load_whole(emulator::Span<const T> span) { return span[0]; }
template <class To, class From> auto view_as(emulator::Span<From> span) {
  using Element = std::conditional_t<std::is_const_v<From>, const To, To>;
  return emulator::Span<Element>((Element*)span.pointer, span.begin, span.end);
}

inline void __syncthreads(int line = __builtin_LINE()) { emulator::pause(emulator::AT_BARRIER, line); }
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

template <class T> T atomicAdd(T* address, T amount) { return std::exchange(*address, *address + amount); }
template <class T> T atomicOr(T* address, T bits) { return std::exchange(*address, *address | bits); }
template <class T> T atomicMax(T* address, T value) { return std::exchange(*address, std::max(*address, value)); }
template <class T> T atomicCAS(T* address, T expected, T value) {
  return std::exchange(*address, *address == expected ? value : *address);
}

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline long long __double2ll_rn(double value) { return std::llrint(value); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
