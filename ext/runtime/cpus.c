/* How many CPUs this process may use, and which one a thread is on.
 *
 * /proc/self/cgroup names our group in each hierarchy, and /proc/self/mountinfo says where that
 * hierarchy, or in a container a subtree of it, is mounted. A quota on any ancestor binds us too.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "cpus.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pool.h"

#define PATH_BYTES 4096

static int smaller(int a, int b) { return a < b ? a : b; }

static FILE *open_in(const char *directory, const char *name) {
    char path[PATH_BYTES];
    int length = snprintf(path, sizeof path, "%s/%s", directory, name);
    return length > 0 && length < PATH_BYTES ? fopen(path, "re") : NULL;
}

/* Reads up to two numbers from the start of a file, and returns how many there were. */
static int read_numbers(const char *directory, const char *name, long long *first, long long *second) {
    FILE *file = open_in(directory, name);
    if (!file) return 0;
    int count = fscanf(file, "%18lld %18lld", first, second);
    fclose(file);
    return count;
}

static int group_quota(const char *directory, bool v2) {
    long long quota, period, unused;
    bool found = v2 ? read_numbers(directory, "cpu.max", &quota, &period) == 2
                    : read_numbers(directory, "cpu.cfs_quota_us", &quota, &unused) == 1 &&
                          read_numbers(directory, "cpu.cfs_period_us", &period, &unused) == 1;
    if (!found || quota <= 0 || period <= 0) return INT_MAX;
    long long cpus = (quota - 1) / period + 1;
    return cpus < INT_MAX ? (int)cpus : INT_MAX;
}

static bool lists_cpu(char *comma_separated) {
    for (char *item; (item = strsep(&comma_separated, ","));)
        if (strcmp(item, "cpu") == 0) return true;
    return false;
}

/* The tightest quota from `group` up to the top of a mount that shows `subtree`. */
static int mount_quota(const char *root, const char *mount, const char *subtree, const char *group, bool v2) {
    size_t shared = strcmp(subtree, "/") == 0 ? 0 : strlen(subtree);
    if (strncmp(group, subtree, shared) != 0 || (group[shared] && group[shared] != '/')) return INT_MAX;
    char directory[PATH_BYTES];
    int length = snprintf(directory, sizeof directory, "%s%s%s", root, mount, group + shared);
    if (length < 0 || length >= PATH_BYTES) return INT_MAX;
    char *below_mount = directory + strlen(root) + strlen(mount);
    int cpus = group_quota(directory, v2);
    for (char *slash; (slash = strrchr(below_mount, '/'));) {
        *slash = '\0';
        cpus = smaller(cpus, group_quota(directory, v2));
    }
    return cpus;
}

static int hierarchy_quota(const char *root, const char *group, bool v2) {
    FILE *mounts = open_in(root, "proc/self/mountinfo");
    if (!mounts) return INT_MAX;
    int cpus = INT_MAX;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, mounts) > 0;) {
        /* "id parent device subtree mount options [tags] - type source type-options" */
        char subtree[1024], mount[1024], type[16], options[256];
        const char *dash = strstr(line, " - ");
        if (!dash || sscanf(line, "%*s %*s %*s %1023s %1023s", subtree, mount) != 2 ||
            sscanf(dash, " - %15s %*s %255s", type, options) != 2)
            continue;
        if (v2 ? strcmp(type, "cgroup2") == 0 : strcmp(type, "cgroup") == 0 && lists_cpu(options))
            cpus = smaller(cpus, mount_quota(root, mount, subtree, group, v2));
    }
    free(line);
    fclose(mounts);
    return cpus;
}

int mo_cgroup_cpus(const char *root) {
    FILE *groups = open_in(root, "proc/self/cgroup");
    if (!groups) return INT_MAX;
    int cpus = INT_MAX;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, groups) > 0;) {
        /* "id:controllers:group", where version 2 lists no controllers */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (!group) continue;
        bool v2 = !*controllers;
        if (v2 || lists_cpu(controllers)) cpus = smaller(cpus, hierarchy_quota(root, group, v2));
    }
    free(line);
    fclose(groups);
    return cpus;
}

static int affinity_cpus(void) {
#ifdef __linux__
    /* The kernel refuses a mask that is smaller than its own. */
    for (int capacity = 1024; capacity <= 1 << 20; capacity *= 2) {
        cpu_set_t *mask = CPU_ALLOC(capacity);
        if (!mask) break;
        size_t bytes = CPU_ALLOC_SIZE(capacity);
        int count = sched_getaffinity(0, bytes, mask) == 0 ? CPU_COUNT_S(bytes, mask) : 0;
        bool too_small = count == 0 && errno == EINVAL;
        CPU_FREE(mask);
        if (count > 0) return count;
        if (!too_small) break;
    }
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (int)online : 1;
}

int mo_available_cpus(void) { return smaller(affinity_cpus(), mo_cgroup_cpus("")); }

int mo_current_cpu(void) {
#ifdef __linux__
    return sched_getcpu();
#else
    return -1;
#endif
}

void mo_leave_cpu(int cpu) {
    if (cpu < 0 || cpu != mo_current_cpu()) return;
#ifdef __linux__
    cpu_set_t allowed, others;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
#endif
}
