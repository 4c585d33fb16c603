/* Calls a generated model for edgeopt.load, and times it for edgeopt bench.
   PORTS, RUN and RUN_BATCH are defined ahead of this text. */
#include <stddef.h>
#include <time.h>

void edgeopt_batch(char **port, size_t count, void *workspace) {
  RUN_BATCH(port, count, workspace);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Times `loops` loops of `calls` calls. Each call takes the next of `count` rows of `feeds`,
   which hold a pointer for each port. Returns the row that comes next. */
size_t edgeopt_time(char **feeds, size_t count, size_t next, size_t loops, size_t calls,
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
