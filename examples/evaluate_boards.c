/* Evaluates a few positions with a network that has a board input, and policy and value outputs.
 *
 *   cc evaluate_boards.c $(pkg-config --cflags --libs convolt) -o evaluate_boards && ./evaluate_boards net.engine
 */
#include <convolt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 3 };

static void require(int condition, const char* problem) {
  if (condition) return;
  fprintf(stderr, "%s\n", problem);
  exit(1);
}

static void check(convolt_status status) { require(status == CONVOLT_OK, convolt_last_error()); }

static size_t floats_in_a_sample(const convolt_tensor* tensor) {
  require(tensor && tensor->batched && !strcmp(tensor->dtype, "float32"), "this is not a float32 board network");
  return tensor->bytes / sizeof(float);
}

int main(int argc, char** argv) {
  require(argc == 2, "usage: evaluate_boards ENGINE");
  convolt_engine* engine;
  check(convolt_load_file(argv[1], 0, &engine));
  require(convolt_input_count(engine) == 1 && convolt_output_count(engine) == 2, "this is not a board network");
  const size_t cells = floats_in_a_sample(convolt_input(engine, 0));
  const size_t moves = floats_in_a_sample(convolt_output(engine, 0));
  const size_t values = floats_in_a_sample(convolt_output(engine, 1));

  float* boards = calloc(BATCH * cells, sizeof(float));
  float* policy = calloc(BATCH * moves, sizeof(float));
  float* value = calloc(BATCH * values, sizeof(float));
  require(boards && policy && value, "out of memory");
  for (size_t i = 0; i < BATCH * cells; i++) boards[i] = i % 5 == 0;

  check(convolt_run(engine, BATCH, (const void*[]){boards}, (void*[]){policy, value}));

  for (int board = 0; board < BATCH; board++) {
    const float* odds = policy + board * moves;
    size_t best = 0;
    for (size_t move = 1; move < moves; move++)
      if (odds[move] > odds[best]) best = move;
    printf("board %d: move %zu, value %.6f\n", board, best, value[board * values]);
  }
  free(boards);
  free(policy);
  free(value);
  convolt_free(engine);
  return 0;
}
