/* An engine that binds its own buffers and images through Stowage, under the validation layer. */
#include "engine.h"

#include <stowage_vulkan.h>

#define OK(call)                                                     \
    do {                                                             \
        if (call) {                                                  \
            fprintf(stderr, "%s: %s\n", #call, stowage_last_error()); \
            exit(1);                                                 \
        }                                                            \
    } while (0)

enum { MIB = 1 << 20, CHAINS = 24 };

static StowageVulkan *vulkan;

/* Data goes from the host through a buffer and an image, and back. */
typedef struct {
    uint32_t side;
    VkBuffer buffers[3];
    VkImage image;
    StowageVulkanAllocation *memory[4];
} Chain;

static void make(Chain *chain, uint32_t side) {
    StowageVulkanRequest mapped = {sizeof mapped, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT, .name = "staging"};
    StowageVulkanRequest texture = {sizeof texture, .name = "textures"};
    chain->side = side;
    for (int i = 0; i < 3; i++) {
        chain->buffers[i] = create_buffer(side * side * 4);
        OK(stowage_vulkan_bind_buffer(vulkan, chain->buffers[i], i == 1 ? NULL : &mapped, &chain->memory[i]));
    }
    chain->image = create_image(side, side);
    OK(stowage_vulkan_bind_image(vulkan, chain->image, &texture, &chain->memory[3]));
    uint32_t *words;
    OK(stowage_vulkan_map(chain->memory[0], (void **)&words));
    for (uint32_t i = 0; i < side * side; i++) words[i] = side << 20 | i;
    OK(stowage_vulkan_flush(chain->memory[0]));
}

static void barrier(VkCommandBuffer commands, const VkImageMemoryBarrier *layout) {
    VkMemoryBarrier all = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_TRANSFER_WRITE_BIT,
                           VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_HOST_READ_BIT};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT,
                         VK_PIPELINE_STAGE_TRANSFER_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &all, 0, NULL,
                         layout != NULL, layout);
}

static void record(VkCommandBuffer commands, const Chain *chain) {
    VkImageMemoryBarrier layout = {VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                   .dstAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
                                   .newLayout = VK_IMAGE_LAYOUT_GENERAL, .image = chain->image,
                                   .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
    VkBufferImageCopy all = {.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
                             .imageExtent = {chain->side, chain->side, 1}};
    VkBufferCopy bytes = {.size = chain->side * chain->side * 4};
    vkCmdCopyBuffer(commands, chain->buffers[0], chain->buffers[1], 1, &bytes);
    barrier(commands, &layout);
    vkCmdCopyBufferToImage(commands, chain->buffers[1], chain->image, VK_IMAGE_LAYOUT_GENERAL, 1, &all);
    barrier(commands, NULL);
    vkCmdCopyImageToBuffer(commands, chain->image, VK_IMAGE_LAYOUT_GENERAL, chain->buffers[2], 1, &all);
    barrier(commands, NULL);
}

static void run(const Chain *chains) {
    VkQueue queue;
    VkCommandPool pool;
    VkCommandBuffer commands;
    vkGetDeviceQueue(device, 0, 0, &queue);
    VkCommandPoolCreateInfo pooling = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
    assert(!vkCreateCommandPool(device, &pooling, NULL, &pool));
    VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                       .commandPool = pool, .commandBufferCount = 1};
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    assert(!vkAllocateCommandBuffers(device, &one, &commands) && !vkBeginCommandBuffer(commands, &begin));
    for (int i = 0; i < CHAINS; i++) record(commands, &chains[i]);
    VkSubmitInfo batch = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
    assert(!vkEndCommandBuffer(commands) && !vkQueueSubmit(queue, 1, &batch, VK_NULL_HANDLE));
    assert(!vkQueueWaitIdle(queue));
    vkDestroyCommandPool(device, pool, NULL);

    for (const Chain *chain = chains; chain < chains + CHAINS; chain++) {
        uint32_t *words;
        OK(stowage_vulkan_map(chain->memory[2], (void **)&words));
        OK(stowage_vulkan_invalidate(chain->memory[2]));
        for (uint32_t i = 0; i < chain->side * chain->side; i++) assert(words[i] == (chain->side << 20 | i));
    }
}

static void destroy(Chain *chain) {
    for (int i = 0; i < 3; i++) vkDestroyBuffer(device, chain->buffers[i], NULL);
    vkDestroyImage(device, chain->image, NULL);
    for (int i = 0; i < 4; i++) OK(stowage_vulkan_free(chain->memory[i]));
}

static void count_textures(void *count, const char *name, uint64_t bytes, uint64_t buffers) {
    if (!strcmp(name, "textures") && bytes) *(uint64_t *)count = buffers;
}

static void check_limit_and_mistakes(void) {
    StowageVulkanAllocation *memory;
    StowageCharge *charge;
    VkBuffer buffer = create_buffer(20 * MIB);
    OK(stowage_vulkan_charge(vulkan, 16 * MIB, &charge));
    assert(stowage_vulkan_bind_buffer(vulkan, buffer, NULL, &memory) == STOWAGE_STATUS_OUT_OF_MEMORY);
    assert(!memory && strstr(stowage_last_error(), "textures"));
    OK(stowage_charge_release(charge));

    StowageVulkanRequest none = {sizeof none, .memory_type_bits = 1u << 31};
    assert(stowage_vulkan_bind_buffer(vulkan, buffer, &none, &memory) == STOWAGE_STATUS_UNSUPPORTED);
    assert(stowage_vulkan_bind_buffer(vulkan, VK_NULL_HANDLE, NULL, &memory) == STOWAGE_STATUS_INVALID_INPUT);
    assert(stowage_vulkan_close(vulkan) == STOWAGE_STATUS_INVALID_INPUT);

    VkMemoryRequirements needs;
    StowageVulkanPlace place = {.struct_size = sizeof place};
    vkGetBufferMemoryRequirements(device, buffer, &needs);
    needs.alignment = 64 << 10;
    OK(stowage_vulkan_allocate(vulkan, &needs, NULL, &memory));
    OK(stowage_vulkan_place(memory, &place));
    assert(place.size >= needs.size && place.offset % needs.alignment == 0);
    assert(!vkBindBufferMemory(device, buffer, place.memory, place.offset));
    vkDestroyBuffer(device, buffer, NULL);
    OK(stowage_vulkan_free(memory));
}

int main(void) {
    open_device(1);
    StowageVulkanInfo info = {sizeof info, find, instance, physical, device, .settings = "limit=32MiB"};
    OK(stowage_vulkan_adopt(&info, &vulkan));

    Chain chains[CHAINS];
    for (int i = 0; i < CHAINS; i++) make(&chains[i], 1 + i * 5);
    run(chains);
    for (int i = 0; i < CHAINS; i += 2) destroy(&chains[i]), make(&chains[i], 130 - i * 5);
    run(chains);

    uint64_t textures = 0;
    OK(stowage_vulkan_holders(vulkan, count_textures, &textures));
    assert(textures == CHAINS);
    check_limit_and_mistakes();

    StowageVulkanUsage usage = {.struct_size = sizeof usage};
    OK(stowage_vulkan_usage(vulkan, &usage));
    assert(usage.held_bytes == held && usage.limit_bytes == 32 * MIB && peak_held <= 32 * MIB);
    for (int i = 0; i < CHAINS; i++) destroy(&chains[i]);
    OK(stowage_vulkan_trim(vulkan));
    assert(!held);
    OK(stowage_vulkan_close(vulkan));

    /* The layer is listening. */
    fputs("One message is expected here:\n", stderr);
    VkBufferCreateInfo empty = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT};
    VkBuffer buffer = VK_NULL_HANDLE;
    assert(!validation_messages);
    vkCreateBuffer(device, &empty, NULL, &buffer);
    vkDestroyBuffer(device, buffer, NULL);
    assert(validation_messages--);
    close_device();
}
