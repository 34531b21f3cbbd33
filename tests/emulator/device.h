// What a compiled kernel and the emulated driver know of each other.
#pragma once

namespace emulator {

struct Triple {
    unsigned x, y, z;
};

// Where the running thread is.
struct Place {
    Triple thread, block, threads, blocks;
    unsigned lanes, lane;
};

// How to call one kernel. A module exports one as `emulated_NAME` for each.
struct Entry {
    void (*run)(void* const* arguments);
    unsigned parameters;
    const unsigned* sizes;
    const unsigned* alignments;
    unsigned max_threads;
};

struct Exchanged {
    unsigned long long value, ballot;
};

extern __thread Place place;

// Waits for the block's other threads, and counts those whose `vote` is true.
unsigned barrier(bool vote);
// Waits for the lanes in `mask`. Returns the value of lane `source`, and which lanes gave one that is not zero.
Exchanged exchange(unsigned long long mask, unsigned long long value, unsigned source);
// Lets other threads and blocks run.
void pause();
[[noreturn]] void trap();

}  // namespace emulator
