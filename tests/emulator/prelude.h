// Lets g++ compile header-less CUDA C++. It includes no library, since each kernel pays for what is here.
// `__global__`, `__shared__` and `__launch_bounds__` are left for nvrtc.cpp to rewrite.
#include "device.h"

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDA_ARCH__ 900
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(fact) ((fact) ? void() : emulator::trap())

#define threadIdx emulator::place.thread
#define blockIdx emulator::place.block
#define blockDim emulator::place.threads
#define gridDim emulator::place.blocks
#define warpSize int(emulator::place.lanes)

using size_t = decltype(sizeof 0);
extern "C" int printf(const char*, ...);
extern "C" void* memcpy(void*, const void*, size_t);
extern "C" void* memset(void*, int, size_t);

#define EMULATED_VECTORS(name, T)                                                      \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                 \
    struct alignas(16) name##4 { T x, y, z, w; };                                      \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                         \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATED_VECTORS(int, int)
EMULATED_VECTORS(uint, unsigned)
EMULATED_VECTORS(longlong, long long)
EMULATED_VECTORS(ulonglong, unsigned long long)
EMULATED_VECTORS(float, float)
EMULATED_VECTORS(double, double)

namespace emulator {

using u64 = unsigned long long;

template <class T> struct Same { using Type = T; };
template <class T> using Like = typename Same<T>::Type;

template <class T> T shuffle(u64 mask, T value, unsigned source) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a shuffle moves 4 or 8 bytes");
    u64 bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = exchange(mask, bits, source).value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T, class F> T update(T* at, F change) {
    T old, next;
    __atomic_load(at, &old, __ATOMIC_SEQ_CST);
    do next = change(old);
    while (!__atomic_compare_exchange(at, &old, &next, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    return old;
}

template <unsigned...> struct Indices {};

template <auto kernel, unsigned max_threads> struct Describe;
template <class... P, void (*kernel)(P...), unsigned max_threads> struct Describe<kernel, max_threads> {
    template <unsigned... I> __attribute__((no_sanitize_address)) static void call(void* const* values, Indices<I...>) {
        kernel(*static_cast<P*>(values[I])...);
    }
    static void run(void* const* arguments) { call(arguments, Indices<__integer_pack(unsigned(sizeof...(P)))...>{}); }
    static constexpr unsigned sizes[] = {sizeof(P)..., 0}, alignments[] = {alignof(P)..., 0};
    static constexpr Entry entry = {run, sizeof...(P), sizes, alignments, max_threads};
};

constexpr unsigned bound(unsigned max_threads = 1024, unsigned = 0) { return max_threads; }

}  // namespace emulator

// Synchronisation. Loops that wait for another thread must call a fence or `__nanosleep`.
inline void __syncthreads() { emulator::barrier(false); }
inline int __syncthreads_count(int vote) { return emulator::barrier(vote); }
inline int __syncthreads_or(int vote) { return emulator::barrier(vote) != 0; }
inline int __syncthreads_and(int vote) { return emulator::barrier(!vote) == 0; }
inline void __nanosleep(unsigned) { emulator::pause(); }
inline void __threadfence() { emulator::pause(); }
inline void __threadfence_block() { emulator::pause(); }
inline void __threadfence_system() { emulator::pause(); }
[[noreturn]] inline void __trap() { emulator::trap(); }

// Warps. Masks have 64 bits, and 0xffffffff means every lane at either width.
inline void __syncwarp(emulator::u64 mask = -1) { emulator::exchange(mask, 0, emulator::place.lane); }
inline emulator::u64 __ballot_sync(emulator::u64 mask, int vote) {
    return emulator::exchange(mask, vote != 0, emulator::place.lane).ballot;
}
inline int __any_sync(emulator::u64 mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(emulator::u64 mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
#define EMULATED_SHUFFLE(name, source)                                                             \
    template <class T> auto name(emulator::u64 mask, T value, unsigned n, unsigned width = warpSize) { \
        unsigned lane = emulator::place.lane, within = lane % width;                               \
        return emulator::shuffle(mask, +value, source);                                            \
    }
EMULATED_SHUFFLE(__shfl_sync, lane - within + n % width)
EMULATED_SHUFFLE(__shfl_up_sync, within >= n ? lane - n : lane)
EMULATED_SHUFFLE(__shfl_down_sync, within + n < width ? lane + n : lane)
EMULATED_SHUFFLE(__shfl_xor_sync, (lane ^ n) < lane - within + width ? lane ^ n : lane)

// Atomics.
#define EMULATED_ATOMIC(name, next)                                             \
    template <class T> T name(T* at, emulator::Like<T> value) {                 \
        return emulator::update(at, [=](T old) { return T(next); });            \
    }                                                                           \
    template <class T> T name##_system(T* at, emulator::Like<T> value) { return name(at, value); }
EMULATED_ATOMIC(atomicAdd, old + value)
EMULATED_ATOMIC(atomicSub, old - value)
EMULATED_ATOMIC(atomicExch, value)
EMULATED_ATOMIC(atomicMin, value < old ? value : old)
EMULATED_ATOMIC(atomicMax, value > old ? value : old)
EMULATED_ATOMIC(atomicAnd, old & value)
EMULATED_ATOMIC(atomicOr, old | value)
EMULATED_ATOMIC(atomicXor, old ^ value)
EMULATED_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
template <class T> T atomicCAS(T* at, emulator::Like<T> expected, emulator::Like<T> value) {
    return emulator::update(at, [=](T old) { return old == expected ? value : old; });
}
template <class T> T atomicCAS_system(T* at, emulator::Like<T> expected, emulator::Like<T> value) {
    return atomicCAS(at, expected, value);
}

// Loads and stores with cache hints.
#define EMULATED_LOAD(name) template <class T> T name(const T* at) { asm volatile("" ::: "memory"); return *at; }
#define EMULATED_STORE(name) template <class T> void name(T* at, emulator::Like<T> value) { *at = value; }
EMULATED_LOAD(__ldg) EMULATED_LOAD(__ldca) EMULATED_LOAD(__ldcg) EMULATED_LOAD(__ldcs) EMULATED_LOAD(__ldcv)
EMULATED_STORE(__stwb) EMULATED_STORE(__stcg) EMULATED_STORE(__stcs) EMULATED_STORE(__stwt)

// Bits.
#define EMULATED_CAST(name, To, From) inline To name(From value) { return __builtin_bit_cast(To, value); }
EMULATED_CAST(__float_as_int, int, float)
EMULATED_CAST(__float_as_uint, unsigned, float)
EMULATED_CAST(__int_as_float, float, int)
EMULATED_CAST(__uint_as_float, float, unsigned)
EMULATED_CAST(__double_as_longlong, long long, double)
EMULATED_CAST(__longlong_as_double, double, long long)
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(emulator::u64 x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline emulator::u64 __brevll(emulator::u64 x) {
    emulator::u64 reversed = 0;
    for (int bit = 0; bit < 64; bit++) reversed = reversed << 1 | (x >> bit & 1);
    return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return emulator::u64(a) * b >> 32; }
inline emulator::u64 __umul64hi(emulator::u64 a, emulator::u64 b) { return (unsigned __int128)a * b >> 64; }

// Maths, from the C library.
#define EMULATED_MATHS(name, parameters)                                 \
    extern "C" double name parameters(double) noexcept;                  \
    extern "C" float name##f parameters(float) noexcept;                 \
    float name parameters(float) noexcept asm(#name "f");
#define EMULATED_ONE(T) (T)
#define EMULATED_TWO(T) (T, T)
#define EMULATED_THREE(T) (T, T, T)
#define UNARY(name) EMULATED_MATHS(name, EMULATED_ONE)
#define BINARY(name) EMULATED_MATHS(name, EMULATED_TWO)
UNARY(sqrt) UNARY(cbrt) UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint) UNARY(nearbyint)
UNARY(exp) UNARY(exp2) UNARY(exp10) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(erf) UNARY(erfc) UNARY(tgamma)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(lgamma)
BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(fmod) BINARY(remainder) BINARY(fmin) BINARY(fmax) BINARY(copysign)
EMULATED_MATHS(fma, EMULATED_THREE)
#undef UNARY
#undef BINARY
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }
template <class T> T abs(T x) { return x < 0 ? -x : x; }
template <class A, class B> auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) { return b > a || a != a ? b : a; }
#define EMULATED_ROUNDED(prefix, T)                                \
    inline T prefix##add_rn(T a, T b) { return a + b; }            \
    inline T prefix##sub_rn(T a, T b) { return a - b; }            \
    inline T prefix##mul_rn(T a, T b) { return a * b; }            \
    inline T prefix##div_rn(T a, T b) { return a / b; }            \
    inline T prefix##sqrt_rn(T a) { return sqrt(a); }
EMULATED_ROUNDED(__f, float)
EMULATED_ROUNDED(__d, double)
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
