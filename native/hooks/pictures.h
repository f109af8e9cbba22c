// Pictures in a chat. Their encoder is the file that TRITFORGE_ENCODER names, and it is loaded when the first one comes.
#pragma once

#include "server-common.h"

// Once the model has loaded. `loaded` is the encoder of --mmproj, or null. Returns whether there is one to load later.
bool tritforge_expect_pictures(const common_params & params, llama_context * context, mtmd_context * loaded);

// Throws if the server would have to fetch this or open it as a file.
void tritforge_refuse_address(const std::string & url);

namespace tritforge {

struct picture_encoder {
    mtmd_context * context = nullptr;
    std::string    name;  // a hash of its file
};

// For a task that has pictures, and so has loaded it.
const picture_encoder & loaded_encoder();

// Adds the prompt's tokens, with one of the files in the place of each media marker.
void tokenize_with_pictures(const std::string & prompt, const std::vector<raw_buffer> & files, server_tokens & tokens);

}  // namespace tritforge
