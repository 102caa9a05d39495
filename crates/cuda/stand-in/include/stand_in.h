/* What the CUDA stand-in exports besides the driver's own calls. */
#ifndef STOWAGE_CUDA_STAND_IN_H
#define STOWAGE_CUDA_STAND_IN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Forgets every object, failure and count. */
void stand_in_reset(void);
/* The rules broken so far. Each is also printed on the standard error. */
uint64_t stand_in_violations(void);
/* The calls of cuMemFree and cuMemFreeHost so far that had to wait for work on the device. */
uint64_t stand_in_waiting_frees(void);
/* The bytes that copies have carried from the host to a device so far. */
uint64_t stand_in_uploaded_bytes(void);
/* The bytes of pinned memory that exist. */
uint64_t stand_in_pinned_bytes(void);
/* The allocations, handles, reservations, streams, events and context references that exist. */
uint64_t stand_in_objects(void);
/* The bytes taken from device 0 or 1. */
uint64_t stand_in_used_bytes(int device);
/* The most that a device's used bytes have been since the last call. */
uint64_t stand_in_take_peak(int device);
/* Gives each device this much memory. Call it before anything is allocated. */
void stand_in_set_memory(uint64_t bytes);
/* Acts as some of WSL's drivers do: it claims RDMA for mapped memory, and fails when that is asked for. */
void stand_in_be_wsl(void);
/* Has the two devices say that they have no direct access to each other. */
void stand_in_part_devices(void);
/* How often the entry point of this exported name has been called. */
uint64_t stand_in_calls(const char *name);
/* Lets `skip` calls of an entry point through, and makes the next `times` return `code`. */
void stand_in_fail(const char *name, uint32_t code, uint64_t skip, uint64_t times);
/* Makes every later call in the device's contexts return `code`. */
void stand_in_lose(int device, uint32_t code);
/* Stops or resumes a stream's work. */
void stand_in_stall(void *stream, int stalled);
/* Has stalled streams go on by themselves as soon as the host waits for them. */
void stand_in_give_way(int gives_way);
/* Lets no event pass until this many ticks after it was recorded, unless the host waits. */
void stand_in_lag(uint64_t ticks);
/* Counts one step of the program. Returns how often the host has waited for stalled or lagging
 * work so far: in a call that blocks, or by asking 500 times within one tick. */
uint64_t stand_in_tick(void);
/* Queues a read of device memory, which mixes a hash of its bytes into `*result`. */
uint32_t stand_in_digest(uint64_t address, uint64_t size, uint64_t *result, void *stream);

#ifdef __cplusplus
}
#endif

#endif
