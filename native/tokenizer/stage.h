// One step of a normalizer or pre-tokenizer. docs/tokenizers.md defines the stored form.
#pragma once

#include "tokenizer/pattern.h"

namespace tritforge {

class stage {
public:
    // Throws on an operation or argument that this version does not know.
    stage(const std::string & name, const std::string & first, const std::string & second);

    bool splits() const { return op == split; }

    // For a stage that splits: the parts to keep, none of them empty.
    std::vector<span> parts(text_view piece) const;

    // For any other stage. `starts_input` says that nothing came before this piece.
    text rewrite(text_view piece, bool starts_input) const;

private:
    enum operation { split, replace, prepend, ensure_prefix, nfc, byte_level };
    enum behaviour { removed, isolated, contiguous, merged_with_previous, merged_with_next };

    operation op;
    pattern   delimiter;
    text      content;
    behaviour on_match   = isolated;
    bool      inverted   = false;
    bool      first_only = false;
};

}  // namespace tritforge
