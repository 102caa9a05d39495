/* Stowage as ONNX Runtime's CPU allocator. Compile stowage_ort.cpp into your program. */
#ifndef STOWAGE_ORT_H
#define STOWAGE_ORT_H

#include <onnxruntime_c_api.h>
#include <stowage.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Serves the CPU memory of every later session of `env` that sets session.use_env_allocators=1.
 * `device` is a host device, and stays open until those sessions and their values are released.
 * Like ONNX Runtime's own calls, it returns NULL or a status to release. */
OrtStatus *stowage_ort_register(const OrtApi *api, OrtEnv *env, StowageDevice *device);

#ifdef __cplusplus
}
#endif

#endif
