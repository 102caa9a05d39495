/* A Vulkan 1.0 program under a limit of 24 MiB, which reads its budget if the driver has one. */
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

enum { MIB = 1 << 20 };

static VkInstance instance;
static VkPhysicalDevice physical;

static void print_heap(void) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 all = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, .pNext = &budget};
    const char *name = "vkGetPhysicalDeviceMemoryProperties2KHR";
    ((PFN_vkGetPhysicalDeviceMemoryProperties2)vkGetInstanceProcAddr(instance, name))(physical, &all);
    printf("size %d, budget %d, usage %d\n", (int)(all.memoryProperties.memoryHeaps[0].size / MIB),
           (int)(budget.heapBudget[0] / MIB), (int)(budget.heapUsage[0] / MIB));
}

int main(void) {
    const char *extension = "VK_KHR_get_physical_device_properties2";
    VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .enabledExtensionCount = 1,
                                 .ppEnabledExtensionNames = &extension};
    VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                     .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo wanted = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
                                 .pQueueCreateInfos = &queue};
    VkMemoryAllocateInfo large = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .allocationSize = 16 * MIB};
    /* A loader unloads its layers between instances. */
    for (int round = 0; round < 2; round++) {
        VkDevice one, other;
        VkDeviceMemory memory, refused;
        assert(!vkCreateInstance(&info, NULL, &instance));
        assert(vkEnumeratePhysicalDevices(instance, &(uint32_t){1}, &physical) >= 0);
        assert(!vkCreateDevice(physical, &wanted, NULL, &one));
        assert(!vkCreateDevice(physical, &wanted, NULL, &other));

        assert(!vkAllocateMemory(one, &large, NULL, &memory));
        print_heap();
        assert(vkAllocateMemory(other, &large, NULL, &refused) == VK_ERROR_OUT_OF_DEVICE_MEMORY);
        vkFreeMemory(one, memory, NULL);
        /* This one goes with its device. */
        assert(!vkAllocateMemory(other, &large, NULL, &memory));
        vkDestroyDevice(other, NULL);
        vkDestroyDevice(one, NULL);
        vkDestroyInstance(instance, NULL);
    }
}
