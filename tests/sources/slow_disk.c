// A disk on which the calls named in SLOW_CALLS block, for files named *.slow. It notes how many wait at once.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

static atomic_int waiting, most;
static _Thread_local int slow_descriptor = -1;

int take_most_waiting(void) { return atomic_exchange(&most, 0); }

static int is_slow(const char *path) { return path && strstr(path, ".slow"); }

static void block(const char *call) {
    if (!strstr(getenv("SLOW_CALLS"), call)) return;
    int count = ++waiting, seen = most;
    while (count > seen && !atomic_compare_exchange_weak(&most, &seen, count)) {}
    usleep(atoi(getenv("SLOW_MICROSECONDS")));
    --waiting;
}

int openat(int folder, const char *path, int flags, int mode) {
    if (is_slow(path)) block("open");
    int descriptor = ((int (*)(int, const char *, int, int))dlsym(RTLD_NEXT, "openat"))(folder, path, flags, mode);
    slow_descriptor = is_slow(path) ? descriptor : -1;
    return descriptor;
}

int statx(int folder, const char *path, int flags, unsigned mask, void *status) {
    if (is_slow(path)) block("stat");
    return ((int (*)(int, const char *, int, unsigned, void *))dlsym(RTLD_NEXT, "statx"))(
        folder, path, flags, mask, status);
}

ssize_t pread(int descriptor, void *to, size_t size, off_t at) {
    if (descriptor == slow_descriptor) block("read");
    return ((ssize_t (*)(int, void *, size_t, off_t))dlsym(RTLD_NEXT, "pread"))(descriptor, to, size, at);
}

ssize_t preadv(int descriptor, const void *parts, int count, off_t at) {
    if (descriptor == slow_descriptor) block("read");
    return ((ssize_t (*)(int, const void *, int, off_t))dlsym(RTLD_NEXT, "preadv"))(descriptor, parts, count, at);
}
