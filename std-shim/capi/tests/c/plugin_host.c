/* A C program that has used Sapwood before it loads a plug-in, whose symbols it keeps local.
 * Usage: plugin_host PLUGIN BACKEND WORKERS MODE. */

#include "harness.h"

#include <dlfcn.h>

static void *nothing(void *arg) { return arg; }

int main(int argc, char **argv) {
    int (*plugin_main)(int, char **);
    void *plugin;
    run(argc - 1, argv + 1, nothing);
    CHECK((plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)) != NULL);
    *(void **)&plugin_main = dlsym(plugin, "plugin_main");
    return plugin_main(argc - 1, argv + 1);
}
