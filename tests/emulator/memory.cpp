// Allocations and copies. On request, device memory cannot be touched at all while no stream is at work.
#include <sys/mman.h>

#include <map>

#include "driver.h"

namespace {

enum class Kind { Pageable, Device, Managed, Pinned, Registered };

struct Allocation {
    Range range;
    Kind kind = Kind::Pageable;
    Context* context = nullptr;
};

constexpr size_t page = 4096, max_pitch = 0x7fffffff, max_poisoned = 64 << 20;
std::mutex table;
auto& allocations = *new std::map<size_t, Allocation, std::greater<>>;
const bool guarded = setting("EMULATOR_GUARD", 0);
int streams_at_work;

void protect(const Allocation& allocation) {
    if (!guarded || allocation.kind != Kind::Device) return;
    mprotect((void*)allocation.range.start, allocation.range.bytes,
             streams_at_work ? PROT_READ | PROT_WRITE : PROT_NONE);
}

// Each allocation is followed by a page that is its alone, so that an overrun is told from pageable memory.
Allocation around(size_t at) {
    Lock lock(table);
    auto found = allocations.lower_bound(at);
    if (found == allocations.end()) return {};
    auto& [start, allocation] = *found;
    size_t after = allocation.kind == Kind::Registered ? 0 : page;
    return at - start < allocation.range.bytes + after ? allocation : Allocation{};
}

Code allocate(void** ptr, size_t bytes, Kind kind) {
    REQUIRE(bytes > 0, InvalidValue);
    Lock lock(table);
    if (bytes > memory_bytes - (kind == Kind::Device ? current->allocated : 0)) return OutOfMemory;
    void* start =
        mmap(nullptr, bytes + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) return OutOfMemory;
    memset(start, poison, std::min(bytes, max_poisoned));
    if (kind == Kind::Device) current->allocated += bytes;
    protect(allocations[size_t(start)] = {{size_t(start), bytes}, kind, current});
    return *ptr = start, Success;
}

// Like the real driver, this waits for the device.
Code release(void* ptr, bool pinned) {
    Allocation allocation = around(size_t(ptr));
    REQUIRE(ptr && allocation.range.start == size_t(ptr) && pinned == (allocation.kind == Kind::Pinned), InvalidValue);
    REQUIRE(allocation.kind != Kind::Registered, InvalidValue);
    drain(allocation.context);
    Lock lock(table);
    if (allocation.kind == Kind::Device) allocation.context->allocated -= allocation.range.bytes;
    allocations.erase(size_t(ptr));
    return munmap(ptr, allocation.range.bytes + page), Success;
}

// One side of a copy or a fill.
struct Rows {
    char* first;
    size_t pitch, rows, bytes;
    Kind kind = around(size_t(first)).kind;

    Code check() const {
        REQUIRE(first && (rows == 1 || (bytes <= pitch && pitch <= max_pitch)), InvalidValue);
        Range allocation = around(size_t(first)).range;
        REQUIRE(kind == Kind::Pageable || allocation.holds(size_t(first), (rows - 1) * pitch + bytes), InvalidValue);
        return Success;
    }
    char* operator[](size_t row) const { return first + row * pitch; }
};

Code copy(Rows to, Rows from, Stream* stream) {
    Context* context = context_of(stream);
    REQUIRE(context, InvalidHandle);
    if (!to.rows || !to.bytes) return Success;
    PASS(to.check());
    PASS(from.check());
    // The real driver would go through the host instead, and say nothing.
    for (const Rows& side : {to, from})
        REQUIRE(side.kind != Kind::Device || reaches(context, around(size_t(side.first)).context), InvalidValue);
    enqueue(stream, [=] {
        if (to.check() || from.check())
            return void(context->lost = refuse(IllegalAddress, "a copy outlived its memory"));
        for (size_t row = 0; row < to.rows; row++) memcpy(to[row], from[row], to.bytes);
    });
    // The real driver may hold the caller until the stream has passed a copy of pageable memory.
    if (to.kind == Kind::Pageable || from.kind == Kind::Pageable) drain(stream);
    return Success;
}

Code fill(Rows to, unsigned char value, Stream* stream) {
    REQUIRE(context_of(stream), InvalidHandle);
    if (!to.rows || !to.bytes) return Success;
    REQUIRE(to.kind != Kind::Pageable, InvalidValue);
    PASS(to.check());
    enqueue(stream, [=] {
        for (size_t row = 0; row < to.rows; row++) memset(to[row], value, to.bytes);
    });
    return Success;
}

}  // namespace

Range reachable(size_t at, Context* context) {
    Allocation allocation = around(at);
    if (allocation.kind == Kind::Registered) return {};
    return allocation.kind == Kind::Device && allocation.context != context ? Range{} : allocation.range;
}

void with_device_memory(const std::function<void()>& work) {
    auto count = [](int change) {
        Lock lock(table);
        bool was_idle = !streams_at_work;
        streams_at_work += change;
        if (was_idle || !streams_at_work)
            for (auto& [_, allocation] : allocations) protect(allocation);
    };
    if (guarded) count(1);
    work();
    if (guarded) count(-1);
}

Code cuMemGetInfo_v2(size_t* free, size_t* total) {
    ENTER;
    Lock lock(table);
    return *free = memory_bytes - current->allocated, *total = memory_bytes, Success;
}

Code cuMemAlloc_v2(void** ptr, size_t bytes) {
    ENTER;
    return allocate(ptr, bytes, Kind::Device);
}

Code cuMemAllocManaged(void** ptr, size_t bytes, unsigned flags) {
    ENTER;
    REQUIRE(flags == 1, InvalidValue);
    return allocate(ptr, bytes, Kind::Managed);
}

Code cuMemHostAlloc(void** ptr, size_t bytes, unsigned flags) {
    ENTER;
    REQUIRE(flags == 3, InvalidValue);
    return allocate(ptr, bytes, Kind::Pinned);
}

Code cuMemFree_v2(void* ptr) {
    ENTER;
    return release(ptr, false);
}

Code cuMemFreeHost(void* ptr) {
    ENTER;
    return release(ptr, true);
}

Code cuMemHostRegister_v2(void* ptr, size_t bytes, unsigned flags) {
    ENTER;
    REQUIRE(ptr && bytes && flags == 1, InvalidValue);
    Lock lock(table);
    auto last = allocations.lower_bound(size_t(ptr) + bytes - 1);
    REQUIRE(last == allocations.end() || last->first + last->second.range.bytes <= size_t(ptr), AlreadyRegistered);
    return allocations[size_t(ptr)] = {{size_t(ptr), bytes}, Kind::Registered, current}, Success;
}

Code cuMemHostUnregister(void* ptr) {
    ENTER;
    Allocation allocation = around(size_t(ptr));
    REQUIRE(allocation.kind == Kind::Registered && allocation.range.start == size_t(ptr), NotRegistered);
    drain(allocation.context);
    return Lock{table}, allocations.erase(size_t(ptr)), Success;
}

Code cuMemcpyAsync(void* to, const void* from, size_t bytes, Stream* stream) {
    ENTER;
    return copy({(char*)to, 0, 1, bytes}, {(char*)from, 0, 1, bytes}, or_default(stream));
}

Code cuMemcpy2DAsync_v2(const Copy2D* call, Stream* stream) {
    ENTER;
    REQUIRE(call->to.memory_type == unified_memory && call->from.memory_type == unified_memory, InvalidValue);
    auto rows = [&](const CopySide& side) {
        return Rows{(char*)side.device + side.y * side.pitch + side.x, side.pitch, call->rows, call->bytes};
    };
    return copy(rows(call->to), rows(call->from), or_default(stream));
}

Code cuMemsetD8Async(void* to, unsigned char value, size_t bytes, Stream* stream) {
    ENTER;
    return fill({(char*)to, 0, 1, bytes}, value, or_default(stream));
}

Code cuMemsetD2D8Async(void* to, size_t pitch, unsigned char value, size_t bytes, size_t rows, Stream* stream) {
    ENTER;
    return fill({(char*)to, pitch, rows, bytes}, value, or_default(stream));
}
