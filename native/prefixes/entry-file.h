// One entry as a file: a header, and then the bytes.
//
// - A file gets its name only once it is whole, and after that only its count of uses changes. So there is no lock.
// - Nothing is flushed to the device. The header and the bytes have a checksum each, which every read checks.
// - Only the owner may read it.
#pragma once

#include "tier.h"

#include <optional>

namespace tritforge {

constexpr const char * UNFINISHED_SUFFIX = ".partial";

struct entry_header {
    entry    held;
    uint64_t bytes_checksum;
    uint64_t checksum;  // of all the above
    uint64_t uses;
};

std::string hexadecimal(const prefix_name & name);

// "PARENT-NAME", so that a folder's listing shows which files follow a prefix.
std::string file_name(const entry & held);

// None if the file is gone, cut off, damaged, or another entry's.
std::optional<entry_header> read_entry_header(const std::filesystem::path & file);
payload                     read_entry(const std::filesystem::path & file, uint64_t bytes);

bool write_entry(const std::filesystem::path & file, const entry & held, const payload & bytes);

// The file's time of modification is then that of its last use.
void count_entry_use(const std::filesystem::path & file);

}  // namespace tritforge
