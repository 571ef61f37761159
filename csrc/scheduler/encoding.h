/* A notice as JSON. */
#pragma once

#include <time.h>

#include "message.h"

#pragma GCC visibility push(hidden)
/* The caller frees the text. NULL without memory. */
char *notice_encode(enum notice_kind kind, const struct notice *notice, struct timespec now);
#pragma GCC visibility pop
