/* A program that loads the library as a plugin. It is not linked to it. */
#include <dlfcn.h>
#include <pthread.h>
#include <stowage.h>

#define FIND(name) ((__typeof__(name) *)dlsym(library, #name))

/* On a thread that ends, since a live one's destructors would keep the library loaded. */
static void *use(void *library) {
    StowageDevice *device;
    if (FIND(stowage_open)("host", 0, "idle_timeout=1ms", &device)) return NULL;
    return FIND(stowage_close)(device) ? NULL : library;
}

int main(void) {
    void *library = dlopen("libstowage.so.0", RTLD_NOW), *used;
    pthread_t thread;
    if (!library || pthread_create(&thread, NULL, use, library)) return 1;
    if (pthread_join(thread, &used) || !used || dlclose(library)) return 2;
    /* A thread of the library's may still be running, so its code must stay. */
    return dlopen("libstowage.so.0", RTLD_NOW | RTLD_NOLOAD) ? 0 : 3;
}
