/* Uses every function, constant and field of the header beside it. */
#include <stowage.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                               \
  if (!(condition)) {                                                                  \
    fprintf(stderr, "line %d: %s; %s\n", __LINE__, #condition, stowage_last_error()); \
    exit(1);                                                                           \
  }
#define OK(call) CHECK((call) == STOWAGE_STATUS_OK)
#define MIB ((size_t)1 << 20)

/* The failures that the host cannot be made to give. */
_Static_assert(STOWAGE_STATUS_DEVICE_LOST == 3 && STOWAGE_STATUS_UNSUPPORTED == 5 &&
                   STOWAGE_STATUS_UNAVAILABLE == 6 && STOWAGE_STATUS_DRIVER == 8 &&
                   STOWAGE_STATUS_INTERNAL == 10,
               "a status has another number");

static StowageStats stats_of(const StowageDevice *device) {
  /* A later library must not write past the struct that this program knows. */
  struct { StowageStats stats; uint64_t guard; } out = {{.struct_size = sizeof(StowageStats)}, 77};
  OK(stowage_stats(device, &out.stats));
  CHECK(out.guard == 77);
  return out.stats;
}

static void allocating(void) {
  StowageDevice *device;
  void *plain, *weights, *refused;
  OK(stowage_open("host", 0, "limit=16MiB,pool=bfc", &device));
  CHECK(strcmp(stowage_backend(device), "host") == 0);
  OK(stowage_allocate(device, 1000, NULL, &plain));
  StowageRequest request = {
      .struct_size = sizeof request, .size = 10 * MIB, .alignment = 4096, .stream = NULL,
      .flags = STOWAGE_LONG_LIVED | STOWAGE_ZEROED | STOWAGE_NO_RETRY, .name = "weights"};
  OK(stowage_allocate_with(device, &request, &weights));
  CHECK((uintptr_t)weights % 4096 == 0 && ((char *)weights)[10 * MIB - 1] == 0);
  CHECK(stowage_allocate_with(device, &request, &refused) == STOWAGE_STATUS_OUT_OF_MEMORY);
  CHECK(refused == NULL && strstr(stowage_last_error(), "weights"));
  CHECK(stowage_allocate(device, 17 * MIB, NULL, &refused) == STOWAGE_STATUS_TOO_LARGE);

  OK(stowage_use_on(device, weights, NULL));
  OK(stowage_free(device, weights));
  CHECK(stowage_free(device, weights) == STOWAGE_STATUS_UNKNOWN_ADDRESS);
  StowageStats stats = stats_of(device);
  CHECK(stats.live_bytes == 1000 && stats.peak_live_bytes == 10 * MIB + 1000);
  CHECK(stats.live_buffers == 1 && stats.allocations == 2 && stats.refused_frees == 1);
  CHECK(stats.held_bytes >= 1000 && stats.peak_held_bytes > 10 * MIB);
  CHECK(stats.pending_bytes == 0 && stats.largest_free_range < stats.held_bytes);
  CHECK(stats.driver_calls > 0 && stats.limit_bytes == 16 * MIB);

  CHECK(stowage_close(device) != STOWAGE_STATUS_OK);
  OK(stowage_free(device, plain));
  OK(stowage_retire_stream(device, NULL));
  OK(stowage_trim(device, 0));
  OK(stowage_reset_peaks(device));
  CHECK(stats_of(device).peak_held_bytes == 0);
  OK(stowage_close(device));
}

static void opening(void) {
  int count = 0;
  StowageDevice *first, *second;
  OK(stowage_device_count("host", &count));
  CHECK(count == 1);
  CHECK(stowage_open("host", 0, "limit=much", &first) == STOWAGE_STATUS_INVALID_INPUT);
  OK(stowage_open_shared("host", 0, "debug=true", &first));
  OK(stowage_open_shared("host", 0, NULL, &second));
  CHECK(first == second);

  void *address;
  OK(stowage_allocate(first, 100, NULL, &address));
  memset(address, 1, 101);
  CHECK(stowage_free(first, address) == STOWAGE_STATUS_CORRUPTION);
}

int main(void) {
  allocating();
  opening();
  puts("done");
  return 0;
}
