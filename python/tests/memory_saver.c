/* Plays torch_memory_saver's preloaded library: it counts what cudaMalloc gives in a region. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>

static _Thread_local bool is_in_region;
static size_t saved;

void tms_set_interesting_region(bool value) { is_in_region = value; }
bool tms_get_interesting_region(void) { return is_in_region; }
size_t saved_bytes(void) { return saved; }

int cudaMalloc(void **address, size_t size) {
    int (*next)(void **, size_t) = dlsym(RTLD_NEXT, "cudaMalloc");
    int error = next(address, size);
    if (!error && is_in_region) saved += size;
    return error;
}
