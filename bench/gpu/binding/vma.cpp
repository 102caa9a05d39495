// VMA with its default settings, as a peer.
#define VK_NO_PROTOTYPES
#define VMA_IMPLEMENTATION
#include <vma/vk_mem_alloc.h>

#include "peers.h"

void *vma_open(PFN_vkGetInstanceProcAddr find, VkInstance instance, VkPhysicalDevice physical,
               VkDevice device) {
    VmaVulkanFunctions calls{};
    calls.vkGetInstanceProcAddr = find;
    calls.vkGetDeviceProcAddr = PFN_vkGetDeviceProcAddr(find(instance, "vkGetDeviceProcAddr"));
    VmaAllocatorCreateInfo info{};
    info.instance = instance;
    info.physicalDevice = physical;
    info.device = device;
    info.pVulkanFunctions = &calls;
    info.vulkanApiVersion = VK_API_VERSION_1_1;
    VmaAllocator allocator;
    return vmaCreateAllocator(&info, &allocator) ? nullptr : allocator;
}

void *vma_bind(void *opened, VkBuffer buffer, VkImage image) {
    auto allocator = VmaAllocator(opened);
    VmaAllocationCreateInfo info{};
    info.requiredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    VmaAllocation memory;
    bool failed = buffer ? vmaAllocateMemoryForBuffer(allocator, buffer, &info, &memory, nullptr) ||
                               vmaBindBufferMemory(allocator, memory, buffer)
                         : vmaAllocateMemoryForImage(allocator, image, &info, &memory, nullptr) ||
                               vmaBindImageMemory(allocator, memory, image);
    return failed ? nullptr : memory;
}

void vma_free(void *allocator, void *memory) {
    vmaFreeMemory(VmaAllocator(allocator), VmaAllocation(memory));
}

void vma_close(void *allocator) { vmaDestroyAllocator(VmaAllocator(allocator)); }
