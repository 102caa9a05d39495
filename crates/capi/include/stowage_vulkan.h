/* Stowage's memory for your own Vulkan buffers and images. docs/vulkan.md is the manual. */

#ifndef STOWAGE_VULKAN_H
#define STOWAGE_VULKAN_H

/* Generated from crates/capi/src: run `UPDATE_HEADER=1 cargo test -p stowage-capi`. */

#include <stowage.h>
#include <vulkan/vulkan_core.h>

// The device has bufferDeviceAddress enabled, and buffers may use it.
#define STOWAGE_VULKAN_DEVICE_ADDRESSES 1

// The memory of one VkDevice.
typedef struct StowageVulkan StowageVulkan;

// The memory of one buffer or image.
typedef struct StowageVulkanAllocation StowageVulkanAllocation;

// An engine's device, whose instance was made for Vulkan 1.1 or later.
typedef struct StowageVulkanInfo {
  // Set this to sizeof(StowageVulkanInfo).
  size_t struct_size;
  // Every call goes through this, and no library is loaded.
  PFN_vkGetInstanceProcAddr get_instance_proc_addr;
  // The instance.
  VkInstance instance;
  // The physical device.
  VkPhysicalDevice physical_device;
  // The device, which must last until stowage_vulkan_close.
  VkDevice device;
  // Zero, or STOWAGE_VULKAN_DEVICE_ADDRESSES.
  uint64_t flags;
  // NULL, or a string such as "limit=80%", which wins over the variable STOWAGE_CONF.
  const char *settings;
} StowageVulkanInfo;

// The kind of memory that is wanted. Zero is the default of each field, and NULL of all.
typedef struct StowageVulkanRequest {
  // Set this to sizeof(StowageVulkanRequest).
  size_t struct_size;
  // The properties that it must have. With none required and none preferred, it is device-local.
  VkMemoryPropertyFlags required;
  // Those that it should have, if it can.
  VkMemoryPropertyFlags preferred;
  // A bit for each memory type that it may have, or zero for any.
  uint32_t memory_type_bits;
  // Any of STOWAGE_LONG_LIVED and STOWAGE_NO_RETRY.
  uint32_t flags;
  // Names it in reports, recordings and the list of holders. It is copied.
  const char *name;
} StowageVulkanRequest;

// Where an allocation lies.
typedef struct StowageVulkanPlace {
  // Set this to sizeof(StowageVulkanPlace) before the call.
  size_t struct_size;
  // Others share it, so do not map, unmap or free it.
  VkDeviceMemory memory;
  // Where it starts in that.
  uint64_t offset;
  // Its bytes, which are at least those of the requirements.
  uint64_t size;
  // The index of its memory type.
  uint32_t memory_type;
  // The properties of that type.
  VkMemoryPropertyFlags properties;
} StowageVulkanPlace;

// The counters of the memory that the limit covers.
typedef struct StowageVulkanUsage {
  // Set this to sizeof(StowageVulkanUsage) before the call.
  size_t struct_size;
  // The bytes of the pooled allocations that exist now.
  uint64_t live_bytes;
  // The bytes held from the driver, and those of charges.
  uint64_t held_bytes;
  // The most that `held_bytes` has been.
  uint64_t peak_held_bytes;
  // The most that may be held: the limit, or else the device's memory.
  uint64_t limit_bytes;
} StowageVulkanUsage;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Takes memory from an engine's device, and never uses its queues. On failure `*vulkan` is NULL.
StowageStatus stowage_vulkan_adopt(const struct StowageVulkanInfo *info,
                                   struct StowageVulkan **vulkan);

// Allocates what a buffer needs, and binds it. The buffer is neither sparse nor to be exported. On
// failure `*allocation` is NULL.
StowageStatus stowage_vulkan_bind_buffer(const struct StowageVulkan *vulkan,
                                         VkBuffer buffer,
                                         const struct StowageVulkanRequest *request,
                                         struct StowageVulkanAllocation **allocation);

// The same for an image of any tiling, which is not disjoint either.
StowageStatus stowage_vulkan_bind_image(const struct StowageVulkan *vulkan,
                                        VkImage image,
                                        const struct StowageVulkanRequest *request,
                                        struct StowageVulkanAllocation **allocation);

// Allocates memory that the engine binds itself, at the place that stowage_vulkan_place gives.
StowageStatus stowage_vulkan_allocate(const struct StowageVulkan *vulkan,
                                      const VkMemoryRequirements *requirements,
                                      const struct StowageVulkanRequest *request,
                                      struct StowageVulkanAllocation **allocation);

// Frees memory at once, so the device must have finished with it. NULL is ignored.
StowageStatus stowage_vulkan_free(struct StowageVulkanAllocation *allocation);

// Says where an allocation lies.
StowageStatus stowage_vulkan_place(const struct StowageVulkanAllocation *allocation,
                                   struct StowageVulkanPlace *place);

// Gives the address of any host-visible allocation, which is valid until it is freed. Nothing
// needs unmapping. On failure `*address` is NULL.
StowageStatus stowage_vulkan_map(const struct StowageVulkanAllocation *allocation, void **address);

// Lets the device see what the host has written. It does nothing to coherent memory.
StowageStatus stowage_vulkan_flush(const struct StowageVulkanAllocation *allocation);

// Lets the host see what the device has written. It does nothing to coherent memory.
StowageStatus stowage_vulkan_invalidate(const struct StowageVulkanAllocation *allocation);

// As stowage_charge. Release every charge before stowage_vulkan_close.
StowageStatus stowage_vulkan_charge(const struct StowageVulkan *vulkan,
                                    uint64_t bytes,
                                    StowageCharge **charge);

// As stowage_holders.
StowageStatus stowage_vulkan_holders(const struct StowageVulkan *vulkan,
                                     StowageHolderVisitor visit,
                                     void *context);

// Reads the counters.
StowageStatus stowage_vulkan_usage(const struct StowageVulkan *vulkan,
                                   struct StowageVulkanUsage *usage);

// Gives all idle memory back to the driver.
StowageStatus stowage_vulkan_trim(const struct StowageVulkan *vulkan);

// Gives all memory back, after which the VkDevice may be destroyed. No other thread may be using
// `vulkan`. While an allocation or a charge is live this fails, and it stays open. NULL is ignored.
StowageStatus stowage_vulkan_close(struct StowageVulkan *vulkan);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* STOWAGE_VULKAN_H */
