/* Lets `earpy setup flux` read the table of options, which it passes on to Flux's commands. */

#include "options.h"

/* Returns NULL beyond the last option. */
__attribute__((visibility("default"))) const char *earpy_describe_option(unsigned option, unsigned column)
{
    if (option >= OPTION_COUNT)
        return 0;
    const struct option_description *row = &option_table[option];
    return column == 0 ? row->name : column == 1 ? row->argument : row->help;
}
