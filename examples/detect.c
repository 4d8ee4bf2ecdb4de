/* Prints the objects in a binary PPM image. Build the engine with `convolt build MODEL --head auto -o ENGINE`.
 *
 *   cc detect.c $(pkg-config --cflags --libs convolt) -o detect && ./detect yolo.engine < dog.ppm
 */
#include <convolt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(int condition, const char* problem) {
  if (condition) return;
  fprintf(stderr, "%s\n", problem);
  exit(1);
}

static void check(convolt_status status) { require(status == CONVOLT_OK, convolt_last_error()); }

int main(int argc, char** argv) {
  require(argc == 2, "usage: detect ENGINE < IMAGE.ppm");
  convolt_engine* engine;
  check(convolt_load_file(argv[1], 0, &engine));
  require(convolt_input_count(engine) == 3 && !strcmp(convolt_output(engine, 0)->name, "detections"), "no detector");

  int width = 0, height = 0;
  require(scanf("P6 %5d %5d 255%*c", &width, &height) == 2, "the image is not an 8-bit binary PPM");
  require(width > 0 && width < 65536 && height > 0 && height < 65536, "each side must be from 1 to 65535");
  const size_t image_bytes = (size_t)3 * width * height, class_count = convolt_input(engine, 2)->bytes;
  void *pixels = malloc(image_bytes), *wanted_classes = malloc(class_count);
  float(*rows)[6] = malloc(convolt_output(engine, 0)->bytes);
  require(pixels && wanted_classes && rows, "out of memory");
  require(fread(pixels, image_bytes, 1, stdin) == 1, "the image is cut short");
  memset(wanted_classes, 1, class_count);

  convolt_buffer* image;
  check(convolt_buffer_create(engine, image_bytes, &image));
  check(convolt_buffer_write(image, pixels, image_bytes));
  const int64_t frame[] = {(intptr_t)convolt_buffer_address(image), height, width, 3 * width, 3, 1};
  const float settings[] = {0.25f, 0.45f, 0}; /* the least score, the most overlap, and per-class suppression */
  check(convolt_run(engine, 1, (const void*[]){frame, settings, wanted_classes}, (void*[]){rows}));

  for (int i = 1; i <= rows[0][0]; i++) {
    const float* box = rows[i];
    printf("class %.0f, score %.3f, at %.0f %.0f %.0f %.0f\n", box[5], box[4], box[0], box[1], box[2], box[3]);
  }
  free(rows);
  free(wanted_classes);
  free(pixels);
  convolt_buffer_free(image);
  convolt_free(engine);
  return 0;
}
