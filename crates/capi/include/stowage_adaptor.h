/* For the adaptors that ship in one wheel with the library. Any release may change it. */

#ifndef STOWAGE_ADAPTOR_H
#define STOWAGE_ADAPTOR_H

/* Generated from crates/capi/src: run `UPDATE_HEADER=1 cargo test -p stowage-capi`. */

#include <stdbool.h>
#include <stowage.h>

// A graph's capture that is under way.
typedef struct StowageAdaptorCapture StowageAdaptorCapture;

// A stream that lasts as long as the process.
typedef struct StowageAdaptorStream StowageAdaptorStream;

// Owns a buffer until stowage_adaptor_free. It may be moved by copying its bytes.
typedef struct StowageAdaptorBuffer {
  uint64_t words[7];
} StowageAdaptorBuffer;

// What stowage_adaptor_allocate gives.
typedef struct StowageAdaptorAllocation {
  uint64_t address;
  // What the pool that served it holds now. A change shows that it has called the driver.
  uint64_t held_bytes;
} StowageAdaptorAllocation;

// The physical memory behind a part of a buffer, as another process can take it.
typedef struct StowageAdaptorPiece {
  uint64_t address;
  uint64_t size;
  // The caller closes it.
  int descriptor;
} StowageAdaptorPiece;

// A range that a pool holds.
typedef struct StowageAdaptorSpan {
  uint64_t address;
  uint64_t size;
  // The start of the driver's allocation, or of the reserved addresses, that it lies in.
  uint64_t region;
  bool is_live;
  // Its memory is mapped page by page.
  bool is_mapped;
} StowageAdaptorSpan;

// A range of a CUDA device that has just got memory, or is about to lose it.
typedef struct StowageAdaptorChange {
  uint64_t address;
  uint64_t size;
  uint32_t ordinal;
  bool is_new;
  // It is a mapped piece, and not an allocation of the driver.
  bool is_mapped;
} StowageAdaptorChange;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Counts what all threads have entered, and is read atomically. At zero, no thread is in a budget.
const size_t *stowage_adaptor_scope_entries(void);

// The id of the thread's budget on a device, or 0 if it is in none. Given a budget, that one's id.
uint64_t stowage_adaptor_budget_id(const StowageDevice *device);

// Says whether the thread is in a budget that can sleep.
bool stowage_adaptor_budget_can_sleep(const StowageDevice *device);

// Fails as a request would if the thread's budget is asleep.
StowageStatus stowage_adaptor_check_awake(const StowageDevice *device);

// The id of the budget that a buffer came from, or 0.
uint64_t stowage_adaptor_budget_of(const StowageDevice *device,
                                   const struct StowageAdaptorBuffer *buffer);

// The same for a segment or an address from stowage_allocate_with. It is 0 for any other address.
uint64_t stowage_adaptor_budget_at(const StowageDevice *device, uint64_t address);

// Lowers the driver's counts of free and total memory to what `limit` allows the device, and to
// what the thread's budget allows.
void stowage_adaptor_limit_memory_info(const StowageDevice *device,
                                       uint64_t limit,
                                       size_t *free,
                                       size_t *total);

// Takes on a stream that is never destroyed. Its requests then need no driver call, and are not
// refused during a graph's capture.
StowageStatus stowage_adaptor_stream(const StowageDevice *device,
                                     void *raw,
                                     struct StowageAdaptorStream **stream);

// Allocates in the thread's scope. It never waits for another thread's free.
StowageStatus stowage_adaptor_allocate(const StowageDevice *device,
                                       size_t size,
                                       size_t alignment,
                                       bool is_unmapped,
                                       const struct StowageAdaptorStream *stream,
                                       struct StowageAdaptorBuffer *buffer,
                                       struct StowageAdaptorAllocation *allocation);

// As stowage_free. The buffer is not used again.
StowageStatus stowage_adaptor_free(struct StowageAdaptorBuffer *buffer);

// As stowage_use_on.
StowageStatus stowage_adaptor_use_on(struct StowageAdaptorBuffer *buffer,
                                     const struct StowageAdaptorStream *stream);

// Exports the piece at an address inside a mapped buffer.
StowageStatus stowage_adaptor_export_piece(const struct StowageAdaptorBuffer *buffer,
                                           uint64_t address,
                                           struct StowageAdaptorPiece *piece);

// Call it before an engine's first request to a CUDA device. Freed memory then changes stream, or
// goes back to the driver, only when all work that the device had at the free has finished. No
// stream need be retired.
StowageStatus stowage_adaptor_track_all_work(const StowageDevice *device);

// Call it before a graph's capture begins. It makes room for the graph: paged pools are trimmed, and
// offloaded weights give way. The device then gives nothing back to the driver, and asks nothing of
// `stream`. That is NULL for a stream which the device does not know, and then no room is made.
StowageStatus stowage_adaptor_capture_begin(const StowageDevice *device,
                                            const struct StowageAdaptorStream *stream,
                                            struct StowageAdaptorCapture **capture);

// Call it after the capture has ended.
StowageStatus stowage_adaptor_capture_end(struct StowageAdaptorCapture *capture);

// Calls stowage_open_to_peer for every device that has direct access to this one. If one has not,
// stowage_allocate_with then gives unmapped memory, which alone a plain copy can take there.
StowageStatus stowage_adaptor_open_to_peers(const StowageDevice *device);

// Waits for all work on a CUDA device, even on streams that it does not know.
StowageStatus stowage_adaptor_synchronize(const StowageDevice *device);

// Gives back all idle memory of the device and its budgets.
StowageStatus stowage_adaptor_trim(const StowageDevice *device);

// Says whether these settings give any CUDA device a pool that maps pages. Asking does not start
// the driver.
bool stowage_adaptor_may_map(const char *settings);

// Says whether the device's pool maps pages.
bool stowage_adaptor_is_paged(const StowageDevice *device);

// Says whether stowage_open_shared has opened a CUDA device. Asking does not start the driver.
bool stowage_adaptor_is_open(uint32_t ordinal);

// What the device and its budgets hold.
uint64_t stowage_adaptor_held_bytes(const StowageDevice *device);

// Corrects this thread's last out-of-memory error, for the bytes that are idle inside segments.
void stowage_adaptor_report_private_idle(uint64_t bytes);

// Calls `visit` for each range of the device and its budgets, except segments. Those of one region
// come together, and in order.
StowageStatus stowage_adaptor_spans(const StowageDevice *device,
                                    void (*visit)(void*, struct StowageAdaptorSpan),
                                    void *context);

// Calls `observer` for each later change, on any thread. It must not call the library.
StowageStatus stowage_adaptor_observe(const StowageDevice *device,
                                      void (*observer)(struct StowageAdaptorChange));

// The host may write the buffer at once. So call stowage_adaptor_free only when no work uses it.
StowageStatus stowage_adaptor_pinned_allocate(const StowageDevice *device,
                                              size_t size,
                                              struct StowageAdaptorBuffer *buffer,
                                              void **address);

// What those buffers hold from the driver, with the idle memory between them.
uint64_t stowage_adaptor_pinned_held_bytes(const StowageDevice *device);

// Gives that idle memory back.
StowageStatus stowage_adaptor_pinned_trim(const StowageDevice *device);

// Makes an allocation of the driver, which no stream has touched, in the thread's budget. It
// works during a graph's capture.
StowageStatus stowage_adaptor_segment_allocate(const StowageDevice *device,
                                               size_t size,
                                               void **address);

// Waits for the whole device, as cudaFree does, and gives a segment back to the driver.
StowageStatus stowage_adaptor_segment_free(const StowageDevice *device, void *address);

// Sends the thread's requests for the budget's device to the budget.
StowageStatus stowage_adaptor_enter(const StowageDevice *budget);

// Undoes the thread's last stowage_adaptor_enter of this budget.
StowageStatus stowage_adaptor_leave(const StowageDevice *budget);

// With true, takes the thread out of the budgets that it has entered. False undoes that.
StowageStatus stowage_adaptor_hide_budgets(bool hide);

// Names the thread's requests, or with NULL goes back to the name before.
StowageStatus stowage_adaptor_name(const char *name);

// Has `namer` name all other requests from now on. It is called on the thread of each, with no
// lock held, and returns NULL or a name that lasts until that thread calls it again.
void stowage_adaptor_name_with(const char *(*namer)(void));

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* STOWAGE_ADAPTOR_H */
