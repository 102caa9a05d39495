/* What servers use, on the host and the stand-in driver. */
#include "check.h"
#include <pthread.h>
#include <stand_in.h>
#include <sys/wait.h>

int cuDevicePrimaryCtxRetain(void **context, int device);
int cuDeviceGet(int *device, int ordinal);
int cuCtxSetCurrent(void *context);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, void **graph);
int cuStreamSynchronize(void *stream);
int cuMemcpyAsync(void *to, const void *from, size_t size, void *stream);
int cuMemsetD8Async(void *address, unsigned char value, size_t size, void *stream);

#define REQUEST(...) (&(StowageRequest){.struct_size = sizeof(StowageRequest), __VA_ARGS__})

static void open_host(void) { OK(stowage_open("host", 0, "limit=8MiB,retry_timeout=1ms", &device)); }

static void *open_cuda(void) {
    void *context, *stream;
    int first;
    OK(stowage_open("cuda", 0, "limit=16MiB,retry_timeout=20ms", &device));
    CHECK(!cuDeviceGet(&first, 0));
    CHECK(!cuDevicePrimaryCtxRetain(&context, first) && !cuCtxSetCurrent(context));
    CHECK(!cuStreamCreate(&stream, 1));
    return stream;
}

static void a_buffer_grows_in_place_under_the_limit(void) {
    StowageGrowable *cache, *fork;
    void *other;
    open_host();
    FAILS(stowage_growable_create(device, REQUEST(.size = 0), &cache), INVALID_INPUT, "capacity");
    OK(stowage_growable_create(device, REQUEST(.size = 64 * MIB, .name = "cache"), &cache));
    char *bytes = stowage_growable_address(cache);
    OK(stowage_growable_resize(cache, 1));
    bytes[0] = 7;
    OK(stowage_growable_prepare(cache, MIB));
    OK(stowage_growable_admit(cache, 6 * MIB));
    FAILS(stowage_allocate(device, 4 * MIB, NULL, &other), OUT_OF_MEMORY, "cache");
    OK(stowage_growable_resize(cache, 6 * MIB));
    memset(bytes + 1, 1, 6 * MIB - 1);
    CHECK(bytes[0] == 7);
    FAILS(stowage_growable_resize(cache, 9 * MIB), TOO_LARGE, "limit");
    OK(stowage_growable_fork(cache, MIB, NULL, &fork));
    CHECK(*(char *)stowage_growable_address(fork) == 7);
    FAILS(stowage_growable_resize(NULL, 1), INVALID_INPUT, "null");
    OK(stowage_growable_destroy(fork));
    OK(stowage_growable_destroy(cache));

    OK(stowage_growable_create(device, REQUEST(.size = 64 * MIB, .flags = STOWAGE_ZEROED), &cache));
    bytes = (char *)stowage_growable_address(cache) + 40 * MIB;
    for (int turn = 0; turn < 2; turn++) {
        OK(stowage_growable_back(cache, 40 * MIB, 6 * MIB));
        CHECK(bytes[5] == 0);
        bytes[5] = 1;
        OK(stowage_growable_release(cache, 40 * MIB, 6 * MIB));
    }
    FAILS(stowage_growable_back(cache, 1, (size_t)-1), TOO_LARGE, "capacity");
    allocate(4 * MIB, NULL);
    OK(stowage_growable_destroy(cache));
}

static void a_fork_shares_pages_which_wait_for_declared_streams(void) {
    StowageGrowable *cache, *fork;
    void *stream = open_cuda(), *other;
    OK(stowage_growable_create(device, REQUEST(.size = 64 * MIB), &cache));
    OK(stowage_growable_resize(cache, 12 * MIB));
    OK(stowage_growable_fork(cache, 12 * MIB, NULL, &fork));
    OK(stowage_growable_resize(fork, 14 * MIB));
    CHECK(stand_in_used_bytes(0) == 14 * MIB);
    OK(stowage_growable_use_on(fork, stream));
    stand_in_stall(stream, 1);
    CHECK(!cuMemsetD8Async((char *)stowage_growable_address(fork) + 12 * MIB, 1, MIB, stream));
    OK(stowage_growable_destroy(cache));
    OK(stowage_growable_destroy(fork));
    FAILS(stowage_allocate(device, 8 * MIB, NULL, &other), OUT_OF_MEMORY, "");
    stand_in_stall(stream, 0);
    OK(stowage_trim(device, 0));
    CHECK(!stand_in_used_bytes(0));
    CHECK(!stand_in_violations());
}

static void blocks_count_their_references(void) {
    StowageBlocks *blocks;
    uint32_t ids[3];
    void *addresses[3];
    open_host();
    OK(stowage_blocks_create(device, REQUEST(.size = 4096), 2, &blocks));
    OK(stowage_blocks_take(blocks, 3, ids, addresses));
    CHECK(ids[2] == 2 && (char *)addresses[1] - (char *)addresses[0] == 4096);
    OK(stowage_blocks_retain(blocks, 2));
    OK(stowage_blocks_use_on(blocks, 2, NULL));
    OK(stowage_blocks_release(blocks, 2));
    CHECK(stats().live_buffers == 2);
    OK(stowage_blocks_release(blocks, 2));
    CHECK(stats().live_buffers == 1);
    FAILS(stowage_blocks_release(blocks, 2), INVALID_INPUT, "no live block");
    FAILS(stowage_blocks_take(blocks, SIZE_MAX, ids, addresses), TOO_LARGE, "never fit");
    OK(stowage_blocks_destroy(blocks));
    CHECK(!stats().live_buffers);
}

static void an_admission_serves_on_a_full_device(void) {
    StowageAdmission *admission;
    void *first, *second;
    open_host();
    OK(stowage_admit(device, REQUEST(.size = 8 * MIB), &admission));
    FAILS(stowage_allocate(device, MIB, NULL, &first), OUT_OF_MEMORY, "");
    OK(stowage_admission_allocate(device, admission, 5 * MIB, &first));
    FAILS(stowage_admission_allocate(device, admission, 5 * MIB, &second), OUT_OF_MEMORY, "admit");
    OK(stowage_free(device, first));
    OK(stowage_admission_allocate(device, admission, 8 * MIB, &second));
    OK(stowage_admission_destroy(admission));
    memset(second, 1, 8 * MIB);
    OK(stowage_free(device, second));
    CHECK(!stats().live_bytes);
}

static void a_budget_sleeps_and_wakes(void) {
    StowageDevice *model;
    void *weights, *other;
    open_host();
    FAILS(stowage_sleep(device, 1), INVALID_INPUT, "sleepable");
    OK(stowage_open_sleepable_budget(device, "model", 8 * MIB, &model));
    OK(stowage_allocate(model, 6 * MIB, NULL, &weights));
    memset(weights, 7, 6 * MIB);
    OK(stowage_sleep(model, 1));
    FAILS(stowage_allocate(model, 1, NULL, &other), ASLEEP, "asleep");
    other = allocate(6 * MIB, NULL);
    FAILS(stowage_wake(model), OUT_OF_MEMORY, "model");
    OK(stowage_free(device, other));
    OK(stowage_wake(model));
    CHECK(((char *)weights)[6 * MIB - 1] == 7);
    OK(stowage_sleep(model, 0));
    OK(stowage_free(model, weights));
    OK(stowage_close(model));
}

static void captures_allocate_from_one_pool(void) {
    StowageGraphPool *pools[2] = {NULL, NULL};
    void *stream = open_cuda(), *scratch[2], *graph, *other;
    FAILS(stowage_graph_pool_end(device, stream, &pools[0]), INVALID_INPUT, "no graph");
    for (int turn = 0; turn < 2; turn++) {
        OK(stowage_graph_pool_begin(device, stream, pools[0]));
        FAILS(stowage_graph_pool_begin(device, stream, NULL), INVALID_INPUT, "none open");
        CHECK(!cuStreamBeginCapture_v2(stream, 0));
        scratch[turn] = allocate(12 * MIB, stream);
        CHECK(!cuMemsetD8Async(scratch[turn], 1, 12 * MIB, stream));
        OK(stowage_free(device, scratch[turn]));
        CHECK(!cuStreamEndCapture(stream, &graph));
        OK(stowage_graph_pool_end(device, stream, &pools[turn]));
    }
    CHECK(scratch[0] == scratch[1]);
    OK(stowage_graph_pool_release(pools[0]));
    FAILS(stowage_allocate(device, 8 * MIB, stream, &other), OUT_OF_MEMORY, "graph");
    OK(stowage_graph_pool_release(pools[1]));
    allocate(8 * MIB, stream);
    CHECK(!stand_in_violations());
}

static StowageGrowable *busy_cache;
static StowageBlocks *busy_blocks;
static StowageAdmission *busy_admission;

static void use_each_handle(void) {
    void *address;
    uint32_t id;
    OK(stowage_blocks_take(busy_blocks, 1, &id, &address));
    OK(stowage_blocks_release(busy_blocks, id));
    if (stowage_admission_allocate(device, busy_admission, 64, &address))
        CHECK(strstr(stowage_last_error(), "forked"));
    OK(stowage_free(device, address));
    for (size_t size = 0; size <= MIB; size += MIB)
        CHECK(!stowage_growable_resize(busy_cache, size) || strstr(stowage_last_error(), "forked"));
}

static void *keep_busy(void *nothing) {
    for (;;) use_each_handle();
    return nothing;
}

static void a_child_never_waits_for_a_handle_that_was_in_use_at_the_fork(void) {
    open_host();
    OK(stowage_growable_create(device, REQUEST(.size = MIB), &busy_cache));
    OK(stowage_blocks_create(device, REQUEST(.size = 64), 8, &busy_blocks));
    OK(stowage_admit(device, REQUEST(.size = MIB), &busy_admission));
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, keep_busy, NULL));
    for (int i = 0, status; i < 100; i++) {
        pid_t child = fork();
        if (!child) {
            alarm(30);
            use_each_handle();
            _exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && !status);
    }
    _exit(0);
}

/* Its kernel copies the first byte of each unit's last part. */
static void run_weights(void *stream) {
    static char data[6][2 * MIB - 4096], output[6];
    StowageWeightPart parts[12];
    StowageWeights *weights;
    FILE *file = fopen("weights", "w");
    CHECK(file && fputs("..abcdef", file) >= 0 && !fclose(file));
    for (size_t unit = 0; unit < 6; unit++) {
        parts[2 * unit] = (StowageWeightPart){unit, sizeof data[unit], data[unit], NULL, 0};
        parts[2 * unit + 1] = (StowageWeightPart){unit, 1, NULL, "weights", 2 + unit};
    }
    OK(stowage_set_limit(device, 6 * MIB));
    FAILS(stowage_weights_create(device, "model", parts + 2, 2, 0, &weights), INVALID_INPUT, "unit 1");
    FAILS(stowage_weights_create(device, "model", NULL, 0, 0, &weights), INVALID_INPUT, "null");
    OK(stowage_weights_create(device, "model", parts, 12, 0, &weights));
    const void *address, *copy;
    StowageUnit *held;
    size_t offset;
    OK(stowage_weights_pin(weights, 3, &copy));
    OK(stowage_weights_offset(weights, 3, 1, &offset));
    CHECK(stream ? ((const char *)copy)[offset] == 'd' : !copy);
    for (size_t use = 0; use < 12; use++) {
        OK(stowage_weights_acquire(weights, use % 6, stream, &address, &held));
        const char *byte = (const char *)address + offset;
        if (stream) CHECK(!cuMemcpyAsync(output + use % 6, byte, 1, stream));
        if (!stream) output[use % 6] = *byte;
        OK(stowage_weights_release(held));
    }
    CHECK(!stream || !cuStreamSynchronize(stream));
    CHECK(!memcmp(output, "abcdef", 6));
    StowageWeightsStats own = {.struct_size = sizeof own};
    OK(stowage_weights_stats(weights, &own));
    CHECK(own.held_bytes > 5 * MIB && own.uploaded_bytes == stats().uploaded_bytes);
    OK(stowage_free(device, allocate(4 * MIB, stream)));
    OK(stowage_weights_trim(weights, 0));
    CHECK(stats().resident_bytes == 0 && !truncate("weights", 2));
    FAILS(stowage_weights_acquire(weights, 0, stream, &address, &held), INVALID_INPUT, "cut short");
    FAILS(stowage_weights_acquire(weights, 6, stream, &address, &held), INVALID_INPUT, "no unit 6");
    CHECK(!address && !held);
    OK(stowage_weights_forget_graphs(weights));
    OK(stowage_weights_destroy(weights));
    CHECK(stats().offloaded_bytes == 0);
}

static void offloaded_weights_pass_through_the_host(void) { open_host(), run_weights(NULL); }

static void offloaded_weights_pass_through_a_stream(void) {
    run_weights(open_cuda());
    CHECK(!stand_in_violations());
}

int main(int argc, char **argv) {
    CASE(a_buffer_grows_in_place_under_the_limit)
    CASE(a_fork_shares_pages_which_wait_for_declared_streams)
    CASE(blocks_count_their_references)
    CASE(an_admission_serves_on_a_full_device)
    CASE(a_budget_sleeps_and_wakes)
    CASE(a_child_never_waits_for_a_handle_that_was_in_use_at_the_fork)
    CASE(offloaded_weights_pass_through_the_host)
    CASE(offloaded_weights_pass_through_a_stream)
    CASE(captures_allocate_from_one_pool)
    return 1;
}
