/* Calls a generated model for edgeopt.load, and times it for edgeopt bench.
   PORTS, RUN and RUN_BATCH are defined ahead of this text. */
#include <stddef.h>

#ifdef _WIN32
#include <windows.h>
#define EXPORTED __declspec(dllexport)

static double now(void) {
  LARGE_INTEGER ticks, per_second;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&per_second);
  return (double)ticks.QuadPart / (double)per_second.QuadPart;
}
#else
#include <time.h>
#define EXPORTED

static double now(void) {
  struct timespec time;
#ifdef __APPLE__
  clock_gettime(CLOCK_UPTIME_RAW, &time); /* its CLOCK_MONOTONIC counts whole microseconds */
#else
  clock_gettime(CLOCK_MONOTONIC, &time);
#endif
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}
#endif

EXPORTED void edgeopt_batch(char **port, size_t count, void *workspace) {
  RUN_BATCH(port, count, workspace);
}

/* Times `loops` loops of `calls` calls. Each call takes the next of `count` rows of `feeds`,
   which hold a pointer for each port. Returns the row that comes next. */
EXPORTED size_t edgeopt_time(char **feeds, size_t count, size_t next, size_t loops, size_t calls,
                             void *workspace, double *seconds) {
  for (size_t loop = 0; loop < loops; loop++) {
    const double start = now();
    for (size_t call = 0; call < calls; call++) {
      char **port = feeds + next * PORTS;
      RUN(port, workspace);
      if (++next == count) next = 0;
    }
    seconds[loop] = now() - start;
  }
  return next;
}

/* As a program for another machine. PORT_BYTES, INPUTS and WORKSPACE_BYTES are then defined too.
     program FEEDS OUTPUTS N   writes the outputs of the first N calls
     program FEEDS             answers each line "# LOOPS CALLS GAP" with the loops' seconds */
#ifdef PORT_BYTES
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

static const size_t port_bytes[PORTS] = PORT_BYTES;

static void *checked(void *pointer) {
  if (!pointer) perror("edgeopt"), exit(1);
  return pointer;
}

static char *aligned(size_t bytes) { return checked(aligned_alloc(64, (bytes / 64 + 1) * 64)); }

/* The file holds each call's inputs, one after another. All rows share their outputs. */
static char **read_feeds(const char *path, size_t *count) {
  FILE *file = checked(fopen(path, "rb"));
  char **feeds = NULL;
  for (*count = 0;; ++*count) {
    feeds = checked(realloc(feeds, (*count + 1) * PORTS * sizeof *feeds));
    char **row = feeds + *count * PORTS;
    for (int at = 0; at < PORTS; at++) {
      row[at] = at < INPUTS || !*count ? aligned(port_bytes[at]) : feeds[at];
      if (at < INPUTS && !fread(row[at], port_bytes[at], 1, file)) return feeds;
    }
  }
}

static int write_outputs(const char *path, char **feeds, size_t calls, void *workspace) {
  FILE *file = checked(fopen(path, "wb"));
  for (char **port = feeds; calls--; port += PORTS) {
    RUN(port, workspace);
    for (int at = INPUTS; at < PORTS; at++) fwrite(port[at], port_bytes[at], 1, file);
  }
  return ferror(file) || fclose(file) ? perror("edgeopt"), 1 : 0;
}

int main(int argc, char **argv) {
  size_t count, next = 0, loops, calls;
  char **feeds = read_feeds(argv[1], &count), line[128];
  void *workspace = aligned(WORKSPACE_BYTES);
  if (argc == 4) return write_outputs(argv[2], feeds, (size_t)atoi(argv[3]), workspace);
  static char buffer[1 << 16]; /* an answer in one piece crosses a network soonest */
  setvbuf(stdout, buffer, _IOLBF, sizeof buffer);
  puts("seconds");
  double gap, unused;
  while (fgets(line, sizeof line, stdin) && sscanf(line, "# %zu %zu %lf", &loops, &calls, &gap) == 3) {
    double *seconds = checked(calloc(loops, sizeof *seconds));
    const struct timespec pause = {(time_t)gap, (long)(1e9 * (gap - (double)(time_t)gap))};
    if (gap > 0) nanosleep(&pause, NULL);
    next = edgeopt_time(feeds, count, next, loops, calls, workspace, seconds);
    printf("seconds");
    for (size_t loop = 0; loop < loops; loop++) printf(" %.9f", seconds[loop]);
    puts("");
    free(seconds);
    /* Keeps calling until the next line comes, or an idle core would drop its clock. */
    struct pollfd input = {0, POLLIN, 0};
    for (const double end = now() + 1; !gap && now() < end && !poll(&input, 1, 0);)
      next = edgeopt_time(feeds, count, next, 1, 1, workspace, &unused);
  }
  return 0;
}
#endif
