/* A stand-in for libnvidia-ml.so.1, so that the worker's real NVML calls can be tested with no GPU.
 *
 * It reads its world from the folder $FAKE_NVML:
 *   cards       a line for each device: UUID MIB BUS PARENT, where PARENT is -1, or the line of the
 *               card of which it is a MIG slice. Without this file the driver is not loaded.
 *   procs/PID   "UUID MIB [LOAD [LIST]]": what a process uses, for as long as it lives. LOAD is 80 unless
 *               given. LIST is the list that names the process: compute (the default), graphics, mps or none.
 *   calls       if it exists, each memory query adds a byte to it
 *
 * These files change its behaviour by existing:
 *   foreign            process ids are reported as a container's host would report them
 *   hangs              nvmlInit does not return
 *   UUID.hangs         no call about that card returns
 *   UUID.lost          the card has fallen off the bus
 *   UUID.forbidden     a cgroup denies access to the card
 *   UUID.exclusive     its compute mode is EXCLUSIVE_PROCESS
 *   UUID.prohibited    its compute mode is PROHIBITED
 *   UUID.unified       it has no memory of its own to report
 *   UUID.vgpu          its driver reserves a sixteenth of its memory
 *
 * With -DSERIES_470 it has only the entry points that drivers had before the 510 series.
 * The structures are laid out as in NVIDIA's nvml.h. A handle is a device's line, counted from 1.
 */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    SUCCESS = 0,
    NOT_SUPPORTED = 3,
    NO_PERMISSION = 4,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
    GPU_IS_LOST = 15
};
enum { MODE_DEFAULT = 0, MODE_PROHIBITED = 2, MODE_EXCLUSIVE_PROCESS = 3 };
enum { MIB = 1 << 20, RESERVED_MIB = 615, MOST = 64, WATTS = 100, PATH_BYTES = 1024 };

typedef unsigned long long u64;
typedef struct { u64 total, free, used; } OldMemory;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory;
typedef struct { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; } LoadSample;
typedef struct { char legacy[16]; unsigned domain, bus, device, device_id, subsystem_id; char bus_id[32]; } Pci;

/* One file of `procs`. */
typedef struct { unsigned pid, load; u64 mib; char list[16]; } Client;

static struct { char uuid[80]; u64 mib; unsigned bus; int parent; } devices[MOST];
static int device_count;

#define DEVICE (devices[handle - 1])

static const char *path(char *buffer, const char *name, const char *suffix) {
    snprintf(buffer, PATH_BYTES, "%s/%s%s", getenv("FAKE_NVML"), name, suffix);
    return buffer;
}

static int exists(const char *name, const char *suffix) {
    char buffer[PATH_BYTES];
    return access(path(buffer, name, suffix), F_OK) == 0;
}

static void block_while(const char *name, const char *suffix) {
    while (exists(name, suffix)) usleep(20000);
}

static int nth_child(int parent, unsigned n, intptr_t *handle) {
    for (int line = 0; line < device_count; line++) {
        if (devices[line].parent == parent && n-- == 0) {
            *handle = line + 1;
            return SUCCESS;
        }
    }
    return NOT_FOUND;
}

static unsigned find_clients(intptr_t handle, Client *found) {
    char buffer[PATH_BYTES], uuid[80];
    unsigned count = 0, offset = exists("foreign", "") ? 5000000 : 0;
    DIR *folder = opendir(path(buffer, "procs", ""));
    if (!folder) return 0;
    for (struct dirent *entry; count < MOST && (entry = readdir(folder));) {
        int pid = atoi(entry->d_name);
        FILE *file = pid > 0 && kill(pid, 0) == 0 ? fopen(path(buffer, "procs/", entry->d_name), "r") : NULL;
        if (!file) continue;
        Client client = {.pid = pid + offset, .load = 80, .list = "compute"};
        int fields = fscanf(file, "%79s %llu %u %15s", uuid, &client.mib, &client.load, client.list);
        if (fields >= 2 && strcmp(uuid, DEVICE.uuid) == 0) found[count++] = client;
        fclose(file);
    }
    closedir(folder);
    return count;
}

int nvmlInit_v2(void) {
    char buffer[PATH_BYTES];
    block_while("hangs", "");
    FILE *file = fopen(path(buffer, "cards", ""), "r");
    if (!file) return DRIVER_NOT_LOADED;
    for (intptr_t handle = 1; fscanf(file, "%79s %llu %u %d", DEVICE.uuid, &DEVICE.mib, &DEVICE.bus, &DEVICE.parent) == 4; handle++)
        device_count = handle;
    fclose(file);
    return SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) { (void)flags; return nvmlInit_v2(); }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "580.0"); return SUCCESS; }
int nvmlDeviceGetUUID(intptr_t handle, char *text, unsigned size) { snprintf(text, size, "%s", DEVICE.uuid); return SUCCESS; }
int nvmlDeviceGetPciInfo_v3(intptr_t handle, Pci *pci) { *pci = (Pci){.bus = DEVICE.bus}; return SUCCESS; }
int nvmlDeviceGetMaxMigDeviceCount(intptr_t handle, unsigned *count) { (void)handle; *count = 7; return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    intptr_t handle;
    for (*count = 0; nth_child(-1, *count, &handle) == SUCCESS;) ++*count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *found) {
    if (nth_child(-1, index, found) != SUCCESS) return NOT_FOUND;
    intptr_t handle = *found;
    block_while(DEVICE.uuid, ".hangs");
    return exists(DEVICE.uuid, ".forbidden") ? NO_PERMISSION : SUCCESS;
}

int nvmlDeviceGetName(intptr_t handle, char *text, unsigned size) {
    snprintf(text, size, "Stand-in H100%s", DEVICE.parent < 0 ? "" : " MIG 1g");
    return SUCCESS;
}

int nvmlDeviceGetComputeMode(intptr_t handle, unsigned *mode) {
    *mode = MODE_DEFAULT;
    if (exists(DEVICE.uuid, ".exclusive")) *mode = MODE_EXCLUSIVE_PROCESS;
    if (exists(DEVICE.uuid, ".prohibited")) *mode = MODE_PROHIBITED;
    return SUCCESS;
}

int nvmlDeviceGetMigMode(intptr_t handle, unsigned *current, unsigned *pending) {
    intptr_t slice;
    *current = *pending = 1;
    return nth_child(handle - 1, 0, &slice) == SUCCESS ? SUCCESS : NOT_SUPPORTED;
}

/* Slices need not have consecutive indexes, so these have the even ones. */
int nvmlDeviceGetMigDeviceHandleByIndex(intptr_t handle, unsigned index, intptr_t *slice) {
    return index % 2 ? NOT_FOUND : nth_child(handle - 1, index / 2, slice);
}

static void count_call(void) {
    char buffer[PATH_BYTES];
    int file = open(path(buffer, "calls", ""), O_WRONLY | O_APPEND);
    if (file < 0) return;
    if (write(file, ".", 1) != 1) abort();
    close(file);
}

static int query_memory(intptr_t handle, Memory *memory) {
    Client clients[MOST];
    count_call();
    block_while(DEVICE.uuid, ".hangs");
    if (exists(DEVICE.uuid, ".lost")) return GPU_IS_LOST;
    if (exists(DEVICE.uuid, ".unified")) return NOT_SUPPORTED;
    u64 reserved_mib = exists(DEVICE.uuid, ".vgpu") ? DEVICE.mib / 16 : RESERVED_MIB;
    *memory = (Memory){memory->version, DEVICE.mib * MIB, reserved_mib * MIB, 0, 0};
    for (unsigned at = find_clients(handle, clients); at-- > 0;) memory->used += clients[at].mib * MIB;
    if (memory->reserved + memory->used < memory->total) memory->free = memory->total - memory->reserved - memory->used;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(intptr_t handle, OldMemory *old) {
    Memory memory = {0};
    int status = query_memory(handle, &memory);
    *old = (OldMemory){memory.total, memory.free, memory.total - memory.free};
    return status;
}

static int list_processes(intptr_t handle, const char *list, unsigned *count, Process *processes) {
    Client clients[MOST];
    unsigned room = *count;
    *count = 0;
    for (unsigned at = find_clients(handle, clients); at-- > 0;) {
        if (strcmp(clients[at].list, list) != 0) continue;
        if (*count < room) processes[*count] = (Process){clients[at].pid, clients[at].mib * MIB, UINT32_MAX, UINT32_MAX};
        ++*count;
    }
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

#define PROCESS_LIST(function, list) \
    int function(intptr_t handle, unsigned *count, Process *processes) { return list_processes(handle, list, count, processes); }

#ifdef SERIES_470
PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v2, "compute")
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, "graphics")
#else
PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v3, "compute")
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, "graphics")
PROCESS_LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, "mps")
int nvmlDeviceGetMemoryInfo_v2(intptr_t handle, Memory *memory) { return query_memory(handle, memory); }
#endif

int nvmlDeviceGetUtilizationRates(intptr_t handle, unsigned rates[2]) {
    Client clients[MOST];
    unsigned highest = 0;
    for (unsigned at = find_clients(handle, clients); at-- > 0;)
        if (clients[at].load > highest) highest = clients[at].load;
    rates[0] = rates[1] = highest;
    return DEVICE.parent < 0 ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetProcessUtilization(intptr_t handle, LoadSample *samples, unsigned *count, u64 after) {
    Client clients[MOST];
    unsigned found = find_clients(handle, clients);
    if (DEVICE.parent >= 0) return NOT_SUPPORTED;
    if (found == 0) return NOT_FOUND;
    int fits = samples && found <= *count;
    *count = found;
    if (!fits) return INSUFFICIENT_SIZE;
    for (unsigned at = 0; at < found; at++)
        samples[at] = (LoadSample){.pid = clients[at].pid, .time = after + 1, .sm = clients[at].load};
    return SUCCESS;
}

int nvmlDeviceGetTotalEnergyConsumption(intptr_t handle, u64 *millijoules) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *millijoules = WATTS * (now.tv_sec * 1000ULL + now.tv_nsec / 1000000);
    return DEVICE.parent < 0 ? SUCCESS : NOT_SUPPORTED;
}
