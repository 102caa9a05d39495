/* The Vulkan device of a small engine, which loads its own calls and counts what the driver gives. */
#ifndef ENGINE_H
#define ENGINE_H

#define VK_NO_PROTOTYPES
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

#define CALLS(X)                                                                                   \
    X(vkAllocateCommandBuffers) X(vkAllocateMemory) X(vkBeginCommandBuffer) X(vkBindBufferMemory) \
    X(vkCmdCopyBuffer) X(vkCmdCopyBufferToImage) X(vkCmdCopyImageToBuffer)                        \
    X(vkCmdPipelineBarrier) X(vkCreateBuffer) X(vkCreateCommandPool) X(vkCreateDevice)            \
    X(vkCreateImage) X(vkDestroyBuffer) X(vkDestroyCommandPool) X(vkDestroyDevice)                \
    X(vkDestroyImage) X(vkDestroyInstance) X(vkEndCommandBuffer) X(vkEnumeratePhysicalDevices)    \
    X(vkFreeMemory) X(vkGetBufferMemoryRequirements) X(vkGetDeviceProcAddr) X(vkGetDeviceQueue)   \
    X(vkQueueSubmit) X(vkQueueWaitIdle)
#define DECLARE(name) static PFN_##name name;
CALLS(DECLARE)

static PFN_vkGetInstanceProcAddr vkGetInstanceProcAddr;
static VkInstance instance;
static VkPhysicalDevice physical;
static VkDevice device;
static VkDebugUtilsMessengerEXT messenger;
static int validation_messages;

static struct {
    VkDeviceMemory memory;
    uint64_t size;
} taken[4096];
static uint64_t held, peak_held;

static VkResult counted_allocate(VkDevice on, const VkMemoryAllocateInfo *info,
                                 const VkAllocationCallbacks *callbacks, VkDeviceMemory *memory) {
    VkResult result = vkAllocateMemory(on, info, callbacks, memory);
    if (result) return result;
    size_t at = 0;
    while (taken[at].memory) assert(++at < sizeof taken / sizeof *taken);
    taken[at].memory = *memory;
    held += taken[at].size = info->allocationSize;
    if (held > peak_held) peak_held = held;
    return result;
}

static void counted_free(VkDevice on, VkDeviceMemory memory, const VkAllocationCallbacks *callbacks) {
    size_t at = 0;
    while (taken[at].memory != memory) assert(++at < sizeof taken / sizeof *taken);
    held -= taken[at].size;
    taken[at].memory = VK_NULL_HANDLE;
    vkFreeMemory(on, memory, callbacks);
}

static PFN_vkVoidFunction find_on_device(VkDevice on, const char *name) {
    if (!strcmp(name, "vkAllocateMemory")) return (PFN_vkVoidFunction)counted_allocate;
    if (!strcmp(name, "vkFreeMemory")) return (PFN_vkVoidFunction)counted_free;
    return vkGetDeviceProcAddr(on, name);
}

/* The loader that an allocator is given. */
static PFN_vkVoidFunction find(VkInstance on, const char *name) {
    if (!strcmp(name, "vkGetDeviceProcAddr")) return (PFN_vkVoidFunction)find_on_device;
    return vkGetInstanceProcAddr(on, name);
}

static VkBool32 note_message(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                             VkDebugUtilsMessageTypeFlagsEXT type,
                             const VkDebugUtilsMessengerCallbackDataEXT *data, void *unused) {
    (void)severity, (void)type, (void)unused;
    fprintf(stderr, "%s\n", data->pMessage);
    validation_messages++;
    return VK_FALSE;
}

/* Vulkan 1.1, with no feature or extension that an allocator could count on. */
static void open_device(int is_validated) {
    void *library = dlopen("libvulkan.so.1", RTLD_NOW);
    assert(library);
    vkGetInstanceProcAddr = (PFN_vkGetInstanceProcAddr)dlsym(library, "vkGetInstanceProcAddr");
#define FIND(name) ((PFN_##name)vkGetInstanceProcAddr(instance, #name))
    const char *layer = "VK_LAYER_KHRONOS_validation";
    const char *extensions[] = {"VK_EXT_debug_utils", "VK_EXT_validation_features"};
    VkValidationFeatureEnableEXT hazards = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
    VkValidationFeaturesEXT features = {VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
                                        .enabledValidationFeatureCount = 1,
                                        .pEnabledValidationFeatures = &hazards};
    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .apiVersion = VK_API_VERSION_1_1};
    VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, is_validated ? &features : NULL,
                                 0, &application, is_validated, &layer, 2 * is_validated, extensions};
    assert(!FIND(vkCreateInstance)(&info, NULL, &instance));
#define LOAD(name) name = FIND(name);
    CALLS(LOAD)
    VkDebugUtilsMessengerCreateInfoEXT listening = {
        VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                           VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT, .pfnUserCallback = note_message};
    if (is_validated) assert(!FIND(vkCreateDebugUtilsMessengerEXT)(instance, &listening, NULL, &messenger));

    uint32_t count = 1;
    assert(vkEnumeratePhysicalDevices(instance, &count, &physical) >= 0 && count);
    VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                     .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo wanted = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
                                 .pQueueCreateInfos = &queue};
    assert(!vkCreateDevice(physical, &wanted, NULL, &device));
}

/* Fails if memory is left, or the validation layer has said anything. */
static void close_device(void) {
    vkDestroyDevice(device, NULL);
    if (messenger) FIND(vkDestroyDebugUtilsMessengerEXT)(instance, messenger, NULL);
    vkDestroyInstance(instance, NULL);
    assert(!held && !validation_messages);
}

static VkBuffer create_buffer(uint64_t size) {
    VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = size,
                               .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                                        VK_BUFFER_USAGE_STORAGE_BUFFER_BIT};
    VkBuffer buffer;
    assert(!vkCreateBuffer(device, &info, NULL, &buffer));
    return buffer;
}

/* A texel has four bytes. */
static VkImage create_image(uint32_t width, uint32_t height) {
    VkImageCreateInfo info = {VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO, .imageType = VK_IMAGE_TYPE_2D,
                              .format = VK_FORMAT_R8G8B8A8_UINT, .extent = {width, height, 1},
                              .mipLevels = 1, .arrayLayers = 1, .samples = VK_SAMPLE_COUNT_1_BIT,
                              .usage = VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT};
    VkImage image;
    assert(!vkCreateImage(device, &info, NULL, &image));
    return image;
}

#endif
