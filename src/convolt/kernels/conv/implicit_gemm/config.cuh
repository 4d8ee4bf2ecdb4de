// What both tensor-core convolutions are compiled for. `launch.py` declares it.
#pragma once
#include "generated.cuh"
// This one depends on what is generated.
#include "core/include/ptx_bytes.cuh"

// The convolution.
using config::GROUPS;                               // of channels
using config::GROUP_INPUTS, config::GROUP_OUTPUTS;  // channels of each; the outputs count all phases
using config::TAPS_Y, config::TAPS_X;               // the filter's size, in cells where it GATHERS
using config::STRIDE_Y, config::STRIDE_X;           // pixels from one window to the next
using config::DILATION_Y, config::DILATION_X;       // pixels from one tap to the next
using config::IS_MATRIX;                            // 1x1 over evenly spaced pixels: a plain matrix product
using config::Narrow;                               // the type that the tensor cores multiply
using config::Sum;                                  // and that of their sums

// Its input.
using config::Stored;                                 // an element
using config::SECOND_STARTS;                          // the channels from here on come from a second tensor
using config::GATHERS;                                // it is read with ordinary loads, as cells
using config::FOLD_Y, config::FOLD_X;                 // pixels in a cell
using config::CHANNEL_STRIDE, config::COLUMN_STRIDE;  // in elements, for the gather; 0 if known only at run time

// A formula on that input: see `prologue.cuh`.
using config::HAS_PROLOGUE, config::apply_prologue;  // gives one operand from its stored value
using config::PROLOGUE_IS_UNBOUNDED;                 // that may be too large for float16
using config::PROLOGUE_IS_GATE;                      // it is only a product with a 16-bit factor
using config::PROLOGUE_KEEPS_FINITE;                 // in float32 it is finite wherever the stored value is
using config::Factors, config::FACTORS;              // what else it reads, and how many
using config::TILE_SAMPLES;                          // the most that a tile touches, or 1 if they share all factors
using config::FACTORS_AT;                            // the byte in a slot of pixels at which their table starts

// Its epilogue and output.
using config::Operands;                      // the output and what the epilogue reads: see `operands.py`
using config::apply_epilogue;                // gives one result from its sum
using config::IS_UNBOUNDED;                  // a result may be too large for float16
using config::KEEPS_FINITE;                  // in float32 it is finite wherever its sum and the residual are
using config::VECTORS;                       // per-channel constants
using config::HAS_RESIDUAL;                  // one operand is fetched while the tile is multiplied
using config::Residual;                      // an element of it
using config::HAS_GATE, config::Gate;        // so is one with a value for each sample and channel; an element of it
using config::STAGED_GATES_AT;               // the byte at which a warp's copy of that follows its residual
using config::Output, config::Further;       // an element of the output, and of a further result
using config::STORES_RESULT, config::POOLS;  // the output is written, and so are its 2 x 2 maxima
using config::REPEATS_Y, config::REPEATS_X;  // or the further result has each pixel so many times
using config::STORES_VECTORS, config::FURTHER_VECTORS;  // each takes a run of channels as one store
using config::STAGES_RESULTS;                // the output is written through shared memory: see `staged_results.cuh`
using config::STAGED_RESULTS_AT;             // the byte at which a warp's rows for that follow its residual
using config::SCATTERS;                      // it is a transposed convolution, whose columns go to several pixels
using config::PHASES_Y, config::PHASES_X;    // how many

// A layer norm before or after it: see `pixel_sums.cuh`.
using config::READ_PARTS, config::WRITTEN_PARTS;  // pairs of sums for a pixel of the input, and of the output; or 0
using config::CENTRES;                            // the norm takes the mean off; the last vector has filters' totals
using config::STAGED_SUMS_AT;                     // the byte at which a warp's copy of those follows its residual

// The means of its channels: see `channel_means.cuh`.
using config::POWERS, config::FIRST_POWER;  // of the results, if it leaves any
using config::MEANS_RUN;                    // neighbouring channels that have one mean
using config::Measured;                     // the type that those are rounded to

// The tile.
using config::WALK;                               // how its rows map to pixels: see `Walk` in `schedule.py`
using config::TILE_ROWS, config::TILE_COLUMNS;    // pixels and output channels
using config::PATCH_HEIGHT, config::PATCH_WIDTH;  // its rows as a rectangle, in a PATCH
using config::BLOCKS, config::OWN_COLUMNS;        // blocks of 16 rows, and columns, that one warp finishes
using config::BLOCKS_TOGETHER;                    // that it finishes with one read of the per-channel constants
using config::RUN;                                // neighbouring output channels that one thread holds
using config::PACKED_COLUMNS;                     // a group's outputs, padded to whole tiles
using config::CHUNK, config::CHUNKS;              // input channels in one step; such steps in the depth
using config::LOADED_ROWS;                        // in a slot of pixels, with the border
using config::SLOT_TAPS;                          // in a slot of filters
using config::RESIDENT;                           // blocks that must fit on a multiprocessor

// Shared memory.
using config::PIXELS_AT, config::PIXEL_SLOTS, config::PIXEL_SLOT_BYTES;  // the ring of pixels
using config::FILTERS_AT, config::FILTER_SLOTS;                // the ring of filters
using config::ROW_BYTES, config::TAP_BYTES;                    // a chunk of one pixel or column; of a tap's filters
using config::WARP_VECTOR_BYTES, config::WARP_RESIDUAL_BYTES;  // what each finishing warp keeps for the epilogue
