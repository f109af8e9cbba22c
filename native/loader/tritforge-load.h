// What the patched model loader calls.
#pragma once

#include "../ggml/huge-pages.h"
#include "ggml-backend.h"
#include "llama.h"

#include <string>
#include <utility>
#include <vector>

struct llama_file;
struct llama_hparams;
struct llama_model_base;
struct llama_model_loader;

// llama.cpp's name for an architecture that a model or an adapter may name as bitnet.cpp does.
std::string tritforge_architecture(const std::string & name);

// Reads bitnet.cpp's architecture names as `bitnet`, and corrects the known faults of its files.
// Only the metadata in memory changes.
void tritforge_adapt_metadata(llama_model_loader & loader, const std::string & path);

// Whether the file has weights for our kernels. Throws if it has I2_S tensors that cannot be run.
bool tritforge_is_ternary(const llama_model_loader & loader);

// Keeps, of our buffer types for I2_S, the one that the key `tritforge.kernel` names.
void tritforge_choose_buffer_types(
    llama_model_loader & loader, std::vector<std::pair<ggml_backend_dev_t, ggml_backend_buffer_type_t>> & types);

// Names the model that the checks below will see. Its zeros pass if a set-up has marked it as intact.
void tritforge_begin_checks(const std::string & path);

// Each throws on a value that no trained model has. `data` is the tensor as its file holds it.
void tritforge_check_settings(const llama_hparams & settings);
void tritforge_check_weights(const ggml_tensor * weights, const void * data);

// Checks a tensor that llama.cpp has read itself, and lets our kernels have it if they can take it.
void tritforge_admit_weights(ggml_tensor * weights, const void * data);

// Reads, checks and packs a tensor on all threads. False if it is not in our buffer for weights in groups.
bool tritforge_load_groups(ggml_tensor * weights, llama_file & file, size_t offset);

// False if the table is not packed.
bool tritforge_read_packed_rows(const ggml_tensor * table, int64_t first, int64_t count, float * weights);

// For the BitNet embedding models. Their other tensors must have been created.
bool tritforge_has_input_norms(const llama_model_loader & loader);
void tritforge_create_input_norms(llama_model_base & model, const llama_model_loader & loader);

// If the graph has a ternary product, lets our kernels compute the rest of it too, and asks GPUs for sums in F32.
// Returns the graph.
extern "C" LLAMA_API ggml_cgraph * tritforge_mark_graph(ggml_cgraph * graph);

// Whether llama-quantize is to copy I2_S projections, and so the file's label too.
// Throws if it was asked to change them, or to write a type that it can only read.
bool tritforge_keeps_ternary(const llama_model_loader & loader, const llama_model_quantize_params & wanted);
