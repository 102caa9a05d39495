/* cc example.c $(pkg-config --cflags --libs stowage) */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <stowage.h>

static void must(StowageStatus status) {
    if (status != STOWAGE_STATUS_OK) {
        fprintf(stderr, "%s\n", stowage_last_error());
        exit(1);
    }
}

int main(void) {
    StowageDevice *device;
    must(stowage_open("host", 0, "limit=64MiB", &device));

    void *weights, *scratch;
    StowageRequest request = {.struct_size = sizeof request, .size = 40 << 20,
                              .flags = STOWAGE_LONG_LIVED, .name = "weights"};
    must(stowage_allocate_with(device, &request, &weights));
    memset(weights, 1, request.size);

    /* Running out is an ordinary error, and a smaller request still works. */
    if (stowage_allocate(device, 40 << 20, NULL, &scratch) == STOWAGE_STATUS_OUT_OF_MEMORY) {
        printf("%s\n", stowage_last_error());
        must(stowage_allocate(device, 8 << 20, NULL, &scratch));
    }

    StowageStats stats = {.struct_size = sizeof stats};
    must(stowage_stats(device, &stats));
    printf("%" PRIu64 " MiB live in %" PRIu64 " buffers\n", stats.live_bytes >> 20,
           stats.live_buffers);

    must(stowage_free(device, scratch));
    must(stowage_free(device, weights));
    must(stowage_close(device));
    return 0;
}
