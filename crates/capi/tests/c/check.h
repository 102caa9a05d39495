/* What the C tests share. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <stowage.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define CHECK(condition)                                                                    \
    do {                                                                                    \
        if (!(condition)) {                                                                 \
            fprintf(stderr, "%s:%d: %s\nlast error: %s\n", __FILE__, __LINE__, #condition,  \
                    stowage_last_error());                                                  \
            _exit(1);                                                                       \
        }                                                                                   \
    } while (0)
#define OK(call) CHECK((call) == STOWAGE_STATUS_OK)
#define FAILS(call, status, words) \
    CHECK((call) == STOWAGE_STATUS_##status && strstr(stowage_last_error(), words))

static StowageDevice *device;

static inline StowageStats stats(void) {
    StowageStats now = {.struct_size = sizeof now};
    OK(stowage_stats(device, &now));
    return now;
}

static inline void *allocate(size_t size, void *stream) {
    void *address;
    OK(stowage_allocate(device, size, stream, &address));
    return address;
}

/* Runs the case that the first argument names. */
#define CASE(name)                            \
    if (argc > 1 && !strcmp(argv[1], #name)) { \
        name();                               \
        return 0;                             \
    }
