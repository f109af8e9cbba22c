#include "tritforge-log.h"

#include "log.h"

#include <atomic>
#include <string_view>

static std::atomic<bool> withholding_quotes;

// The length of what the logging macros and their callers put first: the names of a component and a function.
static size_t label_length(std::string_view format) {
    constexpr std::string_view FUNCTION = "%12.*s: ", SLOT = "id %2d | task %d | ", OWN_FUNCTION = "%s: ";
    size_t length = format.find(FUNCTION);
    length        = length == format.npos ? 0 : length + FUNCTION.size();
    for (const std::string_view label : { SLOT, OWN_FUNCTION }) {
        if (format.substr(length, label.size()) == label) {
            length += label.size();
        }
    }
    return length;
}

void tritforge_withhold_quotes_from_log() {
    withholding_quotes = true;
}

std::string tritforge_log_format(ggml_log_level level, const char * format) {
    const std::string whole = format;
    if (!withholding_quotes || level == GGML_LOG_LEVEL_NONE || common_log_get_verbosity_thold() > LOG_DEFAULT_LLAMA) {
        return whole;
    }
    size_t at = label_length(whole);
    if (whole.substr(at) == "%s") {  // a fixed sentence, or a message from the libraries, which say why a run failed
        return whole;
    }
    while ((at = whole.find('%', at)) != whole.npos) {
        const size_t conversion = whole.find_first_not_of("0123456789.*+-# ", at + 1);
        if (conversion == whole.npos) {
            break;
        }
        if (whole[conversion] == 's' || whole[conversion] == 'c') {
            return whole.substr(0, at) + "... (--verbose shows the rest)\n";
        }
        at = conversion + 1;
    }
    return whole;
}
