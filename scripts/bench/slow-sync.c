// Preloaded into a broker, this makes every sync take 5 ms longer, as on a disk with no write cache.
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int file) {
  struct timespec left = {0, 5 * 1000 * 1000};
  while (nanosleep(&left, &left) != 0 && errno == EINTR) {}
  return syscall(call, file);
}

int fsync(int file) { return slowly(SYS_fsync, file); }
int fdatasync(int file) { return slowly(SYS_fdatasync, file); }
