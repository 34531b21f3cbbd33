// What the parts of the emulated driver share. Nothing global is ever destroyed, since streams outlive `main`.
#pragma once
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "cuda_api.h"
#include "device.h"
#include "settings.h"

using Lock = std::unique_lock<std::mutex>;

// The live objects of one type, so that a stale handle is an error and not a crash.
template <class T> struct Handle {
    static inline std::mutex mutex;
    static inline std::set<const Handle*>& live = *new std::set<const Handle*>;
    Handle() { Lock{mutex}, live.insert(this); }
    Handle(const Handle&) : Handle() {}
    Handle& operator=(const Handle&) { return *this; }
    ~Handle() { Lock{mutex}, live.erase(this); }
    static bool exists(const T* object) { return Lock{mutex}, object && live.count(object); }
};

struct Context {
    // Once this is set, every call on the context returns it and no more work runs.
    std::atomic<Code> lost{Success};
    // A bit for each device to which it has peer access.
    std::atomic<uint64_t> peers{0};
    size_t allocated = 0;
    Stream* default_stream = nullptr;
    std::once_flag has_default_stream;
};

extern thread_local Context* current;
extern const unsigned lanes, multiprocessors;
extern const size_t memory_bytes;

// Prints why a call is refused, and returns `code`.
Code refuse(Code code, const char* format, ...) __attribute__((format(printf, 2, 3)));
Code enter(const char* function, Trigger& fail, Trigger& lose, bool needs_context);

#define REQUIRE(condition, code) \
    if (!(condition)) return refuse(code, "%s needs %s", __func__, #condition)
#define PASS(call) \
    if (Code failure = (call)) return failure
#define ENTER_IF(needs_context)                                                        \
    static Trigger fail("EMULATOR_FAIL", __func__), lose("EMULATOR_LOSE", __func__); \
    PASS(enter(__func__, fail, lose, needs_context))
// Opens a call that needs a current context.
#define ENTER ENTER_IF(true)

// devices.cpp
bool reaches(Context* context, Context* peer);

// streams.cpp
// The stream, or for null the current context's default one. No other stream is ordered with that one.
Stream* or_default(Stream* stream);
Context* context_of(Stream* stream);
void enqueue(Stream* stream, std::function<void()> work);
void drain(Stream* stream);
void drain(Context* context);

// memory.cpp
struct Range {
    size_t start = 0, bytes = 0;
    bool holds(size_t at, size_t length) const { return at - start < bytes && length <= bytes - (at - start); }
};
// The allocation around `at` that a kernel of `context` may use, or an empty range.
Range reachable(size_t at, Context* context);
void with_device_memory(const std::function<void()>& work);

// blocks.cpp
constexpr size_t max_shared_bytes = 48 << 10;
// What fresh memory holds, so that nothing can count on zeros.
constexpr int poison = 0xcd;

struct Function : Handle<Function> {
    Context* context;
    std::string name;
    const emulator::Entry* entry;
    // The module's code and constants, and its static shared memory on the calling thread.
    Range image;
    std::function<Range()> shared;
};

struct Launch {
    Function* function;
    emulator::Triple blocks, threads;
    unsigned shared_bytes;
    bool cooperative;
    // The values of the parameters, and where each begins.
    struct alignas(64) Line {
        char bytes[64];
    };
    std::vector<Line> values;
    std::vector<size_t> offsets;
};
// Runs all blocks. A fault loses the context.
void execute(const Launch& launch);
