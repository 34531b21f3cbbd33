// Modules, launches and one-node graphs, held to the limits of a real device.
#include <link.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <optional>

#include "driver.h"

struct Module : Handle<Module> {
    Context* context = current;
    void* library = nullptr;
    Range image;
    size_t shared_bytes = 0;
    std::mutex lookup;
    std::deque<Function> functions;
};

struct Graph : Handle<Graph> {
    std::optional<Launch> node;
    // The graph that an executable one was made from, which is also the handle of its node.
    Graph* origin = nullptr;
};

namespace {

// The limit on AMD GPUs, and on NVIDIA's before CUDA 12.1, which raises it to 32764.
const size_t max_parameter_bytes = setting("EMULATOR_PARAMETER_BYTES", 4096);

unsigned occupancy(size_t threads, size_t shared_bytes) { return threads > 512 || shared_bytes > 32 << 10 ? 1 : 2; }

// Finds the extent of a loaded module, and of its thread-local storage.
int measure(dl_phdr_info* object, size_t, void* argument) {
    Module& module = *static_cast<Module*>(argument);
    if (object->dlpi_addr != module.image.start) return 0;
    for (auto* part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
        if (part->p_type == PT_LOAD) module.image.bytes = part->p_vaddr + part->p_memsz;
        if (part->p_type == PT_TLS) module.shared_bytes = part->p_memsz;
    }
    return 1;
}

Code prepare(Launch& launch, const KernelNode& node, bool cooperative) {
    auto [x, y, z] = node.blocks;
    auto [tx, ty, tz] = node.threads;
    size_t blocks = size_t(x) * y * z, threads = size_t(tx) * ty * tz;
    REQUIRE(Function::exists(node.function) && node.function->context == current, InvalidHandle);
    const emulator::Entry& entry = *node.function->entry;
    REQUIRE(blocks > 0 && x < 1u << 31 && y <= 65535 && z <= 65535, InvalidValue);
    REQUIRE(threads > 0 && threads <= 1024 && tz <= 64 && threads <= entry.max_threads, InvalidValue);
    REQUIRE(node.shared_bytes <= max_shared_bytes, InvalidValue);
    REQUIRE(!node.extra && (node.arguments || !entry.parameters), InvalidValue);
    REQUIRE(!cooperative || blocks <= multiprocessors * occupancy(threads, node.shared_bytes),
            CooperativeLaunchTooLarge);

    launch = {node.function, {x, y, z}, {tx, ty, tz}, node.shared_bytes, cooperative, {}, {}};
    size_t bytes = 0;
    for (unsigned i = 0; i < entry.parameters; i++) {
        launch.offsets.push_back(bytes += -bytes % entry.alignments[i]);
        bytes += entry.sizes[i];
        launch.values.resize(bytes / sizeof(Launch::Line) + 1);
        memcpy(reinterpret_cast<char*>(launch.values.data()) + launch.offsets[i], node.arguments[i], entry.sizes[i]);
    }
    REQUIRE(bytes <= max_parameter_bytes, InvalidValue);
    return Success;
}

Code start(const Launch& launch, Stream* stream) {
    REQUIRE(Function::exists(launch.function) && context_of(stream) == launch.function->context, InvalidHandle);
    return enqueue(stream, [launch] { execute(launch); }), Success;
}

Code launch_now(const KernelNode& node, bool cooperative, Stream* stream) {
    Launch launch;
    PASS(prepare(launch, node, cooperative));
    return start(launch, stream);
}

}  // namespace

// Like the real driver, loading and unloading wait for the device.
Code cuModuleLoadData(Module** loaded, const void* image) {
    ENTER;
    ImageHeader header;
    REQUIRE(!memcmp(image, header.magic, sizeof header.magic), InvalidImage);
    memcpy(static_cast<void*>(&header), image, sizeof header);
    drain(current);

    static std::atomic<long> serial;
    std::string path = std::filesystem::temp_directory_path() / ("emulator-" + std::to_string(serial++) + "-XXXXXX");
    close(mkstemp(path.data()));
    std::ofstream(path).write(static_cast<const char*>(image) + sizeof header, header.bytes);
    auto module = std::make_unique<Module>();
    module->library = dlopen(path.c_str(), RTLD_NOW);
    unlink(path.c_str());
    if (!module->library) return refuse(InvalidImage, "%s", dlerror());
    link_map* map;
    dlinfo(module->library, RTLD_DI_LINKMAP, &map);
    module->image.start = map->l_addr;
    dl_iterate_phdr(measure, module.get());
    return *loaded = module.release(), Success;
}

Code cuModuleGetFunction(Function** found, Module* module, const char* name) {
    ENTER;
    REQUIRE(Module::exists(module) && module->context == current, InvalidHandle);
    void* entry = dlsym(module->library, ("emulated_" + std::string(name)).c_str());
    if (!entry) return NotFound;
    Lock lock(module->lookup);
    Function& function = module->functions.emplace_back();
    function.context = current;
    function.name = name;
    function.entry = static_cast<emulator::Entry*>(entry);
    function.image = module->image;
    function.shared = [module, touch = reinterpret_cast<void* (*)()>(dlsym(module->library, "touch_shared"))] {
        void* start;
        touch();
        dlinfo(module->library, RTLD_DI_TLS_DATA, &start);
        return Range{size_t(start), module->shared_bytes};
    };
    return *found = &function, Success;
}

Code cuModuleUnload(Module* module) {
    ENTER;
    REQUIRE(Module::exists(module) && module->context == current, InvalidHandle);
    drain(current);
    dlclose(module->library);
    return delete module, Success;
}

Code cuLaunchKernel(Function* function, unsigned x, unsigned y, unsigned z, unsigned tx, unsigned ty, unsigned tz,
                    unsigned shared_bytes, Stream* stream, void** arguments, void** extra) {
    ENTER;
    return launch_now({function, {x, y, z}, {tx, ty, tz}, shared_bytes, arguments, extra, {}, {}}, false, stream);
}

Code cuLaunchCooperativeKernel(Function* function, unsigned x, unsigned y, unsigned z, unsigned tx, unsigned ty,
                               unsigned tz, unsigned shared_bytes, Stream* stream, void** arguments) {
    ENTER;
    return launch_now({function, {x, y, z}, {tx, ty, tz}, shared_bytes, arguments, {}, {}, {}}, true, stream);
}

Code cuGraphCreate(Graph** graph, unsigned flags) {
    ENTER;
    REQUIRE(flags == 0, InvalidValue);
    return *graph = new Graph, Success;
}

Code cuGraphAddKernelNode_v2(void** node, Graph* graph, void**, size_t count, const KernelNode* kernel) {
    ENTER;
    REQUIRE(Graph::exists(graph) && !graph->node && count == 0, InvalidValue);
    *node = graph;
    return prepare(graph->node.emplace(), *kernel, false);
}

Code cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long flags) {
    ENTER;
    REQUIRE(Graph::exists(graph) && graph->node && flags == 0, InvalidValue);
    (*executable = new Graph(*graph))->origin = graph;
    return Success;
}

Code cuGraphExecKernelNodeSetParams_v2(Graph* executable, void* node, const KernelNode* kernel) {
    ENTER;
    REQUIRE(Graph::exists(executable) && node == executable->origin && Graph::exists(executable->origin), InvalidValue);
    return prepare(*executable->node, *kernel, false);
}

Code cuGraphLaunch(Graph* executable, Stream* stream) {
    ENTER;
    REQUIRE(Graph::exists(executable) && executable->origin, InvalidValue);
    return start(*executable->node, stream);
}

Code cuGraphExecDestroy(Graph* executable) {
    REQUIRE(Graph::exists(executable) && executable->origin, InvalidValue);
    return delete executable, Success;
}

Code cuGraphDestroy(Graph* graph) {
    REQUIRE(Graph::exists(graph) && !graph->origin, InvalidValue);
    return delete graph, Success;
}
