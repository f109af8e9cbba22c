// Spreading weights over NUMA nodes, on Linux. Any thread may take any job, so no node is the right one for a row.
// Left alone, the weights would lie on the nodes that loaded them, and the other nodes' memory would stand idle.
#pragma once

#ifdef __linux__
#include <dirent.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <string>

namespace tritforge {

struct numa_nodes {
    static constexpr unsigned MOST = 1024, WORD = 8 * sizeof(unsigned long);

    unsigned long mask[MOST / WORD] = {};
    int           count             = 0;
};

// Those with a CPU that we may run on. `folder` is the system's list of nodes.
inline numa_nodes nodes_in_use(const std::string & folder) {
    numa_nodes nodes;
    cpu_set_t  cpus;
    DIR *      list = sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? opendir(folder.c_str()) : nullptr;
    if (!list) {
        return nodes;
    }
    while (const dirent * entry = readdir(list)) {
        unsigned node;
        if (sscanf(entry->d_name, "node%u", &node) != 1 || node >= numa_nodes::MOST) {
            continue;
        }
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
            if (CPU_ISSET(cpu, &cpus) && access((folder + "/" + entry->d_name + "/cpu" + std::to_string(cpu)).c_str(), F_OK) == 0) {
                nodes.mask[node / numa_nodes::WORD] |= 1ul << node % numa_nodes::WORD;
                nodes.count++;
                break;
            }
        }
    }
    closedir(list);
    return nodes;
}

// For whole pages that are still untouched. A policy of the user's, as from numactl, is left in force.
// Where a container forbids these calls, the pages lie as the system would place them.
inline void interleave(void * data, size_t size, const numa_nodes & nodes) {
    int policy = MPOL_DEFAULT;
    if (nodes.count > 1 && syscall(SYS_get_mempolicy, &policy, nullptr, 0ul, nullptr, 0ul) == 0 && policy == MPOL_DEFAULT) {
        syscall(SYS_mbind, data, size, (unsigned long) MPOL_INTERLEAVE, nodes.mask, numa_nodes::MOST + 1ul, 0ul);
    }
}

}  // namespace tritforge
#endif
