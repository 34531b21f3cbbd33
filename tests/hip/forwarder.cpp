// Exports the HIP functions that syclet calls, and forwards them to the CUDA driver and NVRTC.
// It is compiled against ROCm's headers, and refuses arguments that would be wrong on an AMD GPU.
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <hip/hip_version.h>
#include <hip/hiprtc.h>
#if HIP_VERSION_MAJOR >= 6
#include <hip/hip_deprecated.h>
#undef hipGetDeviceProperties
#define hipDeviceProp_t hipDeviceProp_tR0000
#endif

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <string>

#include "../emulator/cuda_api.h"

// The text of dialect.h.
extern const char* const dialect;

namespace {

// The codes that syclet tells apart have the same numbers in both. Any other passes as it is, as a new one would.
hipError_t status(Code code) { return static_cast<hipError_t>(code); }

#define PASS(call) \
    if (Code failure = (call)) return status(failure)
#define REQUIRE(condition) \
    if (!(condition)) return fprintf(stderr, "forwarder: %s needs %s\n", __func__, #condition), hipErrorInvalidValue

template <class T> struct Counterpart;
template <> struct Counterpart<ihipStream_t> { using Type = Stream; };
template <> struct Counterpart<ihipEvent_t> { using Type = Event; };
template <> struct Counterpart<ihipModule_t> { using Type = Module; };
template <> struct Counterpart<ihipModuleSymbol_t> { using Type = Function; };
template <> struct Counterpart<_hiprtcProgram> { using Type = Program; };
template <class T> auto cuda(T* handle) { return reinterpret_cast<typename Counterpart<T>::Type*>(handle); }
template <class T> auto cuda(T** handle) { return reinterpret_cast<typename Counterpart<T>::Type**>(handle); }

// HIP starts itself at the first call.
Code start() {
    static const Code started = cuInit(0);
    return started;
}

int attribute(Attribute which, int device) {
    int value = 0;
    start();
    cuDeviceGetAttribute(&value, which, device);
    return value;
}

// An AMD architecture with as many lanes as the device.
std::string architecture(int device) {
    return attribute(WarpSize, device) == 64 ? "gfx90a:sramecc+:xnack-" : "gfx1100";
}

hiprtcResult result(int code) { return static_cast<hiprtcResult>(code); }

}  // namespace

extern "C" {

hipError_t hipRuntimeGetVersion(int* version) { return *version = HIP_VERSION, hipSuccess; }

const char* hipGetErrorString(hipError_t code) {
    const char* text = nullptr;
    cuGetErrorString(code, &text);
    return text ? text : "unknown error";
}

hipError_t hipGetDeviceCount(int* count) {
    PASS(start());
    return status(cuDeviceGetCount(count));
}

hipError_t hipDeviceGet(hipDevice_t* device, int ordinal) {
    PASS(start());
    return status(cuDeviceGet(device, ordinal));
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
    PASS(start());
    *properties = {};
    PASS(cuDeviceGetName(properties->name, sizeof properties->name, device));
    strcpy(properties->gcnArchName, architecture(device).c_str());
    properties->warpSize = attribute(WarpSize, device);
    properties->multiProcessorCount = attribute(Multiprocessors, device);
    properties->cooperativeLaunch = attribute(Cooperative, device);
    return hipSuccess;
}

// Real HIP takes device 0 on a thread that has set none. Here that is an error, since it hides a fault.
hipError_t hipSetDevice(int device) {
    Context* context;
    PASS(start());
    PASS(cuDevicePrimaryCtxRetain(&context, device));
    return status(cuCtxSetCurrent(context));
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) { return status(cuMemGetInfo_v2(free, total)); }
hipError_t hipDeviceEnablePeerAccess(int device, unsigned flags) {
    Context* peer;
    PASS(cuDevicePrimaryCtxRetain(&peer, device));
    return status(cuCtxEnablePeerAccess(peer, flags));
}

hipError_t hipMalloc(void** ptr, size_t bytes) { return status(cuMemAlloc_v2(ptr, bytes)); }
hipError_t hipFree(void* ptr) { return status(cuMemFree_v2(ptr)); }
hipError_t hipHostFree(void* ptr) { return status(cuMemFreeHost(ptr)); }

hipError_t hipHostMalloc(void** ptr, size_t bytes, unsigned flags) {
    REQUIRE(flags == (hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent));
    return status(cuMemHostAlloc(ptr, bytes, 3));
}

hipError_t hipHostRegister(void* ptr, size_t bytes, unsigned flags) {
    REQUIRE(flags == hipHostRegisterPortable);
    return status(cuMemHostRegister_v2(ptr, bytes, 1));
}

hipError_t hipHostUnregister(void* ptr) { return status(cuMemHostUnregister(ptr)); }

hipError_t hipMallocManaged(void** ptr, size_t bytes, unsigned flags) {
    REQUIRE(flags == hipMemAttachGlobal);
    return status(cuMemAllocManaged(ptr, bytes, 1));
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
    REQUIRE(kind == hipMemcpyDefault);
    return status(cuMemcpyAsync(to, from, bytes, cuda(stream)));
}

hipError_t hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t bytes, size_t rows,
                            hipMemcpyKind kind, hipStream_t stream) {
    REQUIRE(kind == hipMemcpyDefault);
    auto side = [](const void* at, size_t pitch) { return CopySide{0, 0, unified_memory, {}, Address(at), {}, pitch}; };
    Copy2D copy{side(from, from_pitch), side(to, to_pitch), bytes, rows};
    return status(cuMemcpy2DAsync_v2(&copy, cuda(stream)));
}

hipError_t hipMemsetAsync(void* to, int value, size_t bytes, hipStream_t stream) {
    return status(cuMemsetD8Async(to, value, bytes, cuda(stream)));
}

// For tests that call HIP from a task.
hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char value, size_t bytes, hipStream_t stream) {
    return hipMemsetAsync(to, value, bytes, stream);
}

hipError_t hipMemset2DAsync(void* to, size_t pitch, int value, size_t bytes, size_t rows, hipStream_t stream) {
    return status(cuMemsetD2D8Async(to, pitch, value, bytes, rows, cuda(stream)));
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
    REQUIRE(flags == hipStreamNonBlocking);
    return status(cuStreamCreate(cuda(stream), 1));
}

hipError_t hipStreamSynchronize(hipStream_t stream) { return status(cuStreamSynchronize(cuda(stream))); }
hipError_t hipStreamDestroy(hipStream_t stream) { return status(cuStreamDestroy_v2(cuda(stream))); }

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) {
    REQUIRE(flags == hipEventDefault || flags == (hipEventDisableTiming | hipEventReleaseToSystem));
    return status(cuEventCreate(cuda(event), flags & hipEventDisableTiming));
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    return status(cuEventRecord(cuda(event), cuda(stream)));
}
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t from, hipEvent_t to) {
    return status(cuEventElapsedTime(milliseconds, cuda(from), cuda(to)));
}
hipError_t hipEventQuery(hipEvent_t event) { return status(cuEventQuery(cuda(event))); }
hipError_t hipEventDestroy(hipEvent_t event) { return status(cuEventDestroy_v2(cuda(event))); }

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
    return status(cuModuleLoadData(cuda(module), image));
}
hipError_t hipModuleUnload(hipModule_t module) { return status(cuModuleUnload(cuda(module))); }

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
    return status(cuModuleGetFunction(cuda(function), cuda(module), name));
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned tx, unsigned ty,
                                 unsigned tz, unsigned shared_bytes, hipStream_t stream, void** arguments,
                                 void** extra) {
    REQUIRE(size_t(x) * tx < size_t(1) << 32);
    return status(cuLaunchKernel(cuda(function), x, y, z, tx, ty, tz, shared_bytes, cuda(stream), arguments, extra));
}

hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned tx,
                                            unsigned ty, unsigned tz, unsigned shared_bytes, hipStream_t stream,
                                            void** arguments) {
    return status(
        cuLaunchCooperativeKernel(cuda(function), x, y, z, tx, ty, tz, shared_bytes, cuda(stream), arguments));
}

// The major number keeps these images apart, in a cache, from real ones.
hiprtcResult hiprtcVersion(int* major, int* minor) {
    int code = nvrtcVersion(major, minor);
    return *major = -*major, result(code);
}

const char* hiprtcGetErrorString(hiprtcResult code) { return nvrtcGetErrorString(code); }

// Releases differ in how much of a list of strings is constant.
#if HIP_VERSION_MAJOR >= 7
using Texts = const char* const*;
#else
using Texts = const char**;
#endif

hiprtcResult hiprtcCreateProgram(hiprtcProgram* program, const char* text, const char* name, int count, Texts headers,
                                 Texts names) {
    return result(
        nvrtcCreateProgram(cuda(program), (dialect + std::string(text)).c_str(), name, count, headers, names));
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, Texts options) {
    auto given = [&](const std::string& option) { return std::count(options, options + count, option) > 0; };
    if (!given("--offload-arch=" + architecture(0))) return HIPRTC_ERROR_INVALID_OPTION;
    auto target = "--gpu-architecture=sm_" + std::to_string(attribute(Major, 0)) + std::to_string(attribute(Minor, 0));
    const char* translated[] = {target.c_str(), "--std=c++17",
                                given("-ffp-contract=off") ? "--fmad=false" : "--fmad=true"};
    return result(nvrtcCompileProgram(cuda(program), std::size(translated), translated));
}

hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t* size) {
    return result(nvrtcGetProgramLogSize(cuda(program), size));
}

hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char* log) {
    return result(nvrtcGetProgramLog(cuda(program), log));
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t* size) {
    return result(nvrtcGetCUBINSize(cuda(program), size));
}

hiprtcResult hiprtcGetCode(hiprtcProgram program, char* image) { return result(nvrtcGetCUBIN(cuda(program), image)); }

hiprtcResult hiprtcDestroyProgram(hiprtcProgram* program) { return result(nvrtcDestroyProgram(cuda(program))); }

}  // extern "C"
