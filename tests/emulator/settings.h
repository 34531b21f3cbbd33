// What the emulated driver and compiler share: the settings that `run` lists, and the form of an image.
#pragma once
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

inline long setting(const char* name, long otherwise) {
    const char* text = getenv(name);
    return text && *text ? atol(text) : otherwise;
}

// Counts the calls of one function, and picks out the one that a variable names as FUNCTION:N.
class Trigger {
    long target = 0;
    std::atomic<long> calls{0};

public:
    Trigger(const char* variable, const char* function) {
        const char* text = getenv(variable);
        size_t length = strlen(function) - (strstr(function, "_v2") ? 3 : 0);
        if (text && !strncmp(text, function, length) && text[length] == ':') target = atol(text + length + 1);
    }
    bool fires() { return target && ++calls == target; }
};

// The folder that the emulator was built in.
static inline std::string home() {
    Dl_info self;
    dladdr(reinterpret_cast<void*>(home), &self);
    std::string path = self.dli_fname;
    return path.substr(0, path.rfind('/'));
}

// A shared object follows this.
struct ImageHeader {
    char magic[8] = "emulate";
    size_t bytes = 0;
};
