#include "entry-file.h"

#include "hash/xxhash/xxhash.h"

#include <cstddef>
#include <fstream>
#include <random>

namespace fs = std::filesystem;

namespace tritforge {

static uint64_t checksum_of(const entry_header & header) { return XXH3_64bits(&header, offsetof(entry_header, checksum)); }

static std::optional<entry_header> header_of(std::istream & stream, const fs::path & file) {
    entry_header    header;
    std::error_code error;
    if (stream.read((char *) &header, sizeof header) && header.checksum == checksum_of(header) &&
        file.filename() == file_name(header.held) && fs::file_size(file, error) == sizeof header + header.held.bytes) {
        return header;
    }
    return std::nullopt;
}

std::string hexadecimal(const prefix_name & name) {
    std::string text;
    for (const uint8_t byte : name) {
        text += "0123456789abcdef"[byte >> 4];
        text += "0123456789abcdef"[byte & 15];
    }
    return text;
}

std::string file_name(const entry & held) { return hexadecimal(held.parent) + "-" + hexadecimal(held.name); }

std::optional<entry_header> read_entry_header(const fs::path & file) {
    std::ifstream stream(file, std::ios::binary);
    return header_of(stream, file);
}

payload read_entry(const fs::path & file, uint64_t size) {
    std::ifstream stream(file, std::ios::binary);
    const auto    header = header_of(stream, file);
    if (!header || header->held.bytes != size) return nullptr;
    const payload bytes(new uint8_t[size]);
    return stream.read((char *) bytes.get(), size) && XXH3_64bits(bytes.get(), size) == header->bytes_checksum ? bytes : nullptr;
}

bool write_entry(const fs::path & file, const entry & held, const payload & bytes) {
    entry_header header = { held, XXH3_64bits(bytes.get(), held.bytes), 0, 0 };
    header.checksum     = checksum_of(header);

    std::random_device random;
    const fs::path     unfinished = file.parent_path() / (std::to_string(random()) + "-" + std::to_string(random()) + UNFINISHED_SUFFIX);
    std::error_code    error;
    std::ofstream      stream(unfinished, std::ios::binary);
    fs::permissions(unfinished, fs::perms::owner_read | fs::perms::owner_write, error);
    if (!error) {
        stream.write((const char *) &header, sizeof header).write((const char *) bytes.get(), held.bytes);
    }
    stream.close();
    if (stream && !error) {
        fs::rename(unfinished, file, error);
        if (!error) return true;
    }
    fs::remove(unfinished, error);
    return false;
}

void count_entry_use(const fs::path & file) {
    std::fstream stream(file, std::ios::binary | std::ios::in | std::ios::out);
    if (auto header = header_of(stream, file)) {
        header->uses++;
        stream.seekp(offsetof(entry_header, uses)).write((const char *) &header->uses, sizeof header->uses);
    }
}

}  // namespace tritforge
