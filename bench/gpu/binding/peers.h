/* The calls by which the benchmark uses an allocator. It binds a buffer, or else an image. */
#include <vulkan/vulkan_core.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PEER(name)                                                                         \
    void *name##_open(PFN_vkGetInstanceProcAddr, VkInstance, VkPhysicalDevice, VkDevice); \
    void *name##_bind(void *allocator, VkBuffer, VkImage);                                \
    void name##_free(void *allocator, void *allocation);                                  \
    void name##_close(void *allocator);

PEER(vma)
PEER(gpu_allocator)

#ifdef __cplusplus
}
#endif
