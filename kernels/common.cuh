// Types and warp helpers for every kernel.
//
// Upper-case constants that no file here defines come from gputree/backends/cuda/program.py, which
// joins these files into one source. Host headers are not available.

typedef unsigned char u8;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
typedef double f64;

// The emulator defines these itself, with bounds checks.
#ifndef EMULATED
// Without the 1, the compiler spills a few registers to fit one more block on a multiprocessor.
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, 1) void
#define DEVICE __device__ __forceinline__
#define SHARED(type, name, count) __shared__ type name[count]
#define DYNAMIC_SHARED(type, name) extern __shared__ type name[]
template <class T> using In = const T* __restrict__;  // no thread of the launch writes it
template <class T> using Out = T*;
template <class To, class From> DEVICE const To* view_as(const From* pointer) { return (const To*)pointer; }
template <class To, class From> DEVICE To* view_as(From* pointer) { return (To*)pointer; }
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

DEVICE i64 thread_in_grid() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
DEVICE i64 warp_in_grid() { return thread_in_grid() / WARP_LANES; }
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

constexpr u64 NAN_KEY = ~0ull;

// An integer that orders values as floats do, with -0.0 equal to 0.0 and NaN last.
DEVICE u64 ordered_key(f64 value) {
  u64 bits = (u64)__double_as_longlong(value), magnitude = bits & ~SIGN_BIT;
  if (magnitude > 0x7ff0000000000000ull) return NAN_KEY;
  return bits == magnitude || magnitude == 0 ? magnitude | SIGN_BIT : ~bits;
}
