// Streams and events. Each stream has a thread, so its work really runs apart from the caller.
#include <random>
#include <thread>

#include "driver.h"

// Guards every queue and event.
static std::mutex queues;
static std::condition_variable& progress = *new std::condition_variable;
static const long max_delay = setting("EMULATOR_DELAY_US", 0);

struct Queue {
    Context* context;
    std::deque<std::function<void()>> work;
    size_t enqueued = 0, finished = 0;
    bool closed = false;
    std::condition_variable wake;
};

// A point in a queue.
struct Mark {
    std::shared_ptr<Queue> queue;
    size_t position;
    bool reached() const { return !queue || queue->finished >= position; }
    void wait(Lock& lock) const { progress.wait(lock, [&] { return reached(); }); }
};

static auto& running = *new std::set<std::shared_ptr<Queue>>;

static void serve(std::shared_ptr<Queue> queue) {
    std::minstd_rand random(reinterpret_cast<size_t>(queue.get()));
    Lock lock(queues);
    for (;;) {
        queue->wake.wait(lock, [&] { return queue->closed || !queue->work.empty(); });
        if (queue->work.empty()) break;
        auto work = std::move(queue->work.front());
        queue->work.pop_front();
        lock.unlock();
        if (max_delay) std::this_thread::sleep_for(std::chrono::microseconds(random() % max_delay));
        if (!queue->context->lost) with_device_memory(work);
        lock.lock();
        queue->finished++;
        progress.notify_all();
    }
    running.erase(queue);
}

struct Stream : Handle<Stream> {
    std::shared_ptr<Queue> queue = std::make_shared<Queue>();
    Mark end() const { return {queue, queue->enqueued}; }
};

struct Event : Handle<Event> {
    Context* context = current;
    Mark mark{};
    // When the stream reached it. An event without timing has none.
    std::shared_ptr<std::chrono::steady_clock::time_point> time;
};

static Stream* create_stream() {
    auto stream = new Stream;
    stream->queue->context = current;
    Lock{queues}, running.insert(stream->queue);
    std::thread(serve, stream->queue).detach();
    return stream;
}

Stream* or_default(Stream* stream) {
    if (stream) return stream;
    std::call_once(current->has_default_stream, [] { current->default_stream = create_stream(); });
    return current->default_stream;
}

Context* context_of(Stream* stream) { return Stream::exists(stream) ? stream->queue->context : nullptr; }

void enqueue(Stream* stream, std::function<void()> work) {
    Lock lock(queues);
    stream->queue->work.push_back(std::move(work));
    stream->queue->enqueued++;
    stream->queue->wake.notify_one();
}

void drain(Stream* stream) {
    Lock lock(queues);
    stream->end().wait(lock);
}

void drain(Context* context) {
    Lock lock(queues);
    std::vector<Mark> ends;
    for (auto& queue : running)
        if (queue->context == context) ends.push_back({queue, queue->enqueued});
    for (auto& end : ends) end.wait(lock);
}

Code cuStreamCreate(Stream** stream, unsigned flags) {
    ENTER;
    REQUIRE(flags == 1, InvalidValue);
    return *stream = create_stream(), Success;
}

Code cuStreamSynchronize(Stream* stream) {
    ENTER;
    stream = or_default(stream);
    REQUIRE(Stream::exists(stream), InvalidHandle);
    drain(stream);
    return stream->queue->context->lost;
}

Code cuStreamDestroy_v2(Stream* stream) {
    ENTER_IF(false);
    REQUIRE(Stream::exists(stream), InvalidHandle);
    Lock{queues}, stream->queue->closed = true;
    stream->queue->wake.notify_one();
    return delete stream, Success;
}

Code cuEventCreate(Event** event, unsigned flags) {
    ENTER;
    REQUIRE(flags < 4, InvalidValue);
    *event = new Event;
    if (!(flags & 2)) (*event)->time = std::make_shared<std::chrono::steady_clock::time_point>();
    return Success;
}

Code cuEventRecord(Event* event, Stream* stream) {
    ENTER;
    REQUIRE(Event::exists(event) && event->context == context_of(stream), InvalidHandle);
    if (auto time = event->time) enqueue(stream, [time] { *time = std::chrono::steady_clock::now(); });
    Lock lock(queues);
    return event->mark = stream->end(), Success;
}

Code cuEventElapsedTime(float* milliseconds, Event* from, Event* to) {
    ENTER;
    for (Event* event : {from, to}) {
        REQUIRE(Event::exists(event) && event->time && event->mark.queue, InvalidHandle);
        if (Lock{queues}, !event->mark.reached()) return NotReady;
    }
    return *milliseconds = std::chrono::duration<float, std::milli>(*to->time - *from->time).count(), Success;
}

// The real driver finds the context from the event, so this needs no current one.
Code cuEventQuery(Event* event) {
    ENTER_IF(false);
    REQUIRE(Event::exists(event), InvalidHandle);
    if (lose.fires()) event->context->lost = LaunchFailed;
    bool reached = (Lock{queues}, event->mark.reached());
    PASS(event->context->lost);
    if (!reached) std::this_thread::yield();
    return reached ? Success : NotReady;
}

Code cuEventDestroy_v2(Event* event) {
    ENTER_IF(false);
    REQUIRE(Event::exists(event), InvalidHandle);
    return delete event, Success;
}
