#include "vocabulary.h"

#include "../../templates/tritforge_kernels.h"

#include <algorithm>
#include <cmath>
#include <new>
#include <utility>

namespace tritforge {

namespace {

constexpr size_t MOST_RARE  = 1024;
constexpr size_t CANDIDATES = 16;  // enough for a sampler's penalties to change their order

// Not a view, which our kernels would not take for weights.
ggml_tensor first_rows(const ggml_tensor * matrix, int64_t rows) {
    ggml_tensor part = *matrix;
    part.ne[1]       = rows;
    part.nb[2] = part.nb[3] = rows * part.nb[1];
    return part;
}

}  // namespace

short_vocabulary::short_vocabulary(ggml_tensor * head) :
    head(head), common((int) std::min<int64_t>(head->ne[1], GGML_PAD(head->ne[1] / 4, TF_ROW_STEP))),
    tensors(ggml_init({ ggml_tensor_overhead(), nullptr, true })) {
    const bool has_blocks = head->ne[0] % ggml_blck_size(GGML_TYPE_Q8_0) == 0;
    rare_rows = ggml_new_tensor_2d(tensors.get(), has_blocks ? GGML_TYPE_Q8_0 : GGML_TYPE_F16, head->ne[0], MOST_RARE);
    buffer.reset(ggml_backend_alloc_ctx_tensors_from_buft(tensors.get(), ggml_backend_cpu_buffer_type()));
    if (!buffer) {
        throw std::bad_alloc();
    }
}

bool short_vocabulary::admit(llama_token token) {
    if (token < common || !is_rare.insert(token).second) {
        return true;
    }
    if (rare.size() < MOST_RARE) {
        rare.push_back(token);
    } else {
        is_rare.erase(std::exchange(rare[admitted % MOST_RARE], token));
    }
    admitted++;
    copied = std::max(copied, admitted - rare.size());
    return false;
}

void short_vocabulary::build(ggml_context * context, ggml_cgraph * graph, ggml_tensor * x, bool whole) {
    const auto score = [&](ggml_tensor * rows) {
        ggml_tensor * scores = ggml_mul_mat(context, rows, x);
        ggml_set_output(scores);
        ggml_build_forward_expand(graph, scores);
        return scores;
    };
    new_tokens = new_rows = nullptr;
    if (admitted > copied) {
        ggml_set_input(new_tokens = ggml_new_tensor_1d(context, GGML_TYPE_I32, admitted - copied));
        ggml_set_input(new_rows = ggml_new_tensor_1d(context, GGML_TYPE_I32, admitted - copied));
        ggml_build_forward_expand(graph, ggml_set_rows(context, rare_rows, ggml_get_rows(context, head, new_tokens), new_rows));
    }
    common_head   = first_rows(head, whole ? head->ne[1] : common);
    rare_head     = first_rows(rare_rows, rare.size());
    common_scores = score(&common_head);
    rare_scores   = whole || rare.empty() ? nullptr : score(&rare_head);
}

void short_vocabulary::set_inputs() {
    for (int at = 0; copied < admitted; at++, copied++) {
        ((int32_t *) new_tokens->data)[at] = rare[copied % MOST_RARE];
        ((int32_t *) new_rows->data)[at]   = int32_t(copied % MOST_RARE);
    }
}

std::vector<llama_token_data> short_vocabulary::likeliest() const {
    std::vector<llama_token_data> best;
    float                         least = -INFINITY;
    const auto take = [&](llama_token token, float score) {
        best.insert(std::find_if(best.begin(), best.end(), [&](const auto & other) { return other.logit < score; }), { token, score, 0.0f });
        if (best.size() > CANDIDATES) {
            best.pop_back();
            least = best.back().logit;
        }
    };
    const float * scores = (const float *) common_scores->data;
    for (int token = 0, end = (int) common_scores->ne[0]; token < end; token++) {
        if (scores[token] > least) take(token, scores[token]);
    }
    for (size_t row = 0; rare_scores && row < rare.size(); row++) {
        if (const float score = ((const float *) rare_scores->data)[row]; score > least) take(rare[row], score);
    }
    return best;
}

}  // namespace tritforge
