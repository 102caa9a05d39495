// Runs all-MiniLM-L6-v2, whose path is the argument, on the built-in arena and on Stowage.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <vector>

#include "stowage_ort.h"

namespace {

struct Shape {
    int64_t batch, length;
};

const Shape kShapes[] = {{8, 128}, {8, 128}, {8, 128}, {1, 16},  {4, 64}, {8, 256},
                         {2, 384}, {16, 96}, {3, 200}, {8, 256}, {1, 32}};
constexpr double kMiB = 1 << 20;
constexpr int kRounds = 5;

void require(bool holds, const char *failure) {
    if (!holds) throw std::runtime_error(failure);
}

// An environment that is served by a device of its own.
struct Host {
    explicit Host(const char *settings) {
        if (stowage_open("host", 0, settings, &device)) require(false, stowage_last_error());
        Ort::ThrowOnError(stowage_ort_register(&Ort::GetApi(), env, device));
    }

    StowageStats stats() const {
        StowageStats now{};
        now.struct_size = sizeof now;
        require(!stowage_stats(device, &now), "there are no statistics");
        return now;
    }

    Ort::Session load(const char *model, bool on_stowage, bool patterns) {
        Ort::SessionOptions options;
        options.SetIntraOpNumThreads(1);
        if (!patterns) options.DisableMemPattern();
        if (on_stowage) options.AddConfigEntry("session.use_env_allocators", "1");
        return Ort::Session(env, model, options);
    }

    void close() {
        require(!stats().refused_frees, "a free was refused");
        require(!stowage_close(device), "buffers outlived their session");
    }

    Ort::Env env{ORT_LOGGING_LEVEL_FATAL};
    StowageDevice *device;
};

Ort::MemoryInfo cpu() { return Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault); }

std::vector<float> run(Ort::Session &session, Shape shape) {
    const int64_t dimensions[] = {shape.batch, shape.length};
    const size_t count = shape.batch * shape.length;
    std::vector<int64_t> tokens(count), mask(count, 1), types(count, 0);
    for (size_t at = 0; at < count; at++) tokens[at] = 1000 + at * 7919 % 20000;
    std::vector<Ort::Value> inputs;
    for (auto *data : {&tokens, &mask, &types})
        inputs.push_back(Ort::Value::CreateTensor(cpu(), data->data(), count, dimensions, 2));
    const char *names[] = {"input_ids", "attention_mask", "token_type_ids", "last_hidden_state"};
    auto output = session.Run(Ort::RunOptions{}, names, inputs.data(), 3, names + 3, 1);
    const float *start = output[0].GetTensorData<float>();
    return {start, start + output[0].GetTensorTypeAndShapeInfo().GetElementCount()};
}

// The sum over the shapes of each one's best processor time. The sessions take turns to go first.
std::pair<double, double> race(Ort::Session &first, Ort::Session &second) {
    Ort::Session *sessions[] = {&first, &second};
    double totals[2] = {};
    std::vector<double> best[2];
    for (auto &times : best) times.assign(std::size(kShapes), 1e9);
    for (int round = 0; round < kRounds; round++)
        for (size_t at = 0; at < std::size(kShapes); at++)
            for (int side : {round % 2, 1 - round % 2}) {
                const std::clock_t start = std::clock();
                run(*sessions[side], kShapes[at]);
                const double took = double(std::clock() - start) / CLOCKS_PER_SEC;
                best[side][at] = std::min(best[side][at], took);
            }
    for (int side : {0, 1})
        for (double time : best[side]) totals[side] += time;
    return {totals[0], totals[1]};
}

void compare(const char *model, bool patterns) {
    Host host("");
    {
        auto arena = host.load(model, false, patterns), ours = host.load(model, true, patterns);
        for (Shape shape : kShapes)
            require(run(arena, shape) == run(ours, shape), "the outputs differ");
        const StowageStats stats = host.stats();
        require(stats.allocations > 100, "the session did not use Stowage");
        const double requested = stats.peak_live_bytes, held = stats.peak_held_bytes;
        const double arena_held =
            std::stod(Ort::Allocator(arena, cpu()).GetStats().GetValue("TotalAllocated"));
        const auto [arena_time, our_time] = race(arena, ours);
        std::printf("| %s | %.1f | %.2fx | %.2fx | %.0f | %.0f | %.3f |\n", patterns ? "on" : "off",
                    requested / kMiB, arena_held / requested, held / requested, arena_time * 1e3,
                    our_time * 1e3, our_time / arena_time);
        require(held <= 1.1 * requested, "Stowage held over 1.1x the requested bytes");
    }
    host.close();
}

void recover_from_the_limit(const char *model) {
    Host host("limit=64MiB");
    {
        auto session = host.load(model, true, true);
        const auto before = run(session, {1, 16});
        std::string error;
        try {
            run(session, {16, 384});
        } catch (const Ort::Exception &thrown) {
            error = thrown.what();
        }
        require(error.find("limit") != std::string::npos, "the limit gave no error that names it");
        require(run(session, {1, 16}) == before, "the run after the error differs");
    }
    host.close();
}

}  // namespace

int main(int argc, char **argv) try {
    require(argc == 2, "give the model's path");
    std::puts("| Memory patterns | Requested MiB | Arena holds | Stowage holds | Arena ms "
              "| Stowage ms | Time ratio |\n|---|---|---|---|---|---|---|");
    compare(argv[1], true);
    compare(argv[1], false);
    recover_from_the_limit(argv[1]);
} catch (const std::exception &error) {
    std::fprintf(stderr, "failed: %s\n", error.what());
    return 1;
}
