#include "check.h"
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>

static void open_host(const char *settings) { OK(stowage_open("host", 0, settings, &device)); }

static void on_eight_threads(void *(*work)(void *)) {
    pthread_t threads[8];
    for (size_t i = 0; i < 8; i++) CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    for (size_t i = 0; i < 8; i++) CHECK(!pthread_join(threads[i], NULL));
}

static void bad_arguments_name_their_cause(void) {
    FAILS(stowage_open("host", -1, NULL, &device), INVALID_INPUT, "-1; the valid ordinals are 0");
    FAILS(stowage_open("host", 1, NULL, &device), INVALID_INPUT, "valid ordinals are 0");
    FAILS(stowage_open("metal", 0, NULL, &device), INVALID_INPUT, "cuda, host");
    FAILS(stowage_open("opencl", 0, NULL, &device), UNSUPPORTED, "addresses");
    FAILS(stowage_open(NULL, 0, NULL, &device), INVALID_INPUT, "`backend` is null");
    FAILS(stowage_open("host", 0, "limt=1", &device), INVALID_INPUT, "limt");
    FAILS(stowage_open("host", 0, "\xff", &device), INVALID_INPUT, "UTF-8");
    FAILS(stowage_free(device, NULL), INVALID_INPUT, "`device` is null");
    open_host(NULL);
    void *address = &address;
    FAILS(stowage_allocate(device, 1, NULL, NULL), INVALID_INPUT, "`address` is null");
    FAILS(stowage_allocate(device, 1, address, &address), INVALID_INPUT, "no streams");
    CHECK(!address && stowage_allocate(device, SIZE_MAX, NULL, &address) == STOWAGE_STATUS_TOO_LARGE);
    StowageRequest request = {.struct_size = sizeof request, .size = 1, .alignment = 3};
    FAILS(stowage_allocate_with(device, &request, &address), INVALID_INPUT, "power of two");
    request.flags = 64;
    FAILS(stowage_allocate_with(device, &request, &address), INVALID_INPUT, "0x40");
    CHECK(stats().allocations == 0);
}

static void a_foreign_or_repeated_free_harms_nothing(void) {
    open_host(NULL);
    char *kept = allocate(4096, NULL), *freed = allocate(4096, NULL);
    OK(stowage_free(device, freed));
    FAILS(stowage_free(device, freed), UNKNOWN_ADDRESS, "freed already");
    FAILS(stowage_free(device, kept + 64), UNKNOWN_ADDRESS, "0x");
    FAILS(stowage_free(device, &kept), UNKNOWN_ADDRESS, "0x");
    FAILS(stowage_use_on(device, freed, NULL), UNKNOWN_ADDRESS, "0x");
    CHECK(stats().refused_frees == 3 && stats().live_bytes == 4096);
    CHECK(allocate(4096, NULL) != allocate(4096, NULL));
}

static void structs_may_be_older_or_newer(void) {
    open_host(NULL);
    void *address;
    StowageRequest older = {.struct_size = offsetof(StowageRequest, flags), .size = 100,
                            .alignment = 1 << 16, .flags = 64};
    OK(stowage_allocate_with(device, &older, &address));
    CHECK((uintptr_t)address % (1 << 16) == 0);
    struct { StowageRequest known; uint64_t later; } newer = {{.struct_size = sizeof newer}, 0};
    OK(stowage_allocate_with(device, &newer.known, &address));
    newer.later = 1;
    FAILS(stowage_allocate_with(device, &newer.known, &address), INVALID_INPUT, "lacks");

    StowageStats few = {.struct_size = offsetof(StowageStats, allocations), .allocations = 77};
    OK(stowage_stats(device, &few));
    CHECK(few.live_bytes == 100 && few.allocations == 77);
    struct { StowageStats known; uint64_t later; } many = {{.struct_size = sizeof many}, 77};
    OK(stowage_stats(device, &many.known));
    CHECK(many.known.allocations == 1 && many.later == 0 && many.known.struct_size == sizeof many);
    few.struct_size = 0;
    FAILS(stowage_stats(device, &few), INVALID_INPUT, "struct_size");
}

static void *empty_buffers(void *unused) {
    StowageRequest request = {.struct_size = sizeof request, .alignment = 4096};
    for (int i = 0; i < 1000; i++) {
        void *address = allocate(0, NULL);
        OK(stowage_free(device, address));
        OK(stowage_allocate_with(device, &request, &address));
        OK(stowage_free(device, address));
    }
    return unused;
}

static void empty_buffers_touch_nothing(void) {
    open_host(NULL);
    on_eight_threads(empty_buffers);
    StowageStats now = stats();
    CHECK(!now.allocations && !now.driver_calls && !now.peak_held_bytes && !now.refused_frees);
}

static void *fill_and_fail(void *number) {
    char words[32], *held[64], mark = (char)(size_t)number;
    CHECK(!*stowage_last_error());
    snprintf(words, sizeof words, "at %#x:", 16 + mark);
    FAILS(stowage_free(device, (char *)number + 16), UNKNOWN_ADDRESS, words);
    for (int round = 0; round < 200; round++) {
        for (int i = 0; i < 64; i++) memset(held[i] = allocate(i * 40 + 1, NULL), mark, i * 40 + 1);
        for (int i = 0; i < 64; i++) {
            CHECK(held[i][0] == mark && held[i][i * 40] == mark);
            OK(stowage_free(device, held[i]));
        }
    }
    CHECK(strstr(stowage_last_error(), words));
    return NULL;
}

static void threads_keep_their_own_memory_and_errors(void) {
    open_host(NULL);
    on_eight_threads(fill_and_fail);
    CHECK(stats().allocations == 8 * 200 * 64 && !stats().live_buffers);
    OK(stowage_trim(device, 0));
    OK(stowage_reset_peaks(device));
    CHECK(!stats().held_bytes && !stats().peak_live_bytes);
}

static void the_environment_applies(void) {
    CHECK(!setenv("STOWAGE_CONF", "limit=8MiB,debug=1,record=trace.csv", 1));
    open_host(NULL);
    CHECK(stats().limit_bytes == 8 * MIB);
    char *overrun = allocate(100, NULL);
    overrun[100] ^= 1;
    CHECK(stowage_free(device, overrun) == STOWAGE_STATUS_CORRUPTION);
    CHECK(!stats().live_buffers && !access("trace.csv", R_OK));
}

static void a_shared_device_keeps_its_first_settings(void) {
    StowageDevice *again;
    OK(stowage_open_shared("host", 0, "limit=8MiB", &device));
    OK(stowage_open_shared("HOST", 0, NULL, &again));
    CHECK(!strcmp(stowage_backend(device), "host"));
    CHECK(again == device && stats().limit_bytes == 8 * MIB);
    FAILS(stowage_open_shared("host", 0, "limit=9MiB", &again), INVALID_INPUT, "limit=8MiB");
    FAILS(stowage_close(device), INVALID_INPUT, "never closed");
}

static void *late;

static void free_late(void) {
    OK(stowage_free(device, late));
    FAILS(stowage_free(device, late), UNKNOWN_ADDRESS, "thread was ending");
    OK(stowage_close(device));
}

static void frees_at_exit_are_safe(void) {
    open_host(NULL);
    late = allocate(MIB, NULL);
    CHECK(!atexit(free_late));
    FAILS(stowage_close(device), INVALID_INPUT, "stays open");
}

static void a_budget_has_its_own_limit_which_can_move(void) {
    StowageDevice *budget, *nested;
    void *address;
    OK(stowage_open("host", 0, "limit=64MiB,debug=true,retry_timeout=1h", &device));
    OK(stowage_open_budget(device, "draft", 8 << 20, &budget));
    FAILS(stowage_open_budget(budget, "inner", 1 << 20, &nested), INVALID_INPUT, "not of a budget");
    FAILS(stowage_allocate(budget, 9 << 20, NULL, &address), TOO_LARGE, "\"draft\"");
    OK(stowage_set_limit(budget, 16 << 20));
    OK(stowage_allocate(budget, 9 << 20, NULL, &address));
    FAILS(stowage_set_limit(device, 4 << 20), OUT_OF_MEMORY, "still held");

    /* With the hour's timeout, only the flag lets this return. */
    void *second;
    StowageRequest request = {sizeof request, 9 << 20, 0, NULL, STOWAGE_NO_WAIT_FOR_THREADS, NULL};
    FAILS(stowage_allocate_with(budget, &request, &second), OUT_OF_MEMORY, "too much is live");

    ((char *)address)[9 << 20] = 1;
    FAILS(stowage_free(budget, address), CORRUPTION, "overrun");
    OK(stowage_close(budget));
    OK(stowage_set_limit(device, 4 << 20));
    CHECK(stats().limit_bytes == 4 << 20);
    OK(stowage_close(device));
}

static sem_t forking;

static void linger(void) {
    CHECK(!sem_post(&forking));
    usleep(200000);
}

static void *share_during_the_fork(void *unused) {
    CHECK(!sem_wait(&forking));
    OK(stowage_open_shared("host", 0, NULL, &device));
    return unused;
}

static void a_child_can_share_a_device_that_was_being_opened_at_the_fork(void) {
    /* Handlers run newest first, so this one runs once the library's has taken its locks. */
    CHECK(!sem_init(&forking, 0, 0) && !pthread_atfork(linger, NULL, NULL));
    open_host(NULL);
    OK(stowage_close(device));
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, share_during_the_fork, NULL));
    pid_t child = fork();
    if (!child) {
        alarm(30);
        OK(stowage_open_shared("host", 0, NULL, &device));
        OK(stowage_free(device, allocate(MIB, NULL)));
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && !status && !pthread_join(thread, NULL));
}

static void hold_idle_memory(StowageDevice *holder) {
    device = holder;
    OK(stowage_free(device, allocate(8 * MIB, NULL)));
}

static void await_no_memory(StowageDevice *holder) {
    alarm(60);
    for (device = holder; stats().held_bytes;) usleep(1000);
}

static void a_shared_host_gives_idle_memory_back_and_so_do_its_budgets_and_children(void) {
    StowageDevice *shared, *budget;
    OK(stowage_open_shared("host", 0, NULL, &shared));
    OK(stowage_open_budget(shared, "model", 64 * MIB, &budget));
    pid_t child = fork();
    hold_idle_memory(shared);
    hold_idle_memory(budget);
    await_no_memory(shared);
    await_no_memory(budget);
    int status;
    CHECK(!child || (waitpid(child, &status, 0) == child && !status));
}

static void a_default_idle_timeout_yields_to_the_settings(void) {
    const char *settings[] = {"idle_timeout=none", "idle_timeout=1h", "preallocate=16MiB", ""};
    StowageDevice *devices[4];
    for (int i = 0; i < 4; i++) {
        open_host(settings[i]);
        hold_idle_memory(devices[i] = device);
        OK(stowage_set_default_idle_timeout(device, 1));
    }
    await_no_memory(devices[3]);
    for (int i = 0; i < 3; i++) {
        device = devices[i];
        CHECK(stats().held_bytes);
    }
}

static void add_weights(void *sum, const char *name, uint64_t bytes, uint64_t buffers) {
    if (!strcmp(name, "weights")) *(uint64_t *)sum += bytes * buffers;
}

static void a_charge_takes_room_and_holders_are_listed(void) {
    open_host("limit=8MiB,retry_timeout=0");
    StowageCharge *charge;
    StowageRequest request = {.struct_size = sizeof request, .size = 3 * MIB, .name = "weights"};
    void *address;
    uint64_t sum = 0;
    OK(stowage_charge(device, 6 * MIB, &charge));
    CHECK(stowage_allocate_with(device, &request, &address) == STOWAGE_STATUS_OUT_OF_MEMORY);
    OK(stowage_charge_release(charge));
    OK(stowage_allocate_with(device, &request, &address));
    CHECK(stowage_charge(device, 6 * MIB, &charge) == STOWAGE_STATUS_OUT_OF_MEMORY && !charge);
    OK(stowage_holders(device, add_weights, &sum));
    CHECK(sum == 3 * MIB);
    FAILS(stowage_holders(device, NULL, NULL), INVALID_INPUT, "`visit` is null");
}

int main(int argc, char **argv) {
    CASE(bad_arguments_name_their_cause)
    CASE(a_foreign_or_repeated_free_harms_nothing)
    CASE(structs_may_be_older_or_newer)
    CASE(empty_buffers_touch_nothing)
    CASE(threads_keep_their_own_memory_and_errors)
    CASE(the_environment_applies)
    CASE(a_shared_device_keeps_its_first_settings)
    CASE(a_child_can_share_a_device_that_was_being_opened_at_the_fork)
    CASE(a_budget_has_its_own_limit_which_can_move)
    CASE(a_shared_host_gives_idle_memory_back_and_so_do_its_budgets_and_children)
    CASE(a_default_idle_timeout_yields_to_the_settings)
    CASE(a_charge_takes_room_and_holders_are_listed)
    CASE(frees_at_exit_are_safe)
    return 2;
}
