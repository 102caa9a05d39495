/* Uses a tensor of 8 MiB with a cache's name in ways that llama.cpp seldom does. It waits for a line
 * of input after each. */
#include <assert.h>
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <stdio.h>
#include <string.h>

enum { WIDTH = 128, CELLS = 16384, ALL = WIDTH * CELLS, START = 100001, COUNT = 600007 };

static float written[ALL], found[ALL];

static void pause_after(const char *what) {
    puts(what);
    fflush(stdout);
    getchar();
}

int main(void) {
    ggml_backend_t backends[] = {ggml_backend_init_by_name("Vulkan0", NULL),
                                 ggml_backend_init_by_name("CPU", NULL)};
    struct ggml_init_params room = {1 << 20, NULL, true};
    struct ggml_context *cache = ggml_init(room), *work = ggml_init(room);
    struct ggml_tensor *keys = ggml_new_tensor_2d(cache, GGML_TYPE_F32, WIDTH, CELLS);
    ggml_set_name(keys, "cache_k_l0");
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors_from_buft(
        cache, ggml_backend_get_default_buffer_type(backends[0]));
    assert(buffer);

    for (int i = START; i < START + COUNT; i++) written[i] = i;
    ggml_backend_tensor_set(keys, written + START, START * 4, COUNT * 4);
    pause_after("written");

    struct ggml_cgraph *graph = ggml_new_graph(work);
    ggml_build_forward_expand(graph, ggml_scale_inplace(work, ggml_view_1d(work, keys, START + 9, 0), 2));
    ggml_backend_sched_t scheduler = ggml_backend_sched_new(backends, NULL, 2, 64, false, false);
    assert(ggml_backend_sched_graph_compute(scheduler, graph) == GGML_STATUS_SUCCESS);
    pause_after("scaled");

    for (int i = START; i < START + 9; i++) written[i] *= 2;
    memset(found, 1, sizeof found);
    ggml_backend_tensor_get(keys, found, 0, sizeof found);
    assert(!memcmp(found, written, sizeof found));
    ggml_backend_buffer_clear(buffer, 0);
    pause_after("cleared");

    ggml_backend_tensor_get(keys, found, 0, sizeof found);
    for (int i = 0; i < ALL; i++) assert(found[i] == 0);
    ggml_backend_sched_free(scheduler);
    ggml_backend_buffer_free(buffer);
    for (int i = 0; i < 2; i++) ggml_backend_free(backends[i]);
}
