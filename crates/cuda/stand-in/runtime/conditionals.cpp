// Conditional nodes of graphs. A body is captured as a graph of its own, which never runs.
#include "runtime.h"

extern "C" {

cudaError_t cudaGraphConditionalHandleCreate(cudaGraphConditionalHandle *handle, cudaGraph_t,
                                             unsigned, unsigned) {
    return *handle = 1, cudaSuccess;
}

cudaError_t cudaGraphAddNode(cudaGraphNode_t *node, cudaGraph_t, const cudaGraphNode_t *,
                             const cudaGraphEdgeData *, size_t, cudaGraphNodeParams *parameters) {
    static cudaGraph_t body;
    if (parameters->type != cudaGraphNodeTypeConditional)
        return runtime::noted(cudaErrorNotSupported);
    return *node = nullptr, parameters->conditional.phGraph_out = &body, cudaSuccess;
}

cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t, cudaGraphNode_t *,
                                                const cudaGraphEdgeData *, size_t, unsigned) {
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCaptureToGraph(cudaStream_t stream, cudaGraph_t, const cudaGraphNode_t *,
                                          const cudaGraphEdgeData *, size_t,
                                          cudaStreamCaptureMode mode) {
    return cudaStreamBeginCapture(stream, mode);
}
}
