// What the forwarder puts before each source: the names that only hipRTC has, in CUDA's terms.
// A source then takes the branches that it takes for an AMD GPU.
#undef __CUDACC_VER_MAJOR__
#define __HIPCC_RTC__ 1
#define __shfl_down(...) __shfl_down_sync(0xffffffffu, __VA_ARGS__)
#line 1 "kernel"
