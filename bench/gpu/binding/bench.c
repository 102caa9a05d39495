/* Replays a trace as an engine's own buffers and images, on Stowage, VMA and gpu-allocator.
 *
 * usage: zcat TRACE | bench NAME. It prints a row of a table. */
#include "engine.h"

#include <inttypes.h>
#include <stowage_vulkan.h>
#include <time.h>

#include "peers.h"

enum { MOST_EVENTS = 1 << 20, PASSES = 5, ONE_IMAGE_IN = 8, IMAGE_WIDTH = 1024, MOST_ROWS = 4096 };

/* A size of zero frees. */
static struct {
    uint32_t id;
    uint64_t size;
} events[MOST_EVENTS];
static size_t event_count;

static struct Resource {
    VkBuffer buffer;
    VkImage image;
    void *memory;
    uint64_t size;
} resources[MOST_EVENTS];
static uint32_t id_count;
static uint64_t live, peak_live;

static void *stowage_peer_open(PFN_vkGetInstanceProcAddr loader, VkInstance a, VkPhysicalDevice b, VkDevice c) {
    StowageVulkanInfo info = {sizeof info, loader, a, b, c, 0, NULL};
    StowageVulkan *vulkan;
    stowage_vulkan_adopt(&info, &vulkan);
    return vulkan;
}

static void *stowage_peer_bind(void *vulkan, VkBuffer buffer, VkImage image) {
    StowageVulkanAllocation *memory;
    buffer ? stowage_vulkan_bind_buffer(vulkan, buffer, NULL, &memory)
           : stowage_vulkan_bind_image(vulkan, image, NULL, &memory);
    return memory;
}

static void stowage_peer_free(void *vulkan, void *memory) { (void)vulkan, stowage_vulkan_free(memory); }
static void stowage_peer_close(void *vulkan) { assert(!stowage_vulkan_close(vulkan)); }

typedef struct {
    __typeof__(vma_open) *open;
    __typeof__(vma_bind) *bind;
    __typeof__(vma_free) *free;
    __typeof__(vma_close) *close;
} Peer;
#define CALLS_OF(name) {name##_open, name##_bind, name##_free, name##_close}
static const Peer PEERS[] = {CALLS_OF(stowage_peer), CALLS_OF(vma), CALLS_OF(gpu_allocator)};

static void create(const Peer *peer, void *allocator, uint32_t id, uint64_t size) {
    struct Resource *it = &resources[id];
    uint64_t rows = size / (IMAGE_WIDTH * 4);
    if (id % ONE_IMAGE_IN == 0 && rows && rows <= MOST_ROWS)
        it->image = create_image(IMAGE_WIDTH, rows);
    else
        it->buffer = create_buffer(size);
    assert((it->memory = peer->bind(allocator, it->buffer, it->image)));
    live += it->size = size;
    if (live > peak_live) peak_live = live;
}

static void destroy(const Peer *peer, void *allocator, uint32_t id) {
    struct Resource *it = &resources[id];
    if (!it->memory) return;
    it->buffer ? vkDestroyBuffer(device, it->buffer, NULL) : vkDestroyImage(device, it->image, NULL);
    peer->free(allocator, it->memory);
    live -= it->size;
    *it = (struct Resource){0};
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(int count, char **words) {
    assert(count == 2);
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        uint32_t id;
        uint64_t size = 0;
        if (sscanf(line, "alloc,%u,%" SCNu64, &id, &size) != 2 && sscanf(line, "free,%u", &id) != 1) continue;
        assert(event_count < MOST_EVENTS && id < MOST_EVENTS);
        events[event_count].id = id;
        events[event_count++].size = size;
        if (id >= id_count) id_count = id + 1;
    }
    assert(event_count);

    open_device(0);
    double best[3], most[3];
    for (int at = 0; at < 3; at++) {
        const Peer *peer = &PEERS[at];
        void *allocator = peer->open(find, instance, physical, device);
        assert(allocator);
        peak_held = 0;
        for (int pass = 0; pass < PASSES; pass++) {
            double start = seconds();
            for (size_t i = 0; i < event_count; i++)
                events[i].size ? create(peer, allocator, events[i].id, events[i].size)
                               : destroy(peer, allocator, events[i].id);
            double each = (seconds() - start) * 1e9 / event_count;
            if (!pass || each < best[at]) best[at] = each;
            for (uint32_t id = 0; id < id_count; id++) destroy(peer, allocator, id);
        }
        most[at] = (double)peak_held / peak_live;
        peer->close(allocator);
    }
    close_device();
    printf("| %s | %.0f | %.2fx | %.2fx | %.2f | %.2f | %.2f |\n", words[1], best[0], best[1] / best[0],
           best[2] / best[0], most[0], most[1], most[2]);
}
