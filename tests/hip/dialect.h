// What the forwarder puts before each source: hipRTC's own names, in CUDA's terms.
// A source then takes the branches that it takes for an AMD GPU.
#define __HIPCC_RTC__ 1
#define __HIP_DEVICE_COMPILE__ 1
#define __shfl(...) __shfl_sync(0xffffffffu, __VA_ARGS__)
#define __shfl_up(...) __shfl_up_sync(0xffffffffu, __VA_ARGS__)
#define __shfl_down(...) __shfl_down_sync(0xffffffffu, __VA_ARGS__)
#define __shfl_xor(...) __shfl_xor_sync(0xffffffffu, __VA_ARGS__)
#define __ballot(vote) ((unsigned long long)__ballot_sync(0xffffffffu, vote))
#define __any(vote) __any_sync(0xffffffffu, vote)
#define __all(vote) __all_sync(0xffffffffu, vote)
#define __builtin_amdgcn_wave_barrier() __syncwarp()
#define __builtin_amdgcn_fence(order, scope) __threadfence()
#define __builtin_amdgcn_s_sleep(ticks) __nanosleep(32 * (ticks))
#define __builtin_nontemporal_load(at) (*(at))
#define __builtin_nontemporal_store(value, at) ((void)(*(at) = (value)))
#define __builtin_trap() __trap()
#line 1
