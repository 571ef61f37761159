/* The site's arguments in plugstack.conf. */
#pragma once

#include <limits.h>
#include <stdbool.h>

struct arguments {
    bool is_on_by_default;
    bool covers_node;
    char python[PATH_MAX];
    char shim[PATH_MAX];
    char config[PATH_MAX]; /* empty for the built-in settings */
    char tmp_dir[PATH_MAX];
};

#pragma GCC visibility push(hidden)
void arguments_read(struct arguments *arguments, int count, char **words, const char *node);
#pragma GCC visibility pop
