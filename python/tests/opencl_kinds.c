/* Under a limit of 24 MiB, only one of these allocations fits at a time. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <assert.h>

enum { SIZE = 16 << 20 };

int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    cl_ulong total;
    cl_int status;
    assert(!clGetPlatformIDs(1, &platform, NULL));
    assert(!clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    assert(!clGetDeviceInfo(device, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof total, &total, NULL));
    assert(total == 24 << 20);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);

    cl_image_format format = {CL_RGBA, CL_FLOAT};
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, .image_width = 1024, .image_height = 1024};
    cl_mem image = clCreateImage(context, 0, &format, &shape, NULL, NULL);
    assert(image && !clSVMAlloc(context, 0, SIZE, 0));
    assert(!clCreateBuffer(context, 0, SIZE, NULL, &status));
    assert(status == CL_MEM_OBJECT_ALLOCATION_FAILURE);
    clReleaseMemObject(image);

    void *shared = clSVMAlloc(context, 0, SIZE, 0);
    assert(shared && !clCreateImage(context, 0, &format, &shape, NULL, &status));
    assert(status == CL_MEM_OBJECT_ALLOCATION_FAILURE);
    clSVMFree(context, shared);
    assert((shared = clSVMAlloc(context, 0, SIZE, 0)));
    assert(!clEnqueueSVMFree(queue, 1, &shared, NULL, NULL, 0, NULL, NULL) && !clFinish(queue));

    /* The driver's own refusal reaches the program, and leaves nothing counted. */
    assert(!clCreateBuffer(context, CL_MEM_USE_HOST_PTR, 4 << 20, NULL, &status));
    assert(status == CL_INVALID_HOST_PTR);

    /* An image over a buffer has the buffer's memory. */
    cl_mem buffer = clCreateBufferWithProperties(context, NULL, 0, SIZE, NULL, NULL);
    cl_image_desc over = {CL_MEM_OBJECT_IMAGE1D_BUFFER, .image_width = SIZE / 16, .buffer = buffer};
    assert(buffer && !clCreateBuffer(context, 0, SIZE, NULL, NULL));
    assert((image = clCreateImage(context, 0, &format, &over, NULL, NULL)));
    clReleaseMemObject(image);
    clReleaseMemObject(buffer);
    clReleaseCommandQueue(queue);
    return clReleaseContext(context);
}
