// Runs a kernel's threads as fibers, and checks each access that they make.
//
// A thread runs until it ends or waits. One that ends leaves its fiber to the next, so a kernel without barriers
// never switches. Blocks run one after another, except in a cooperative launch, where each has a system thread.
// Every other launch goes through its blocks and threads backwards, so that nothing can count on their order.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <thread>

#include "driver.h"

using emulator::Triple;
using u64 = unsigned long long;

__thread emulator::Place emulator::place;
extern "C" {
alignas(128) __thread char emulated_dynamic_shared[max_shared_bytes];
}

namespace {

constexpr size_t stack_bytes = 128 << 10, max_threads = 1024;

Triple unflatten(u64 index, Triple size) {
    return {unsigned(index % size.x), unsigned(index / size.x % size.y), unsigned(index / size.x / size.y)};
}

u64 volume(Triple size) { return u64(size.x) * size.y * size.z; }

struct Fiber {
    jmp_buf resume;
    unsigned thread;
    // What it brings to an exchange, and what it takes from one or from a barrier.
    u64 mask, value;
    unsigned source;
    emulator::Exchanged result;
};

struct Warp {
    u64 live, waiting;
    Fiber* fibers[64];
};

// Runs one block at a time. Idle ones are kept, since their fibers are slow to make.
struct Runner {
    char* stacks = (char*)mmap(nullptr, max_threads * stack_bytes, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    std::deque<Fiber> fibers;
    std::vector<Fiber*> idle, at_barrier;
    std::deque<Fiber*> ready;
    Fiber* running;
    jmp_buf scheduler;

    const Launch* launch;
    std::vector<void*> arguments;
    bool backwards;
    unsigned threads, started, live, votes, pauses;
    Triple positions[max_threads];
    Warp warps[max_threads / 32];
    // Memory that is known to be in reach: the fixed parts, and the allocations last used.
    Range fixed[6], recent[8];
    unsigned misses;

    void run_block(u64 block);
    void resume(Fiber* fiber);
    void run_threads();
    void release_barrier();
    void release_lanes(Warp& warp, u64 mask);

    void locate(unsigned thread) {
        emulator::place.thread = positions[thread];
        emulator::place.lane = thread & (lanes - 1);
    }

    __attribute__((noinline)) void suspend() {
        if (!_setjmp(running->resume)) _longjmp(scheduler, 1);
    }

    [[noreturn]] void abandon() { _longjmp(scheduler, 1); }
    bool lost() const { return launch->function->context->lost; }

    void fault(Code code, const char* what) {
        auto [t, b] = std::pair(emulator::place.thread, emulator::place.block);
        launch->function->context->lost = refuse(code, "%s, thread (%u, %u, %u) of block (%u, %u, %u): %s",
                                                 launch->function->name.c_str(), t.x, t.y, t.z, b.x, b.y, b.z, what);
    }
};

__thread Runner* runner;
std::mutex pool;
auto& spare = *new std::vector<Runner*>;

void Runner::run_threads() {
    for (;; suspend()) {
        while (started < threads) {
            unsigned thread = running->thread = backwards ? threads - ++started : started++;
            locate(thread);
            launch->function->entry->run(arguments.data());
            // Those that wait no longer wait for this one.
            Warp& warp = warps[thread / lanes];
            live--;
            warp.live &= ~(1ull << thread % lanes);
            for (unsigned lane = 0; warp.waiting && lane < lanes; lane++)
                if (warp.waiting >> lane & 1) release_lanes(warp, warp.fibers[lane]->mask);
            release_barrier();
        }
        idle.push_back(running);
    }
}

void Runner::release_barrier() {
    if (at_barrier.empty() || at_barrier.size() < live) return;
    for (Fiber* fiber : at_barrier) fiber->result.value = votes, ready.push_back(fiber);
    at_barrier.clear();
    votes = 0;
}

void Runner::release_lanes(Warp& warp, u64 mask) {
    mask &= warp.live;
    if (mask & ~warp.waiting) return;
    u64 ballot = 0;
    for (unsigned lane = 0; lane < lanes; lane++)
        if (mask >> lane & 1) ballot |= u64(warp.fibers[lane]->value != 0) << lane;
    for (unsigned step = 0; step < lanes; step++) {
        unsigned lane = backwards ? lanes - 1 - step : step;
        if (!(mask >> lane & 1)) continue;
        Fiber* fiber = warp.fibers[lane];
        // What an absent lane gives is undefined.
        u64 value = mask >> fiber->source & 1 ? warp.fibers[fiber->source]->value : ~0ull / 255 * poison;
        fiber->result = {value, ballot};
        ready.push_back(fiber);
    }
    warp.waiting &= ~mask;
}

// Runs `fiber`, or a new one, until it waits or has nothing to do.
__attribute__((noinline)) void Runner::resume(Fiber* fiber) {
    if (_setjmp(scheduler)) return;
    if ((running = fiber)) _longjmp(fiber->resume, 1);
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {stacks + fibers.size() * stack_bytes, 0, stack_bytes};
    running = &fibers.emplace_back();
    makecontext(&start, [] { runner->run_threads(); }, 0);
    setcontext(&start);
}

void Runner::run_block(u64 block) {
    emulator::place.block = unflatten(block, launch->blocks);
    live = threads;
    started = votes = pauses = 0;
    for (unsigned first = 0; first < threads; first += lanes) {
        warps[first / lanes].live = ~0ull >> (64 - std::min(lanes, threads - first));
        warps[first / lanes].waiting = 0;
    }
    for (Range shared : {fixed[1], fixed[2]}) memset(reinterpret_cast<void*>(shared.start), poison, shared.bytes);
    while (live && !lost()) {
        Fiber* next = nullptr;
        if (started < threads) {
            if (!idle.empty()) next = idle.back(), idle.pop_back();
        } else if (ready.empty()) {
            return fault(LaunchFailed, "threads wait at barriers or shuffles that the others never reach");
        } else {
            next = ready.front(), ready.pop_front();
            locate(next->thread);
        }
        resume(next);
    }
}

void run_blocks(const Launch& launch, u64 first, u64 count, bool backwards) {
    {
        Lock lock(pool);
        if (spare.empty()) spare.push_back(new Runner);
        runner = spare.back(), spare.pop_back();
    }
    Runner& r = *runner;
    emulator::place = {{}, {}, launch.threads, launch.blocks, lanes, 0};
    r.launch = &launch;
    r.backwards = backwards;
    r.threads = volume(launch.threads);
    for (unsigned thread = 0; thread < r.threads; thread++) r.positions[thread] = unflatten(thread, launch.threads);
    r.arguments.clear();
    for (size_t offset : launch.offsets) r.arguments.push_back((char*)launch.values.data() + offset);
    r.fixed[0] = {size_t(r.stacks), max_threads * stack_bytes};
    r.fixed[1] = launch.function->shared();
    r.fixed[2] = {size_t(emulated_dynamic_shared), launch.shared_bytes};
    r.fixed[3] = {size_t(&emulator::place), sizeof emulator::place};
    r.fixed[4] = {size_t(launch.values.data()), launch.values.size() * sizeof(Launch::Line)};
    r.fixed[5] = launch.function->image;
    for (Range& range : r.recent) range = {};
    for (u64 step = 0; step < count && !r.lost(); step++) r.run_block(first + (backwards ? count - 1 - step : step));

    // A fault leaves fibers in the middle of the kernel.
    if (r.lost()) munmap(r.stacks, max_threads * stack_bytes), delete runner;
    else Lock{pool}, spare.push_back(runner);
}

void check(size_t at, size_t bytes, size_t alignment, const char* verb) {
    Runner& r = *runner;
    auto fail = [&](Code code, const char* why) {
        char what[160];
        snprintf(what, sizeof what, "%s of %zu bytes at %#zx %s", verb, bytes, at, why);
        r.fault(code, what);
        r.abandon();
    };
    if (r.fixed[0].holds(at, bytes)) return;
    if (at & (alignment - 1)) fail(MisalignedAddress, "is misaligned");
    for (Range& range : r.recent)
        if (range.holds(at, bytes)) return;
    for (Range& range : r.fixed)
        if (range.holds(at, bytes)) return;
    Range allocation = r.recent[r.misses++ % std::size(r.recent)] = reachable(at, r.launch->function->context);
    if (allocation.holds(at, bytes)) return;
    fail(IllegalAddress,
         allocation.bytes ? "is past the end of an allocation" : "is in no memory that this device can reach");
}

}  // namespace

void execute(const Launch& launch) {
    static std::atomic<unsigned> launches;
    bool backwards = launches++ % 2;
    if (!launch.cooperative) return run_blocks(launch, 0, volume(launch.blocks), backwards);
    std::vector<std::thread> blocks;
    for (u64 block = 0; block < volume(launch.blocks); block++)
        blocks.emplace_back(run_blocks, std::cref(launch), block, 1, backwards);
    for (auto& block : blocks) block.join();
}

unsigned emulator::barrier(bool vote) {
    Runner& r = *runner;
    r.votes += vote;
    r.at_barrier.push_back(r.running);
    r.release_barrier();
    r.suspend();
    return r.running->result.value;
}

emulator::Exchanged emulator::exchange(u64 mask, u64 value, unsigned source) {
    Runner& r = *runner;
    Fiber& fiber = *r.running;
    Warp& warp = r.warps[fiber.thread / lanes];
    fiber.mask = mask == 0xffffffff ? ~0ull : mask;
    fiber.value = value;
    fiber.source = source % lanes;
    if (!(fiber.mask >> place.lane & 1)) r.fault(LaunchFailed, "a lane is not in its own mask"), r.abandon();
    warp.fibers[place.lane] = &fiber;
    warp.waiting |= 1ull << place.lane;
    r.release_lanes(warp, fiber.mask);
    r.suspend();
    return fiber.result;
}

void emulator::pause() {
    Runner& r = *runner;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (++r.pauses > r.ready.size() + 16) r.pauses = 0, std::this_thread::yield();
    r.ready.push_back(r.running);
    r.suspend();
}

void emulator::trap() {
    runner->fault(LaunchFailed, "trapped");
    runner->abandon();
}

// What g++ calls before each access. It copies structures in pieces that are at most as aligned as a pointer.
#define CHECK_ACCESSES(bytes)                                                                                  \
    extern "C" void __asan_load##bytes##_noabort(size_t at) { check(at, bytes, std::min(bytes, 8), "a read"); } \
    extern "C" void __asan_store##bytes##_noabort(size_t at) { check(at, bytes, std::min(bytes, 8), "a write"); }
CHECK_ACCESSES(1) CHECK_ACCESSES(2) CHECK_ACCESSES(4) CHECK_ACCESSES(8) CHECK_ACCESSES(16)
extern "C" void __asan_loadN_noabort(size_t at, size_t bytes) { check(at, bytes, 1, "a read"); }
extern "C" void __asan_storeN_noabort(size_t at, size_t bytes) { check(at, bytes, 1, "a write"); }
extern "C" void __asan_handle_no_return() {}
