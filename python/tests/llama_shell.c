/* Drives an unmodified libllama. It answers each line of its input with one line.
 *
 * usage: llama_shell MODEL CONTEXT FLASH_ATTENTION SEQUENCES UNIFIED CACHE_TYPE */
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TOKENS = 2048, MOST_SEQUENCES = 4 };

static struct llama_context *context;
static llama_memory_t memory;
static struct llama_batch batch;
static int vocabulary;
static uint8_t *saved;
static size_t saved_size;

static void log_errors(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

/* Gives `count` more tokens to each of some sequences, and prints a hash of their last logits. */
static void feed(int first, int last, int count) {
    batch.n_tokens = 0;
    for (int sequence = first; sequence <= last; sequence++) {
        llama_pos start = llama_memory_seq_pos_max(memory, sequence) + 1;
        for (int i = 0; i < count; i++) {
            int at = batch.n_tokens++;
            batch.token[at] = 100 + ((start + i) * 7919 + sequence * 331) % 20000;
            batch.pos[at] = start + i;
            batch.n_seq_id[at] = 1;
            batch.seq_id[at][0] = sequence;
            batch.logits[at] = i == count - 1;
        }
    }
    int status = llama_decode(context, batch);
    if (status) {
        printf("failed %d\n", status);
        return;
    }
    uint64_t hash = 14695981039346656037u;
    for (int at = count - 1; at < batch.n_tokens; at += count) {
        const float *logits = llama_get_logits_ith(context, at);
        for (int i = 0; i < vocabulary; i++) {
            uint32_t bits;
            if (logits[i] != logits[i]) exit(3);
            memcpy(&bits, logits + i, sizeof bits);
            hash = (hash ^ bits) * 1099511628211u;
        }
    }
    printf("logits %016llx\n", (unsigned long long)hash);
}

/* A sequence of -1 is the whole context. */
static bool save(int sequence) {
    saved_size = sequence < 0 ? llama_state_get_size(context)
                              : llama_state_seq_get_size(context, sequence);
    saved = realloc(saved, saved_size);
    return sequence < 0 ? llama_state_get_data(context, saved, saved_size)
                        : llama_state_seq_get_data(context, saved, saved_size, sequence);
}

static void obey(const char *word, int a, int b, int c) {
    bool is_done = true;
    if (!strcmp(word, "feed")) {
        feed(a, b, c);
        return;
    } else if (!strcmp(word, "shift")) {
        is_done = llama_memory_seq_rm(memory, a, b, b + c);
        llama_memory_seq_add(memory, a, b + c, -1, -c);
    } else if (!strcmp(word, "remove")) {
        is_done = llama_memory_seq_rm(memory, a, b, -1);
    } else if (!strcmp(word, "copy")) {
        llama_memory_seq_cp(memory, a, b, -1, -1);
    } else if (!strcmp(word, "clear")) {
        llama_memory_clear(memory, a);
    } else if (!strcmp(word, "save")) {
        is_done = save(a);
    } else if (!strcmp(word, "restore")) {
        is_done = a < 0 ? llama_state_set_data(context, saved, saved_size)
                        : llama_state_seq_set_data(context, saved, saved_size, a);
    } else {
        exit(2);
    }
    puts(is_done ? "done" : "failed");
}

int main(int count, char **words) {
    if (count != 7) return 2;
    llama_log_set(log_errors, NULL);
    llama_backend_init();
    ggml_backend_dev_t devices[] = {ggml_backend_dev_by_name("Vulkan0"), NULL};
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = devices;
    loading.n_gpu_layers = 99;
    struct llama_model *model = devices[0] ? llama_model_load_from_file(words[1], loading) : NULL;
    if (!model) return 1;
    vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));

    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = atoi(words[2]);
    options.flash_attn_type = atoi(words[3]);
    options.n_seq_max = atoi(words[4]);
    options.kv_unified = atoi(words[5]);
    options.type_k = options.type_v = strcmp(words[6], "q8_0") ? GGML_TYPE_F16 : GGML_TYPE_Q8_0;
    options.n_batch = MOST_TOKENS;
    options.n_ubatch = 64;
    options.n_threads = options.n_threads_batch = 1;
    if ((context = llama_init_from_model(model, options))) {
        memory = llama_get_memory(context);
        batch = llama_batch_init(MOST_TOKENS, 0, MOST_SEQUENCES);
        puts("ready");
        for (char line[80], word[16]; fflush(stdout), fgets(line, sizeof line, stdin);) {
            int a = 0, b = 0, c = 0;
            if (sscanf(line, "%15s %d %d %d", word, &a, &b, &c) > 0) obey(word, a, b, c);
        }
        llama_batch_free(batch);
        llama_free(context);
    }
    llama_model_free(model);
    llama_backend_free();
    return !context;
}
