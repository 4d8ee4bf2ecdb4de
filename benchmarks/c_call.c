// Times convolt_run and convolt_refit_file. c_call.py builds it, feeds it an input, and reads its outputs and times.
#include <convolt.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { OUTPUTS = 2 };

static void require(int condition, const char* problem) {
  if (condition) return;
  fprintf(stderr, "%s\n", problem);
  exit(1);
}

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char** argv) {
  require(argc == 3, "usage: c_call ENGINE CALLS < input > outputs-and-times");
  convolt_engine* engine;
  require(!convolt_load_file(argv[1], 0, &engine), convolt_last_error());
  const int64_t batch = convolt_max_batch(engine);
  const int calls = atoi(argv[2]);
  void* input = calloc(batch, convolt_input(engine, 0)->bytes);
  require(fread(input, convolt_input(engine, 0)->bytes, batch, stdin) == (size_t)batch, "the input is too short");
  void* outputs[OUTPUTS];
  for (int i = 0; i < OUTPUTS; i++) outputs[i] = calloc(batch, convolt_output(engine, i)->bytes);

  double* times = calloc(calls, sizeof *times);
  for (int call = 0; call < calls; call++) {
    const double start = microseconds();
    require(!convolt_run(engine, batch, (const void*[]){input}, outputs), convolt_last_error());
    times[call] = microseconds() - start;
  }
  const double refit_start = microseconds();
  require(!convolt_refit_file(engine, argv[1]), convolt_last_error());
  const double refit_time = microseconds() - refit_start;

  for (int i = 0; i < OUTPUTS; i++) fwrite(outputs[i], convolt_output(engine, i)->bytes, batch, stdout);
  fwrite(&refit_time, sizeof refit_time, 1, stdout);
  fwrite(times, sizeof *times, calls, stdout);
  convolt_free(engine);
  return 0;
}
