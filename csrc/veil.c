/* Keeps a wrapper out of sight while nothing lies behind it.
 *
 * Programs probe for MPI, and mpi4py for MPI 4's calls, through weak symbols and dlsym. A plain preload would
 * make every probe succeed. So, before any other constructor runs:
 *  - weak references that the loader has already bound to such a wrapper are set back to null;
 *  - its symbol gets a hidden version, which dlsym skips but relocations accept;
 *  - its symbol becomes an indirect function, so that each library loaded later gets the wrapper only if a
 *    real definition has arrived by then. They cannot be linked that way: the loader relocates a preloaded
 *    object after the libraries that bind to it.
 */

#include <sys/auxv.h>
#include <sys/mman.h>

#include "resolve.h"

#define FIRST_NAMED_VERSION 2

#pragma GCC visibility push(hidden)
extern const char __ehdr_start[], _end[];
#pragma GCC visibility pop

static struct object shim;

static bool protect(const void *start, const void *end, int access)
{
    uintptr_t page = (uintptr_t)start & -getauxval(AT_PAGESZ);
    return mprotect((void *)page, (uintptr_t)end - page, access) == 0;
}

/* No wrapper's name begins with this letter. A call to strncmp for each would lengthen every process's start. */
static bool is_application_api(const char *name)
{
    return *name == *API_PREFIX;
}

static bool was_made_read_only(const struct dl_phdr_info *info, const void *slot)
{
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *header = &info->dlpi_phdr[i];
        uintptr_t page_mask = -getauxval(AT_PAGESZ), start = info->dlpi_addr + header->p_vaddr;
        if (header->p_type == PT_GNU_RELRO)
            return (uintptr_t)slot >= (start & page_mask) && (uintptr_t)slot < ((start + header->p_memsz) & page_mask);
    }
    return false;
}

static int clear_weak_references(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size, (void)data;
    struct object object;
    if (!object_read(&object, info))
        return 0;
    if (object_is_shim(&object)) {
        shim = object;
        return 0;
    }
    for (size_t i = 0; i < object.data_relocation_count; i++) {
        struct relocation relocation = object_relocation(&object, i);
        if (!relocation.is_weak)
            continue;
        const char **slot = (const char **)relocation.slot;
        if (*slot < __ehdr_start || *slot >= _end || is_application_api(relocation.name) ||
            symbols_find_next(relocation.name))
            continue;
        bool read_only = was_made_read_only(info, slot);
        if (!protect(slot, slot + 1, PROT_READ | PROT_WRITE))
            continue;
        *slot = NULL;
        if (read_only)
            protect(slot, slot + 1, PROT_READ);
    }
    return 0;
}

static __attribute__((constructor)) void veil_wrappers(void)
{
    symbols_note_startup();
    dl_iterate_phdr(clear_weak_references, NULL);
    uint32_t first_export = object_first_export(&shim);
    bool mpi_is_loaded = symbols_mpi_is_loaded();

    /* The version table follows the symbols and their names, in a segment that holds no code. */
    if (!protect(shim.symbols, &shim.versions[first_export + EXPORTS], PROT_READ | PROT_WRITE))
        return;
    for (uint32_t i = 0; i < EXPORTS; i++) {
        const char *name = shim.strings + shim.symbols[first_export + i].st_name;
        if (is_application_api(name) || (mpi_is_loaded && symbols_find_next(name)))
            continue;
        resolve_on_demand(&shim, i);
        shim.versions[first_export + i] = VERSION_HIDDEN | FIRST_NAMED_VERSION;
    }
}
