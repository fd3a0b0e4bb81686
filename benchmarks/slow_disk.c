// Preloaded, it makes every opening of a file named *.jpg wait 5 ms, like a round trip to a network disk.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <time.h>

// <fcntl.h> is left out: it declares these with a variable last argument, which is passed on unread.
typedef int Open(int folder, const char *path, int flags, unsigned mode);
enum { WORKING_FOLDER = -100 };  // AT_FDCWD

int openat(int folder, const char *path, int flags, unsigned mode) {
    static Open *_Atomic real;
    if (!real) real = (Open *)dlsym(RTLD_NEXT, "openat64");
    const char *suffix = strrchr(path, '.');
    if (suffix && strcmp(suffix, ".jpg") == 0) nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
    return real(folder, path, flags, mode);
}

int open(const char *path, int flags, unsigned mode) { return openat(WORKING_FOLDER, path, flags, mode); }

int openat64(int, const char *, int, unsigned) __attribute__((alias("openat")));
int open64(const char *, int, unsigned) __attribute__((alias("open")));
