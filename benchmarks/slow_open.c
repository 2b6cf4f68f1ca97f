// Loaded with LD_PRELOAD, it delays open() and stat() below one folder, as a network file system does.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char* folder;
static int microseconds;

void delay_files_below(const char* path, int delay) {
  folder = strdup(path);
  microseconds = delay;
}

static void delay(const char* path) {
  if (microseconds && strncmp(path, folder, strlen(folder)) == 0) usleep(microseconds);
}

int open(const char* path, int flags, ...) {
  static int (*real)(const char*, int, ...);
  if (!real) real = dlsym(RTLD_NEXT, "open");
  va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  const int handle = real(path, flags, mode);
  if (handle >= 0) delay(path);  // A handle is taken for as long as the server takes to answer.
  return handle;
}

int stat(const char* path, struct stat* status) {
  static int (*real)(const char*, struct stat*);
  if (!real) real = dlsym(RTLD_NEXT, "stat");
  delay(path);
  return real(path, status);
}
