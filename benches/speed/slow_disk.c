/* Preloaded into muster by slow_disk.rs. Each sync is done, and then lasts until SYNC_MICROSECONDS have passed. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int sync_slowly(long call, int file) {
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    long nanoseconds = end.tv_nsec + SYNC_MICROSECONDS * 1000L;
    end.tv_sec += nanoseconds / 1000000000;
    end.tv_nsec = nanoseconds % 1000000000;
    int result = syscall(call, file);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR) {
    }
    return result;
}

int fsync(int file) { return sync_slowly(SYS_fsync, file); }

int fdatasync(int file) { return sync_slowly(SYS_fdatasync, file); }

/* Units inherit their keeper's variables, and loading this library would slow the start of each. */
__attribute__((constructor)) static void spare_units(int count, char **arguments) {
    if (count > 1 && strcmp(arguments[1], "__keeper") == 0) {
        unsetenv("LD_PRELOAD");
    }
}
