/* The CPU quota that Linux's control groups put on this process. */
#ifndef MEGAOPS_CPUS_H
#define MEGAOPS_CPUS_H

/* The tightest quota in whole CPUs, rounded up, or INT_MAX if there is none. `root` goes before every
 * path that is read, and is "" except in tests. */
int mo_cgroup_cpus(const char *root);

/* The one that this thread is on, or -1 where the system does not say. */
int mo_current_cpu(void);

/* Moves this thread to another that it may use, if it is on this one. Its affinity is as before. */
void mo_leave_cpu(int cpu);

#endif
