// Streams, events and graphs.
#include "runtime.h"

// The driver's first form of this call, whose name cuda.h now gives to a later one.
extern "C" CUresult capture_info(CUstream, cudaStreamCaptureStatus *,
                                 unsigned long long *) __asm__("cuStreamGetCaptureInfo");

extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    return *least = 0, *greatest = -1, cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int) {
    return DRIVER(cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return DRIVER(cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return DRIVER(cuStreamDestroy(stream)); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return DRIVER(cuStreamQuery(stream)); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return DRIVER(cuStreamSynchronize(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    return DRIVER(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return DRIVER(cuEventCreate(event, flags));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return DRIVER(cuEventRecord(event, stream));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return flags ? runtime::noted(cudaErrorNotSupported) : cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return DRIVER(cuEventQuery(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return DRIVER(cuEventSynchronize(event)); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return DRIVER(cuEventDestroy(event)); }

// The stand-in has no clock. Autotuning needs a time, and any will do.
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t, cudaEvent_t end) {
    return *milliseconds = 1, cudaEventQuery(end);
}

// No process can run another's work, so an event passes before it is sent.
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle, cudaEvent_t event) {
    return *handle = {}, cudaEventSynchronize(event);
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t) {
    return cudaEventCreateWithFlags(event, cudaEventDisableTiming);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    return DRIVER(cuThreadExchangeStreamCaptureMode(reinterpret_cast<CUstreamCaptureMode *>(mode)));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    return DRIVER(cuStreamBeginCapture(stream, CUstreamCaptureMode(mode)));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    if (graph) return DRIVER(cuStreamEndCapture(stream, graph));
    // Nobody asks for the body of a conditional node.
    cudaGraph_t body;
    cudaError_t error = DRIVER(cuStreamEndCapture(stream, &body));
    return error ? error : cudaGraphDestroy(body);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) {
    return DRIVER(cuStreamIsCapturing(stream, reinterpret_cast<CUstreamCaptureStatus *>(status)));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **nodes, const cudaGraphEdgeData **edges,
                                     size_t *count) {
    if (graph) *graph = nullptr;
    if (nodes) *nodes = nullptr;
    if (edges) *edges = nullptr;
    if (count) *count = 0;
    unsigned long long unwanted;
    return DRIVER(capture_info(stream, status, id ? id : &unwanted));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    return DRIVER(cuGraphGetNodes(graph, nodes, count));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags) {
    return DRIVER(cuGraphInstantiateWithFlags(executable, graph, flags));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return DRIVER(cuGraphLaunch(executable, stream));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return DRIVER(cuGraphDestroy(graph)); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
    return DRIVER(cuGraphExecDestroy(graph));
}
}
