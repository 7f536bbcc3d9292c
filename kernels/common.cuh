// Types, and helpers for warps, blocks and floats.
//
// Upper-case constants that no file here defines come from gputree/backends/cuda/program.py, which
// joins these files into one source. Host headers are not available.

typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
typedef double f64;

// A struct that program.py reads too, to give NumPy the same layout. Its fields come first.
#define RECORD struct

// The emulator defines these itself, with bounds checks.
#ifndef EMULATED
// Without the 1, the compiler spills a few registers to fit one more block on a multiprocessor.
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, 1) void
// For a kernel of which two blocks must fit a multiprocessor's registers.
#define PAIRED_KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, 2) void
#define DEVICE __device__ __forceinline__
#define SHARED(type, name, count) __shared__ type name[count]
#define DYNAMIC_SHARED(type, name) extern __shared__ __align__(16) type name[]
template <class T> using In = const T* __restrict__;  // no thread of the launch writes it
template <class T> using Out = T*;
template <class T> DEVICE bool is_given(T* pointer) { return pointer != nullptr; }
template <class To, class From> DEVICE const To* view_as(const From* pointer) { return (const To*)pointer; }
template <class To, class From> DEVICE To* view_as(From* pointer) { return (To*)pointer; }
// For what no thread of the launch writes. The compiler cannot see that of a pointer in a struct.
template <class T> DEVICE T read_only(const T* pointer, i64 index) { return __ldg(pointer + index); }
// A value that a loop is to keep in a register. Left alone, the compiler would work it out anew in each turn.
DEVICE u32 held(u32 value) {
  asm("" : "+r"(value));
  return value;
}
template <class T> DEVICE T* held(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}
// A struct of 16 bytes. Left alone, the compiler would load each half where it is first needed.
template <class T> DEVICE T load_whole(In<T> pointer) {
  longlong2 words = __ldg((const longlong2*)pointer);
  T whole;
  memcpy(&whole, &words, sizeof(words));
  return whole;
}
#endif

constexpr u32 ALL_LANES = 0xffffffffu;
constexpr u64 SIGN_BIT = 1ull << 63;
constexpr int BLOCK_WARPS = BLOCK_THREADS / WARP_LANES;

DEVICE i64 thread_in_grid() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
DEVICE i64 grid_threads() { return (i64)gridDim.x * blockDim.x; }
DEVICE i64 warp_in_grid() { return thread_in_grid() / WARP_LANES; }
DEVICE i64 grid_warps() { return grid_threads() / WARP_LANES; }
DEVICE int warp_in_block() { return threadIdx.x / WARP_LANES; }
DEVICE int lane() { return threadIdx.x % WARP_LANES; }
DEVICE int set_before_lane(u32 mask) { return __popc(mask & ((1u << lane()) - 1)); }

DEVICE i32 add_atomically(i32& sum, i64 amount) { return atomicAdd(&sum, (i32)amount); }
DEVICE i64 add_atomically(i64& sum, i64 amount) { return (i64)atomicAdd((u64*)&sum, (u64)amount); }

// Every lane gets the result.
template <class T, class Combine> DEVICE T warp_reduce(T value, Combine combine) {
  for (int distance = WARP_LANES / 2; distance; distance /= 2)
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}
template <class T> DEVICE T warp_sum(T value) { return warp_reduce(value, [](T a, T b) { return a + b; }); }
template <class T> DEVICE T warp_min(T value) { return warp_reduce(value, [](T a, T b) { return a < b ? a : b; }); }
template <class T> DEVICE T warp_max(T value) { return warp_reduce(value, [](T a, T b) { return a < b ? b : a; }); }

// The sum over the lanes up to and including this one.
template <class T> DEVICE T warp_running_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < WARP_LANES; distance *= 2) {
    T before = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane() >= distance) value += before;
  }
  return value;
}

struct BlockSums {
  i64 before, total;  // of the earlier threads, and of all
};

// Call with the whole block.
DEVICE BlockSums block_sums(i64 own) {
  SHARED(i64, warp_totals, BLOCK_WARPS);
  i64 running = warp_running_sum(own);
  __syncthreads();  // the last call's totals have been read
  if (lane() == WARP_LANES - 1) warp_totals[warp_in_block()] = running;
  __syncthreads();
  BlockSums sums{running - own, 0};
  for (int warp = 0; warp < BLOCK_WARPS; ++warp) {
    if (warp < warp_in_block()) sums.before += warp_totals[warp];
    sums.total += warp_totals[warp];
  }
  return sums;
}

// Call with the whole block. Every thread gets the result.
DEVICE u64 block_max(u64 own) {
  SHARED(u64, warp_maxima, BLOCK_WARPS);
  own = warp_max(own);
  __syncthreads();  // the last call's maxima have been read
  if (lane() == 0) warp_maxima[warp_in_block()] = own;
  __syncthreads();
  for (int warp = 0; warp < BLOCK_WARPS; ++warp) own = max(own, warp_maxima[warp]);
  return own;
}

// The sum of what the earlier blocks of a launch with the same grid have counted. Call with the whole block.
template <class Counts> DEVICE i64 sum_of_earlier_blocks(Counts block_counts) {
  i64 own = 0;
  for (u32 block = threadIdx.x; block < blockIdx.x; block += BLOCK_THREADS) own += block_counts[block];
  return block_sums(own).total;
}

// Warps or blocks that share a task each add their part to a counter, and the one that makes it whole goes on
// with what all have written. Nobody waits, so they need not run at once. The counter returns to zero.
// One thread calls this for its warp or block, between two barriers, which extend its fences to the others.
DEVICE bool completes(i32& counter, int part, int whole) {
  __threadfence();
  if (atomicAdd(&counter, part) + part != whole) return false;
  counter = 0;
  __threadfence();
  return true;
}

DEVICE bool warp_completes(i32& counter, int part, int whole) {
  __syncwarp();
  bool is_last = __ballot_sync(ALL_LANES, lane() == 0 && completes(counter, part, whole));
  __syncwarp();
  return is_last;
}

// `answer` is a word of shared memory.
DEVICE bool block_completes(i32& counter, int part, int whole, u32& answer) {
  __syncthreads();
  if (threadIdx.x == 0) answer = completes(counter, part, whole);
  __syncthreads();
  bool is_last = answer;
  __syncthreads();  // the word may be written again
  return is_last;
}

struct Range {
  i64 begin, end;
};

// One of `n_shares` even shares of some items. The last ones may be empty.
DEVICE Range share_of(i64 n_items, i64 index, i64 n_shares, i64 least_items = 1) {
  i64 size = max((n_items + n_shares - 1) / n_shares, least_items);
  return {min(index * size, n_items), min((index + 1) * size, n_items)};
}
DEVICE Range block_share(i64 n_items) { return share_of(n_items, blockIdx.x, gridDim.x, BLOCK_THREADS); }

// How many of the indices from 0 to `count` pass a test that all the earlier ones pass too.
template <class Test> DEVICE int count_leading(int count, Test test) {
  int low = 0;
  for (int high = count; low < high;) {
    int middle = low + (high - low) / 2;
    if (test(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

DEVICE f64 infinity() { return __longlong_as_double(0x7ff0000000000000ll); }
DEVICE f64 clipped(f64 value, f64 lowest, f64 highest) { return min(max(value, lowest), highest); }
DEVICE int stored_exponent(f64 value) { return (int)(__double_as_longlong(value) >> 52) & 0x7ff; }

// For the exponent of a normal float.
DEVICE f64 power_of_two(i64 exponent) { return __longlong_as_double((exponent + 1023) << 52); }

// NumPy's `ldexp`. Only the last product can round, since the steps down stop 53 bits short of the subnormals.
DEVICE f64 times_power_of_two(f64 value, int exponent) {
  for (; exponent > 1023; exponent -= 1023) value *= power_of_two(1023);
  for (; exponent < -1022; exponent += 969) value *= power_of_two(-969);
  return value * power_of_two(exponent);
}

// The exponent that NumPy's `frexp` gives.
DEVICE int binary_exponent(f64 value) {
  if (value == 0.0) return 0;
  if (stored_exponent(value)) return stored_exponent(value) - 1022;
  return stored_exponent(value * power_of_two(64)) - 1022 - 64;
}

constexpr u64 NAN_KEY = ~0ull;

// An integer that orders values as floats do, with -0.0 equal to 0.0 and NaN last.
DEVICE u64 ordered_key(f64 value) {
  u64 bits = (u64)__double_as_longlong(value), magnitude = bits & ~SIGN_BIT;
  if (magnitude > 0x7ff0000000000000ull) return NAN_KEY;
  return bits == magnitude || magnitude == 0 ? magnitude | SIGN_BIT : ~bits;
}

DEVICE f64 value_of_key(u64 key) { return __longlong_as_double((i64)(key & SIGN_BIT ? key ^ SIGN_BIT : ~key)); }
