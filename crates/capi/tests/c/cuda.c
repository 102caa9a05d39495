/* Runs on the stand-in driver. */
#include "check.h"
#include <stand_in.h>
#include <sys/socket.h>
#include <sys/wait.h>

int cuDevicePrimaryCtxRetain(void **context, int device);
int cuDeviceGet(int *device, int ordinal);
int cuCtxSetCurrent(void *context);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamDestroy_v2(void *stream);
int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, void **graph);
int cuMemsetD8Async(void *address, unsigned char value, size_t size, void *stream);
int cuMemcpyAsync(void *to, const void *from, size_t size, void *stream);
int cuCtxSynchronize(void);

static void *create_stream(void) {
    void *stream;
    CHECK(!cuStreamCreate(&stream, 1));
    return stream;
}

/* Only one buffer of 6 MiB fits. */
static void open_cuda(void) {
    void *context;
    int first;
    OK(stowage_open("cuda", 0, "limit=8MiB,retry_timeout=20ms", &device));
    CHECK(!cuDeviceGet(&first, 0));
    CHECK(!cuDevicePrimaryCtxRetain(&context, first) && !cuCtxSetCurrent(context));
}

static void *busy_buffer(void *owner, void *user) {
    void *address = allocate(6 * MIB, owner);
    stand_in_stall(user, 1);
    CHECK(!cuMemsetD8Async(address, 1, 6 * MIB, user));
    return address;
}

static void close_cleanly(void) {
    OK(stowage_close(device));
    CHECK(!stand_in_violations() && !stand_in_used_bytes(0));
}

static void unknown_ordinals_list_the_valid_ones(void) {
    int count;
    OK(stowage_device_count("cuda", &count));
    FAILS(stowage_open("cuda", count, NULL, &device), INVALID_INPUT, "ordinals are 0, 1");
}

static uint64_t stream_calls(void) {
    const char *names[] = {"cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuStreamIsCapturing",
                           "cuThreadExchangeStreamCaptureMode", "cuStreamGetId", "cuEventRecord"};
    uint64_t calls = 0;
    for (size_t at = 0; at < sizeof names / sizeof *names; at++) calls += stand_in_calls(names[at]);
    return calls;
}

static void a_warm_allocation_makes_two_driver_calls_and_its_free_none(void) {
    open_cuda();
    void *stream = create_stream();
    OK(stowage_free(device, allocate(MIB, stream)));
    uint64_t before = stream_calls();
    void *address = allocate(MIB, stream);
    CHECK(stream_calls() == before + 2);
    OK(stowage_free(device, address));
    CHECK(stream_calls() == before + 2);
    /* A driver that wants a current context gets one. */
    stand_in_fail("cuStreamIsCapturing", 201, 0, 1);
    OK(stowage_free(device, allocate(MIB, stream)));
    OK(stowage_retire_stream(device, stream));
    close_cleanly();
}

static void a_declared_stream_holds_memory_back(void) {
    open_cuda();
    void *other = create_stream(), *address = busy_buffer(NULL, other);
    OK(stowage_use_on(device, address, other));
    OK(stowage_free(device, address));
    CHECK(stowage_allocate(device, 6 * MIB, NULL, &address) == STOWAGE_STATUS_OUT_OF_MEMORY);
    stand_in_stall(other, 0);
    OK(stowage_free(device, allocate(6 * MIB, NULL)));
    close_cleanly();
}

static void a_stream_reuses_its_own_memory_at_once(void) {
    open_cuda();
    void *stream = create_stream(), *address = busy_buffer(stream, stream);
    OK(stowage_free(device, address));
    CHECK(allocate(6 * MIB, stream) == address);
    OK(stowage_free(device, address));
    OK(stowage_retire_stream(device, stream));
    /* The same handle is now another stream to the pool. */
    CHECK(stowage_allocate(device, 6 * MIB, stream, &address) == STOWAGE_STATUS_OUT_OF_MEMORY);
    stand_in_stall(stream, 0);
    OK(stowage_retire_stream(device, stream));
    CHECK(!cuStreamDestroy_v2(stream));
    OK(stowage_free(device, allocate(6 * MIB, NULL)));
    close_cleanly();
}

static void a_reused_handle_inherits_nothing(void) {
    open_cuda();
    void *stream = create_stream(), *address;
    OK(stowage_free(device, allocate(MIB, stream)));
    CHECK(!cuStreamDestroy_v2(stream) && create_stream() == stream);
    FAILS(stowage_allocate(device, MIB, stream, &address), INVALID_INPUT, "stowage_retire_stream");
    OK(stowage_retire_stream(device, stream));
    OK(stowage_free(device, allocate(MIB, stream)));
    close_cleanly();
}

static void a_captured_stream_is_refused(void) {
    open_cuda();
    void *stream = create_stream(), *address, *graph;
    OK(stowage_free(device, allocate(MIB, stream)));
    CHECK(!cuStreamBeginCapture_v2(stream, 0));
    FAILS(stowage_allocate(device, MIB, stream, &address), UNSUPPORTED, "captured");
    CHECK(!cuStreamEndCapture(stream, &graph));
    OK(stowage_free(device, allocate(MIB, stream)));
    close_cleanly();
}

static void frees_after_the_driver_has_shut_down_are_safe(void) {
    enum { DEINITIALIZED = 4 };
    open_cuda();
    void *plain = allocate(MIB, NULL), *shared = allocate(MIB, NULL);
    OK(stowage_use_on(device, shared, create_stream()));
    stand_in_lose(0, DEINITIALIZED);
    StowageStatus status = stowage_free(device, shared);
    CHECK(status == STOWAGE_STATUS_OK || status == STOWAGE_STATUS_DEVICE_LOST);
    status = stowage_free(device, plain);
    CHECK(status == STOWAGE_STATUS_OK || status == STOWAGE_STATUS_DEVICE_LOST);
    CHECK(!stats().live_buffers);
    OK(stowage_close(device));
}

static int ends_are(char *address, size_t size, char value) {
    char ends[2];
    CHECK(!cuMemcpyAsync(ends, address, 1, NULL) && !cuMemcpyAsync(ends + 1, address + size - 1, 1, NULL));
    CHECK(!cuCtxSynchronize());
    return ends[0] == value && ends[1] == value;
}

/* It ends without closing the second buffer, which must give that back all the same. */
static void overwrite_two_imports(int socket) {
    open_cuda();
    for (int count = 0; count < 2; count++) {
        void *address;
        size_t size;
        StowageImport *imported;
        OK(stowage_import(device, socket, &address, &size, &imported));
        CHECK(size == 256 && ends_are(address, size, 7) && !cuMemsetD8Async(address, 8, size, NULL));
        CHECK(!cuCtxSynchronize());
        if (count == 0) OK(stowage_import_close(imported));
    }
    char byte = 0;
    CHECK(write(socket, &byte, 1) == 1 && read(socket, &byte, 1) == 1);
    _exit(stand_in_violations());
}

static void another_process_gets_the_very_buffer_mapped_or_not(void) {
    int sockets[2], status;
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    if (!fork()) close(sockets[0]), overwrite_two_imports(sockets[1]);
    close(sockets[1]);
    open_cuda();
    void *buffers[4];
    for (int at = 0; at < 4; at++) {
        StowageRequest request = {sizeof request, 256, 0, NULL, at < 2 ? STOWAGE_UNMAPPED : 0, NULL};
        OK(stowage_allocate_with(device, &request, &buffers[at]));
        CHECK(!cuMemsetD8Async(buffers[at], at % 2 ? 7 : 6, 256, NULL));
    }
    FAILS(stowage_export(device, buffers[1], -1), INVALID_INPUT, "negative");
    FAILS(stowage_export(device, (char *)buffers[1] + 1, sockets[0]), UNKNOWN_ADDRESS, "no live");
    OK(stowage_export(device, buffers[1], sockets[0]));
    OK(stowage_export(device, buffers[3], sockets[0]));
    char byte;
    CHECK(read(sockets[0], &byte, 1) == 1);
    for (int at = 0; at < 4; at++) {
        CHECK(ends_are(buffers[at], 256, at % 2 ? 8 : 6));
        OK(stowage_free(device, buffers[at]));
    }
    CHECK(stats().live_bytes == 256);
    CHECK(write(sockets[0], &byte, 1) == 1 && wait(&status) > 0 && status == 0);
    for (int tries = 0; stats().live_buffers; tries++) CHECK(tries < 60000 && !usleep(1000));
    OK(stowage_trim(device, 0));
    close_cleanly();
}

int main(int argc, char **argv) {
    CASE(unknown_ordinals_list_the_valid_ones)
    CASE(a_warm_allocation_makes_two_driver_calls_and_its_free_none)
    CASE(a_declared_stream_holds_memory_back)
    CASE(a_stream_reuses_its_own_memory_at_once)
    CASE(a_reused_handle_inherits_nothing)
    CASE(another_process_gets_the_very_buffer_mapped_or_not)
    CASE(a_captured_stream_is_refused)
    CASE(frees_after_the_driver_has_shut_down_are_safe)
    return 2;
}
