// Entries as files, which any number of processes share.
//
// - The folders are the only index. What this process remembers of them may be out of date, which costs only time.
// - All models' files together stay within the limit, and within a quarter of the room that the disk would have
//   without them. Each process counts them again for each prompt, and after it has written a 32nd of the limit.
// - A write is over when `put` returns, so nothing that was put is lost when the process is killed.

#include "entry-file.h"
#include "eviction.h"
#include "tier.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <map>

namespace fs = std::filesystem;

namespace tritforge {

namespace {

constexpr double ABANDONED_SECONDS = 60;  // an unfinished file this old has lost its writer

std::vector<fs::directory_entry> listing(const fs::path & folder) {
    std::vector<fs::directory_entry> found;
    std::error_code                  error;
    for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator(); at.increment(error)) {
        found.push_back(*at);
    }
    return found;
}

bool is_hexadecimal(const std::string & name, size_t length) {
    return name.size() == length && name.find_first_not_of("0123456789abcdef-") == std::string::npos;
}

bool is_entry(const fs::directory_entry & file) {
    std::error_code error;
    return is_hexadecimal(file.path().filename().u8string(), 4 * sizeof(prefix_name) + 1) && file.is_regular_file(error);
}

double idle_seconds(const fs::path & file) {
    std::error_code error;
    const auto      changed = fs::last_write_time(file, error);
    return error ? 0 : std::chrono::duration<double>(fs::file_time_type::clock::now() - changed).count();
}

class disk final : public tier {
public:
    disk(const fs::path & folder, uint64_t limit) : folder(folder), stated_limit(limit) {
#ifdef SIGXFSZ
        std::signal(SIGXFSZ, SIG_IGN);  // past `ulimit -f`, a write then fails as on a full disk
#endif
    }

    void refresh() override {
        decltype(index) now;
        for (const auto & file : listing(folder)) {
            if (!is_entry(file)) continue;
            const std::string name = file.path().filename().u8string();
            if (auto known = index.extract(name)) {
                now.insert(std::move(known));
            } else {
                now[name] = nullptr;
            }
        }
        index  = std::move(now);
        leeway = 0;
    }

    std::vector<entry> after(const prefix_name & parent) override {
        const std::string  start = hexadecimal(parent);
        std::vector<entry> found;
        for (auto at = index.lower_bound(start); at != index.end() && at->first.compare(0, start.size(), start) == 0;) {
            if (!at->second) {
                const auto header = read_entry_header(folder / at->first);
                if (!header) {
                    discard(folder / at->first);
                    at = index.erase(at);
                    continue;
                }
                at->second = std::make_unique<entry>(header->held);
            }
            found.push_back(*at++->second);
        }
        return found;
    }

    payload load(const entry & wanted) override {
        const payload bytes = read_entry(folder / file_name(wanted), wanted.bytes);
        if (!bytes) remove(wanted);
        return bytes;
    }

    bool put(const entry & added, const payload & bytes) override {
        if (charge(added.bytes, limit) > leeway && !make_room(added)) return false;
        std::error_code error;
        fs::create_directory(folder, error);
        fs::permissions(folder, fs::perms::owner_all, error);
        if (error || !write_entry(folder / file_name(added), added, bytes)) return false;
        leeway -= std::min(leeway, charge(added.bytes, limit));
        index[file_name(added)] = std::make_unique<entry>(added);
        return true;
    }

    void count_use(const entry & used) override { count_entry_use(folder / file_name(used)); }

    void remove(const entry & unwanted) override {
        discard(folder / file_name(unwanted));
        index.erase(file_name(unwanted));
    }

private:
    static bool discard(const fs::path & file) {
        std::error_code error;
        fs::remove(file, error);
        return !error;
    }

    // Of all models, with their sizes. What a killed writer left is removed on the way.
    std::map<fs::path, uint64_t> all_files() const {
        std::map<fs::path, uint64_t> sizes;
        for (const auto & model : listing(folder.parent_path())) {
            if (!is_hexadecimal(model.path().filename().u8string(), folder.filename().u8string().size())) continue;
            for (const auto & file : listing(model.path())) {
                const bool is_unfinished = file.path().extension() == UNFINISHED_SUFFIX;
                if (is_unfinished && idle_seconds(file.path()) > ABANDONED_SECONDS) discard(file.path());
                std::error_code error;
                const uint64_t  size = fs::file_size(file.path(), error);
                if (!error && (is_unfinished || is_entry(file))) sizes[file.path()] = size;
            }
        }
        return sizes;
    }

    uint64_t charge_of_file(uint64_t size) const { return charge(size - std::min<uint64_t>(size, sizeof(entry_header)), limit); }

    bool make_room(const entry & added) {
        std::error_code error;
        uint64_t        room = fs::space(folder.parent_path(), error).available, used = 0;
        if (error) return false;
        const auto files = all_files();
        for (const auto & [file, size] : files) room += size;
        limit = std::min(stated_limit, room / 4);
        for (const auto & [file, size] : files) used += charge_of_file(size);

        const uint64_t needed = charge(added.bytes, limit);
        if (used + needed > limit && !evict(files, added, used)) return false;
        leeway = std::min(limit - used, std::max(needed, limit / 32));
        return true;
    }

    bool evict(const std::map<fs::path, uint64_t> & files, const entry & added, uint64_t & used) {
        std::vector<candidate> all;
        std::vector<fs::path>  paths;
        for (const auto & [file, size] : files) {
            if (file.extension() == UNFINISHED_SUFFIX) continue;
            if (const auto header = read_entry_header(file)) {
                all.push_back({ header->held, (uint32_t) header->uses, idle_seconds(file) });
                paths.push_back(file);
            } else if (discard(file)) {
                used -= charge_of_file(size);
            }
        }
        const auto victims = choose_victims(all, added, used, limit);
        for (const size_t i : victims.value_or(std::vector<size_t>())) {
            if (discard(paths[i])) used -= charge_of_file(files.at(paths[i]));
            index.erase(file_name(all[i].held));
        }
        return used + charge(added.bytes, limit) <= limit;
    }

    const fs::path folder;
    const uint64_t stated_limit;
    uint64_t       limit  = 0;  // given what was free at the last count
    uint64_t       leeway = 0;  // what may be written before the next count

    std::map<std::string, std::unique_ptr<entry>> index;  // by file name; a header is read when it is first needed
};

}  // namespace

std::unique_ptr<tier> disk_tier(const fs::path & folder, uint64_t limit) { return std::make_unique<disk>(folder, limit); }

}  // namespace tritforge
