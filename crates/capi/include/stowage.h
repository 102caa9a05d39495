/* Stowage: a device memory allocator. docs/c-library.md is the manual.
 *
 * Any thread may call any function. A `device` has been opened and not closed.
 * A `stream` is a live CUstream or cudaStream_t, or NULL for CUDA's legacy default stream and on
 * the host. Other pointers are valid for their types, and strings are UTF-8. */

#ifndef STOWAGE_H
#define STOWAGE_H

/* Generated from crates/capi/src: run `UPDATE_HEADER=1 cargo test -p stowage-capi`. */

#include <stddef.h>
#include <stdint.h>

// Keeps the buffer apart from temporaries, as suits weights.
#define STOWAGE_LONG_LIVED 1

// Fills the buffer with zeros on its stream.
#define STOWAGE_ZEROED 2

// Fails at once, with no wait, if the request does not fit.
#define STOWAGE_NO_RETRY 4

// Waits for streams to finish with freed memory, but not for other threads to free more.
#define STOWAGE_NO_WAIT_FOR_THREADS 8

// Gives a part of one ordinary driver allocation, for a library that cannot use mapped pages.
#define STOWAGE_UNMAPPED 16

// A flag of stowage_weights_create: no unit is pinned until stowage_weights_pin.
#define STOWAGE_WEIGHTS_UNPINNED 1

// The result of a call. Later versions may add failures.
typedef enum StowageStatus {
  // The call succeeded.
  STOWAGE_STATUS_OK = 0,
  // The device is full now. The same request may succeed after frees.
  STOWAGE_STATUS_OUT_OF_MEMORY = 1,
  // The request can never fit this device or limit.
  STOWAGE_STATUS_TOO_LARGE = 2,
  // The device has failed and stays so.
  STOWAGE_STATUS_DEVICE_LOST = 3,
  // An argument or setting is wrong.
  STOWAGE_STATUS_INVALID_INPUT = 4,
  // The device, pool or library lacks the ability that the call needs.
  STOWAGE_STATUS_UNSUPPORTED = 5,
  // The backend's driver or device is not on this machine.
  STOWAGE_STATUS_UNAVAILABLE = 6,
  // Bytes just outside a buffer were written. Only the debug setting finds this.
  STOWAGE_STATUS_CORRUPTION = 7,
  // The driver failed in another way.
  STOWAGE_STATUS_DRIVER = 8,
  // No live buffer of this device starts at the address. Nothing was changed.
  STOWAGE_STATUS_UNKNOWN_ADDRESS = 9,
  // A bug in Stowage.
  STOWAGE_STATUS_INTERNAL = 10,
  // The memory is of a budget that is asleep. The same call may succeed once that has woken.
  STOWAGE_STATUS_ASLEEP = 11,
} StowageStatus;

// Memory that only one request's allocations draw on.
typedef struct StowageAdmission StowageAdmission;

// Blocks of one size with small ids, for kernels that take block tables.
typedef struct StowageBlocks StowageBlocks;

// Bytes that count against a limit although no pool holds them.
typedef struct StowageCharge StowageCharge;

// An open device, or a budget of one, with its own limit and pool.
typedef struct StowageDevice StowageDevice;

// Keeps a graph's pool for as long as the graph may run.
typedef struct StowageGraphPool StowageGraphPool;

// A buffer that grows and shrinks at a fixed address. Only its present size and its backed ranges
// may be touched.
typedef struct StowageGrowable StowageGrowable;

// Another process's buffer, open in this one.
typedef struct StowageImport StowageImport;

// A unit that stays on the device until stowage_weights_release.
typedef struct StowageUnit StowageUnit;

// A model's read-only weights, which have a copy outside the device. As many stay on the device as
// it has room for, and they give way to any request that needs that room.
typedef struct StowageWeights StowageWeights;

// Is told the live bytes and buffers of one name, which lasts until it returns.
typedef void (*StowageHolderVisitor)(void *context,
                                     const char *name,
                                     uint64_t bytes,
                                     uint64_t buffers);

// A request with options. Zero is the default of each.
typedef struct StowageRequest {
  // Set this to sizeof(StowageRequest).
  size_t struct_size;
  // The bytes wanted.
  size_t size;
  // A power of two, for more than the device's own: 64 on the host, 256 on CUDA.
  size_t alignment;
  // The stream that will use the buffer.
  void *stream;
  // Any of the flags from STOWAGE_LONG_LIVED to STOWAGE_UNMAPPED.
  uint64_t flags;
  // Names the buffer in out-of-memory reports and recordings. It is copied.
  const char *name;
} StowageRequest;

// A device's counters. Later versions may add fields at the end.
typedef struct StowageStats {
  // Set this to sizeof(StowageStats) before the call.
  size_t struct_size;
  // The bytes asked for by the buffers that exist now.
  uint64_t live_bytes;
  // The most that `live_bytes` has been.
  uint64_t peak_live_bytes;
  // The buffers that exist now, not counting empty ones.
  uint64_t live_buffers;
  // The buffers ever handed out, not counting empty ones.
  uint64_t allocations;
  // The bytes held from the driver: live, cached and pending.
  uint64_t held_bytes;
  // The most that `held_bytes` has been.
  uint64_t peak_held_bytes;
  // Freed bytes that a stream may still be touching.
  uint64_t pending_bytes;
  // The largest cached range.
  uint64_t largest_free_range;
  // The regions or physical pieces made, moved or released.
  uint64_t driver_calls;
  // The most that may be held: the limit, or else the device's memory.
  uint64_t limit_bytes;
  // The foreign and repeated frees so far.
  uint64_t refused_frees;
  // The bytes of all offloaded weights of the whole device. The figures above leave them out.
  uint64_t offloaded_bytes;
  // The part of those that is on the device now.
  uint64_t resident_bytes;
  // The bytes of offloaded weights that have been copied to the device.
  uint64_t uploaded_bytes;
} StowageStats;

// One weight, and where its copy lies.
typedef struct StowageWeightPart {
  // Its unit: 0 for the first part, and then that of the part before it or the next.
  size_t unit;
  // Its bytes.
  size_t size;
  // Ordinary memory, or NULL. It stays valid and unchanged until the weights are destroyed, or
  // until stowage_weights_pin has given a copy of its unit.
  const void *data;
  // Otherwise the file that has it.
  const char *path;
  // Where it starts in that file.
  uint64_t offset;
} StowageWeightPart;

// The counters of one model's weights. Later versions may add fields at the end.
typedef struct StowageWeightsStats {
  // Set this to sizeof(StowageWeightsStats) before the call.
  size_t struct_size;
  // The bytes of all units.
  uint64_t bytes;
  // The part of those that is on the device now.
  uint64_t resident_bytes;
  // The device memory that is held for them.
  uint64_t held_bytes;
  // The pinned memory that is held for them.
  uint64_t pinned_bytes;
  // The bytes copied to the device so far. A graph's uploads count once, at its capture.
  uint64_t uploaded_bytes;
} StowageWeightsStats;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Counts memory that was taken elsewhere, such as a library's workspace, against the limit of a
// device or budget. It trims if that makes room. On failure `*charge` is NULL.
enum StowageStatus stowage_charge(const struct StowageDevice *device,
                                  uint64_t bytes,
                                  struct StowageCharge **charge);

// Ends a charge. NULL is ignored.
enum StowageStatus stowage_charge_release(struct StowageCharge *charge);

// Calls `visit` for each name that has live buffers on the device, in any budget, largest first.
enum StowageStatus stowage_holders(const struct StowageDevice *device,
                                   StowageHolderVisitor visit,
                                   void *context);

// Sets `request->size` bytes aside, for buffers of `request->stream`.
enum StowageStatus stowage_admit(const struct StowageDevice *device,
                                 const struct StowageRequest *request,
                                 struct StowageAdmission **admission);

// Allocates from an admission of `device`, for stowage_free to free. It cannot fail for lack of
// room while the sizes, each rounded up to the device's alignment, add up to what was admitted.
enum StowageStatus stowage_admission_allocate(const struct StowageDevice *device,
                                              const struct StowageAdmission *admission,
                                              size_t size,
                                              void **address);

// Ends an admission. Its memory goes back with the last of its buffers. NULL is ignored.
enum StowageStatus stowage_admission_destroy(struct StowageAdmission *admission);

// Makes a pool of blocks of `request->size` bytes, a multiple of the device's alignment. Block
// `id` is number `id % blocks_per_slab` of slab `id / blocks_per_slab`. Slabs are buffers of the
// device, which come and go with their blocks.
enum StowageStatus stowage_blocks_create(const struct StowageDevice *device,
                                         const struct StowageRequest *request,
                                         uint32_t blocks_per_slab,
                                         struct StowageBlocks **blocks);

// Takes `count` blocks, each with one reference, or none. It writes `count` ids and addresses.
enum StowageStatus stowage_blocks_take(const struct StowageBlocks *blocks,
                                       size_t count,
                                       uint32_t *ids,
                                       void **addresses);

// Adds a reference to a block.
enum StowageStatus stowage_blocks_retain(const struct StowageBlocks *blocks, uint32_t id);

// Drops a reference. The last one frees the block, as stowage_free does a buffer.
enum StowageStatus stowage_blocks_release(const struct StowageBlocks *blocks, uint32_t id);

// As stowage_use_on.
enum StowageStatus stowage_blocks_use_on(const struct StowageBlocks *blocks,
                                         uint32_t id,
                                         void *stream);

// Frees the pool and all its blocks. NULL is ignored.
enum StowageStatus stowage_blocks_destroy(struct StowageBlocks *blocks);

// Counts the devices of a backend: "cuda" or "host".
enum StowageStatus stowage_device_count(const char *backend, int *count);

// Opens a device of "cuda" or "host". `settings` is NULL or a string such as
// "limit=6GiB,pool=bfc", and wins over the variable STOWAGE_CONF. On failure `*device` is NULL.
enum StowageStatus stowage_open(const char *backend,
                                int ordinal,
                                const char *settings,
                                struct StowageDevice **device);

// Gives the process's one shared device of this backend and ordinal, so that several engines can
// work within one limit. The first call opens it, and it is never closed. Later calls must give
// the same settings, or none. On the host its default idle_timeout is one second.
enum StowageStatus stowage_open_shared(const char *backend,
                                       int ordinal,
                                       const char *settings,
                                       struct StowageDevice **device);

// Opens a budget: a share of `device` that holds at most `limit` bytes, and has its settings. Every
// call takes it as it does a device, and stowage_close ends it. The two know the same streams.
enum StowageStatus stowage_open_budget(const struct StowageDevice *device,
                                       const char *name,
                                       uint64_t limit,
                                       struct StowageDevice **budget);

// Changes the limit of a device or budget. UINT64_MAX lifts it. Lowering it trims; if that is not
// enough, the call fails as out of memory and the old limit stays.
enum StowageStatus stowage_set_limit(const struct StowageDevice *device, uint64_t limit);

// Gives a device and all its budgets an idle_timeout, unless their settings or an earlier call have
// given one, or said "none". It is for an adaptor that is handed a device.
enum StowageStatus stowage_set_default_idle_timeout(const struct StowageDevice *device,
                                                    uint64_t milliseconds);

// The name of the device's backend, or NULL if `device` is.
const char *stowage_backend(const struct StowageDevice *device);

// Waits for the device's streams and gives all its memory back. No other thread may be using it.
// While a buffer is live this fails and the device stays open, so a late free is safe. NULL is
// ignored. A process may exit without closing.
enum StowageStatus stowage_close(struct StowageDevice *device);

// Lets the CUDA device `peer` use this one's mapped memory, now and later. cuCtxEnablePeerAccess
// covers only the driver's ordinary allocations, so call both.
enum StowageStatus stowage_open_to_peer(const struct StowageDevice *device, uint32_t peer);

// Sends this device's allocations on `stream` to a graph's pool: that of `shared`, or a new one if
// that is NULL. Call it before the driver's capture begins. Graphs that share a pool must never
// run at once, and allocate what must survive another's run with STOWAGE_LONG_LIVED.
enum StowageStatus stowage_graph_pool_begin(const struct StowageDevice *device,
                                            void *stream,
                                            const struct StowageGraphPool *shared);

// Ends what stowage_graph_pool_begin began. Call it after the driver's capture ends.
enum StowageStatus stowage_graph_pool_end(const struct StowageDevice *device,
                                          void *stream,
                                          struct StowageGraphPool **pool);

// Call this once a graph will not be launched again. The memory goes back after the last of the
// pool's handles and buffers, when the work queued by then has finished. NULL is ignored.
enum StowageStatus stowage_graph_pool_release(struct StowageGraphPool *pool);

// Reserves addresses for a buffer of no bytes, which can grow to `request->size`. With
// STOWAGE_ZEROED, the bytes that it gains are zeroed on its stream.
enum StowageStatus stowage_growable_create(const struct StowageDevice *device,
                                           const struct StowageRequest *request,
                                           struct StowageGrowable **growable);

// The buffer's address, which never changes, or NULL if `growable` is.
void *stowage_growable_address(const struct StowageGrowable *growable);

// Grows or shrinks the buffer. Work that is already queued may still use the old size.
enum StowageStatus stowage_growable_resize(const struct StowageGrowable *growable, size_t size);

// Backs the first `size` bytes now and keeps them so, so that no growth up to there can fail.
enum StowageStatus stowage_growable_admit(const struct StowageGrowable *growable, size_t size);

// Puts memory behind `size` bytes at any `offset` within the capacity, until they are released.
enum StowageStatus stowage_growable_back(const struct StowageGrowable *growable,
                                         size_t offset,
                                         size_t size);

// Undoes stowage_growable_back for any range. Work that is already queued may still use it.
enum StowageStatus stowage_growable_release(const struct StowageGrowable *growable,
                                            size_t offset,
                                            size_t size);

// Has another thread back the first `size` bytes, if there is room. It does not wait.
enum StowageStatus stowage_growable_prepare(const struct StowageGrowable *growable, size_t size);

// Makes a buffer for `stream` that shares the first `size` bytes of `growable`. Nothing may write
// those bytes from now on, in either buffer. On the host, and in a budget that can sleep, it copies them.
enum StowageStatus stowage_growable_fork(const struct StowageGrowable *growable,
                                         size_t size,
                                         void *stream,
                                         struct StowageGrowable **fork);

// As stowage_use_on.
enum StowageStatus stowage_growable_use_on(const struct StowageGrowable *growable, void *stream);

// Frees the buffer without waiting for its streams; their queued work is safe. NULL is ignored.
enum StowageStatus stowage_growable_destroy(struct StowageGrowable *growable);

// Sends a CUDA buffer over a Unix socket, for another process's stowage_import. It first waits for
// the buffer's queued work, and no other thread may name the buffer meanwhile. Even after a free,
// the memory is kept until every importer has closed it or has ended. Linux only.
enum StowageStatus stowage_export(const struct StowageDevice *device, void *address, int socket);

// Receives a buffer from stowage_export, and gives its first byte and its size. The device is the
// exporter's GPU, or has peer access to it.
enum StowageStatus stowage_import(const struct StowageDevice *device,
                                  int socket,
                                  void **address,
                                  size_t *size,
                                  struct StowageImport **imported);

// Closes an imported buffer, once this process's work on it has finished. NULL is ignored.
enum StowageStatus stowage_import_close(struct StowageImport *imported);

// Allocates `size` bytes for work on `stream`. `*address` is NULL on failure and for size 0.
enum StowageStatus stowage_allocate(const struct StowageDevice *device,
                                    size_t size,
                                    void *stream,
                                    void **address);

// As stowage_allocate, with options.
enum StowageStatus stowage_allocate_with(const struct StowageDevice *device,
                                         const struct StowageRequest *request,
                                         void **address);

// Frees a buffer without waiting for its streams; their queued work is safe. NULL is ignored.
// A foreign or repeated free gives STOWAGE_STATUS_UNKNOWN_ADDRESS. After any other failure the
// buffer is gone all the same.
enum StowageStatus stowage_free(const struct StowageDevice *device, void *address);

// Declares that work on another stream than its own uses a buffer, so that the memory is not
// reused until that stream has passed the free. It orders nothing.
enum StowageStatus stowage_use_on(const struct StowageDevice *device, void *address, void *stream);

// Call this before destroying a stream that the device has been given, after queueing its last
// work. It does not wait. A stream that the device has not seen is ignored.
enum StowageStatus stowage_retire_stream(const struct StowageDevice *device, void *stream);

// Gives idle memory back until at most `target` bytes are held, or none is idle.
enum StowageStatus stowage_trim(const struct StowageDevice *device, uint64_t target);

// As stowage_open_budget, for a budget that can sleep.
enum StowageStatus stowage_open_sleepable_budget(const struct StowageDevice *device,
                                                 const char *name,
                                                 uint64_t limit,
                                                 struct StowageDevice **budget);

// Waits for the streams that the device knows, and gives the budget's physical memory back. With
// `keep` other than 0, the contents are first copied to pinned memory. Nothing may touch the
// budget's memory until it wakes. Its buffers may be freed meanwhile.
enum StowageStatus stowage_sleep(const struct StowageDevice *budget, int keep);

// Brings the memory back at the same addresses. If it fails, the budget sleeps on and loses nothing.
enum StowageStatus stowage_wake(const struct StowageDevice *budget);

// Reads the counters.
enum StowageStatus stowage_stats(const struct StowageDevice *device, struct StowageStats *stats);

// Starts the peaks again from the present figures.
enum StowageStatus stowage_reset_peaks(const struct StowageDevice *device);

// The message of this thread's last failed call, with the whole report if memory ran out. It is
// never null, and lasts until the thread's next failure or its end.
const char *stowage_last_error(void);

// Makes weights of `count` parts, grouped in units such as layers. They take no device memory until
// they are used. Unless `flags` says otherwise, units in ordinary memory are copied to pinned memory
// as far as there is room. A file that changes afterwards is an error when it is next read.
enum StowageStatus stowage_weights_create(const struct StowageDevice *device,
                                          const char *name,
                                          const struct StowageWeightPart *parts,
                                          size_t count,
                                          uint64_t flags,
                                          struct StowageWeights **weights);

// Where the unit's part number `part` starts in it. That is a multiple of the device's alignment.
enum StowageStatus stowage_weights_offset(const struct StowageWeights *weights,
                                          size_t unit,
                                          size_t part,
                                          size_t *offset);

// Copies a unit to pinned memory, unless it is there. `*copy` is then that memory, which is read-only
// and lasts as long as the weights. It is NULL if there is no room, and on the host.
enum StowageStatus stowage_weights_pin(const struct StowageWeights *weights,
                                       size_t unit,
                                       const void **copy);

// Gets a unit for later work on `stream`, and starts the uploads of those that are likely to follow.
// `*address` is where it starts. With virtual memory that is the same every time. Queue the kernels
// that read it on that stream, and then release `*held`.
//
// If the stream is being captured, the uploads become part of the graph, and the weights keep their
// present memory until stowage_weights_forget_graphs. No unit may be held at a launch of that graph,
// and no other use of the weights may overlap it.
enum StowageStatus stowage_weights_acquire(const struct StowageWeights *weights,
                                           size_t unit,
                                           void *stream,
                                           const void **address,
                                           struct StowageUnit **held);

// Lets a unit leave the device, once the work that is queued on its stream has finished. It does not
// wait. NULL is ignored.
enum StowageStatus stowage_weights_release(struct StowageUnit *held);

// Gives device memory back until at most `target` bytes are held, apart from what units in use and
// graphs keep. Later passes take it again.
enum StowageStatus stowage_weights_trim(const struct StowageWeights *weights, uint64_t target);

// Says that no graph which has captured these weights will be launched again, so that they can give
// way once more. It waits for the device.
enum StowageStatus stowage_weights_forget_graphs(const struct StowageWeights *weights);

// Reads the counters.
enum StowageStatus stowage_weights_stats(const struct StowageWeights *weights,
                                         struct StowageWeightsStats *stats);

// Ends the weights. Their memory goes once every unit has been released and its work has finished.
// No part's `data` is read afterwards. NULL is ignored.
enum StowageStatus stowage_weights_destroy(struct StowageWeights *weights);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* STOWAGE_H */
