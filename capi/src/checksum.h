// The CRC-32 of zlib and PNG.
#pragma once

#include "bytes.h"

uint32_t checksum(const uint8_t* data, size_t size);
