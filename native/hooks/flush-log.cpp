// llama.cpp prints its log on a thread that it does not wait for, so a busy machine can lose a tool's result.

#include "log.h"

static const struct flush_at_exit {
    ~flush_at_exit() { common_log_pause(common_log_main()); }
} flusher;
