#include "arguments.h"

#include <glob.h>
#include <slurm/slurm.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "message.h"

/* The last that is not empty, or NULL. Words that nobody asks for, such as EAR's eargmd_host, are thus ignored. */
static const char *find(int count, char **words, const char *key)
{
    size_t length = strlen(key);
    while (count--)
        if (strncmp(words[count], key, length) == 0 && words[count][length] == '=' && words[count][length + 1])
            return words[count] + length + 1;
    return NULL;
}

static void make_path(char path[PATH_MAX], const char *pattern, const char *node, const char *ending)
{
    *path = '\0';
    for (const char *mark; (mark = strstr(pattern, "%n")); pattern = mark + 2)
        snprintf(path + strlen(path), PATH_MAX - strlen(path), "%.*s%s", (int)(mark - pattern), pattern, node);
    snprintf(path + strlen(path), PATH_MAX - strlen(path), "%s%s", pattern, ending);
}

static bool is_listed(const char *nodes, const char *node)
{
    void *list = slurm_hostlist_create(nodes); /* its type changed in Slurm 23.11 */
    if (!list)
        return false;
    bool is_found = slurm_hostlist_find(list, node) >= 0;
    slurm_hostlist_destroy(list);
    return is_found;
}

/* That in `prefix`, else that which built the plugin: a line kept from EAR names a prefix that has no earpy. */
static void find_installation(struct arguments *arguments, const char *prefix, const char *node)
{
    glob_t found = {0};
    if (prefix) {
        make_path(arguments->python, prefix, node, "/bin/python3");
        make_path(arguments->shim, prefix, node, "/lib*/python3*/*-packages/earpy/_native/libearpy.so");
        glob(arguments->shim, 0, NULL, &found);
    }
    snprintf(arguments->shim, PATH_MAX, "%s", found.gl_pathc ? found.gl_pathv[0] : EARPY_SHIM);
    if (!found.gl_pathc || access(arguments->python, F_OK) != 0)
        snprintf(arguments->python, PATH_MAX, "%s", EARPY_PYTHON);
    globfree(&found);
}

void arguments_read(struct arguments *arguments, int count, char **words, const char *node)
{
    const char *choice = find(count, words, "default");
    arguments->is_on_by_default = choice && strcasecmp(choice, "on") == 0;

    const char *allowed = find(count, words, "nodes_allowed"), *excluded = find(count, words, "nodes_excluded");
    arguments->covers_node = (!allowed || is_listed(allowed, node)) && !(excluded && is_listed(excluded, node));

    const char *config = find(count, words, "config"), *etc = find(count, words, "sysconfdir");
    make_path(arguments->config, config ?: etc ?: "", node, !config && etc ? "/ear/ear.conf" : "");
    make_path(arguments->tmp_dir, find(count, words, "localstatedir") ?: DEFAULT_TMP_DIR, node, "");
    find_installation(arguments, find(count, words, "prefix"), node);
}
