// What the patched model loader calls.
#pragma once

#include "../ggml/huge-pages.h"
#include "ggml-backend.h"
#include "llama.h"

#include <string>
#include <utility>
#include <vector>

struct llama_hparams;
struct llama_model_loader;

// llama.cpp's name for an architecture that a model or an adapter may name as bitnet.cpp does.
std::string tritforge_architecture(const std::string & name);

// Reads bitnet.cpp's architecture names as `bitnet`, and corrects the known faults of its files.
// Only the metadata in memory changes.
void tritforge_adapt_metadata(llama_model_loader & loader);

// Whether the file has I2_S tensors. Throws if one of them cannot be run.
bool tritforge_is_ternary(const llama_model_loader & loader);

// Keeps, of our buffer types, the one that the key `tritforge.kernel` names.
void tritforge_choose_buffer_types(
    llama_model_loader & loader, std::vector<std::pair<ggml_backend_dev_t, ggml_backend_buffer_type_t>> & types);

// Each throws on a value that no trained model has. `data` is the tensor as its file holds it.
void tritforge_check_settings(const llama_hparams & settings);
void tritforge_check_weights(const ggml_tensor * weights, const void * data);

// If the graph has a ternary product, lets our attention and head compute it. Returns the graph.
extern "C" LLAMA_API ggml_cgraph * tritforge_mark_graph(ggml_cgraph * graph);

// Whether llama-quantize is to copy ternary projections, and so the file's label too. Throws if it was asked to change them.
bool tritforge_keeps_ternary(const llama_model_loader & loader, const llama_model_quantize_params & wanted);
