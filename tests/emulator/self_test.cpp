// Shows that the emulator computes what a GPU would, and refuses what a GPU would. Each claim has a process of its
// own, since most lose the context. It needs EMULATOR_DEVICES=2 and EMULATOR_GUARD=1.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "cuda_api.h"

static const char* const source = R"(
extern "C" __global__ void __launch_bounds__(128) touch(int* x, long at) { x[at] = 1; }
extern "C" __global__ void divergent(int* x, long) { if (threadIdx.x == 0) __syncwarp(); else __syncthreads(); }
struct Large { char bytes[4097]; };
extern "C" __global__ void large(Large) {}
extern "C" __global__ void sum(int* x, long) {
    __shared__ int parts[4];
    int value = threadIdx.x;
    for (int step = warpSize / 2; step; step /= 2) value += __shfl_down_sync(0xffffffff, value, step);
    if (threadIdx.x % warpSize == 0) parts[threadIdx.x / warpSize] = value;
    __syncthreads();
    if (threadIdx.x < 128 / warpSize) atomicAdd(x, parts[threadIdx.x]);
}
)";

static Stream* stream;
static Module* module;

static int* allocate(size_t bytes) {
    void* ptr = nullptr;
    cuMemAlloc_v2(&ptr, bytes);
    return static_cast<int*>(ptr);
}

static void open_device(int ordinal) {
    Context* context;
    cuDevicePrimaryCtxRetain(&context, ordinal);
    cuCtxSetCurrent(context);
}

static Code launch(const char* name, void* x, long at = 0, unsigned threads = 128, unsigned cooperating = 0) {
    Function* kernel;
    cuModuleGetFunction(&kernel, module, name);
    void* arguments[] = {&x, &at};
    static char large[4097];
    if (!x) arguments[0] = large;
    Code code = cooperating ? cuLaunchCooperativeKernel(kernel, cooperating, 1, 1, threads, 1, 1, 0, stream, arguments)
                            : cuLaunchKernel(kernel, 3, 1, 1, threads, 1, 1, 0, stream, arguments, nullptr);
    return code ? code : cuStreamSynchronize(stream);
}

static bool sums_right() {
    int *x = allocate(4), total;
    cuMemsetD8Async(x, 0, 4, stream);
    launch("sum", x), launch("sum", x);
    return !cuMemcpyAsync(&total, x, 4, stream) && total == 2 * 3 * (127 * 128 / 2);
}

static int* on_other_device() {
    open_device(1);
    int* x = allocate(4);
    return open_device(0), x;
}

static bool crashes_on(volatile int* x) {
    int status;
    if (!fork()) _exit(*x);
    return wait(&status), WIFSIGNALED(status);
}

#define CLAIM(claim) {#claim, [] { return claim; }}
static const struct {
    const char* text;
    bool (*holds)();
} claims[] = {
    CLAIM(sums_right()),
    CLAIM(launch("touch", allocate(12), 2) == Success),
    CLAIM(launch("touch", allocate(12), 3) == IllegalAddress && !allocate(4)),
    CLAIM(launch("touch", malloc(4)) == IllegalAddress),
    CLAIM(launch("touch", on_other_device()) == IllegalAddress),
    CLAIM(launch("touch", (char*)allocate(12) + 2) == MisalignedAddress),
    CLAIM(launch("touch", allocate(4), 0, 256) == InvalidValue),
    CLAIM(launch("touch", allocate(4), 0, 128, 9) == CooperativeLaunchTooLarge),
    CLAIM(launch("divergent", allocate(4)) == LaunchFailed),
    CLAIM(launch("large", nullptr) == InvalidValue),
    CLAIM(cuMemsetD8Async(allocate(4), 0, 5, stream) == InvalidValue),
    CLAIM((cuCtxSetCurrent(nullptr), cuStreamSynchronize(stream) == InvalidContext)),
    CLAIM(allocate(1536 << 20) && !allocate(1536 << 20)),
    CLAIM(crashes_on(allocate(4))),
    CLAIM((setenv("EMULATOR_FAIL", "cuMemAlloc:2", 1), allocate(4) && !allocate(4) && allocate(4))),
    CLAIM(
        (setenv("EMULATOR_LOSE", "cuMemAlloc:2", 1), allocate(4) && !allocate(4) && !allocate(4) && on_other_device())),
};

int main() {
    Program* program;
    const char* target = "--gpu-architecture=sm_90";
    size_t bytes;
    nvrtcCreateProgram(&program, source, "claims", 0, nullptr, nullptr);
    if (nvrtcCompileProgram(program, 1, &target)) return puts("the kernels do not compile"), 1;
    nvrtcGetCUBINSize(program, &bytes);
    std::vector<char> image(bytes);
    nvrtcGetCUBIN(program, image.data());

    int failures = 0, status;
    for (auto [text, holds] : claims) {
        if (!fork()) {
            alarm(60);
            close(STDERR_FILENO);
            cuInit(0);
            open_device(0);
            _exit(cuStreamCreate(&stream, 1) || cuModuleLoadData(&module, image.data()) || !holds());
        }
        wait(&status);
        if (status) failures++, fprintf(stderr, "false: %s\n", text);
    }
    printf("%zu claims about the emulator, %d false\n", std::size(claims), failures);
    return failures != 0;
}
