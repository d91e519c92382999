/* The CPU quota that Linux's control groups put on this process. */
#ifndef MEGAOPS_CPUS_H
#define MEGAOPS_CPUS_H

/* The tightest quota in whole CPUs, rounded up, or INT_MAX if there is none. `root` goes before every
 * path that is read, and is "" except in tests. */
int mo_cgroup_cpus(const char *root);

#endif
