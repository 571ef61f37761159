/* send_notice TMP_DIR NAME CORES [OPTION VALUE]...: announces a step as a scheduler's plugin would. */
#include <stdio.h>

#include "message.h"

int main(int count, char **words)
{
    static struct options options;
    for (int index = 4; index + 1 < count; index += 2)
        if (!options_set(&options, option_find(words[index]), words[index + 1]))
            return 2;
    struct notice notice = {
        .scheduler = "slurm", .job = "7", .uid = 4000000000, .name = words[2], .cores = words[3], .step = "0",
        .options = &options,
    };
    const char *problem = message_send(words[1], STEP_BEGAN, &notice);
    if (problem)
        puts(problem);
    return problem != NULL;
}
