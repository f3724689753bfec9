/* A stand-in for libnvidia-ml.so.1, so that the worker's real NVML calls can be tested with no GPU.
 *
 * It reads its world from the folder $FAKE_NVML:
 *   cards       a line for each device: UUID MIB BUS PARENT, where PARENT is -1, or the line of the
 *               card of which it is a MIG slice
 *   procs/PID   "UUID MIB": what a process uses, for as long as it lives
 *   foreign     if it exists, process ids are reported as a container's host would report them
 *   UUID.lost   if it exists, that card has fallen off the bus
 *
 * The structures are laid out as in NVIDIA's nvml.h. A handle is a device's line, counted from 1.
 */
#include <dirent.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15 };
enum { MIB = 1 << 20, RESERVED_MIB = 615, MOST = 64, WATTS = 100 };

typedef unsigned long long u64;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory;
typedef struct { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; } Process;
typedef struct { char legacy[16]; unsigned domain, bus, device, device_id, subsystem_id; char bus_id[32]; } Pci;

static struct { char uuid[80]; u64 mib; unsigned bus; int parent; } devices[MOST];
static int device_count;

#define DEVICE (devices[handle - 1])

static const char *path(char *buffer, const char *name, const char *suffix) {
    snprintf(buffer, 1024, "%s/%s%s", getenv("FAKE_NVML"), name, suffix);
    return buffer;
}

static int exists(const char *name, const char *suffix) {
    char buffer[1024];
    return access(path(buffer, name, suffix), F_OK) == 0;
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

static unsigned list_processes(intptr_t handle, Process *found) {
    char buffer[1024], uuid[80];
    unsigned count = 0, offset = exists("foreign", "") ? 5000000 : 0;
    DIR *folder = opendir(path(buffer, "procs", ""));
    for (struct dirent *entry; count < MOST && (entry = readdir(folder));) {
        int pid = atoi(entry->d_name);
        FILE *file = pid > 0 && kill(pid, 0) == 0 ? fopen(path(buffer, "procs/", entry->d_name), "r") : NULL;
        u64 mib;
        if (!file) continue;
        if (fscanf(file, "%79s %llu", uuid, &mib) == 2 && strcmp(uuid, DEVICE.uuid) == 0)
            found[count++] = (Process){pid + offset, mib * MIB, UINT32_MAX, UINT32_MAX};
        fclose(file);
    }
    closedir(folder);
    return count;
}

int nvmlInit_v2(void) {
    char buffer[1024];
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
int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *handle) { return nth_child(-1, index, handle); }
int nvmlDeviceGetUUID(intptr_t handle, char *text, unsigned size) { snprintf(text, size, "%s", DEVICE.uuid); return SUCCESS; }
int nvmlDeviceGetPciInfo_v3(intptr_t handle, Pci *pci) { *pci = (Pci){.bus = DEVICE.bus}; return SUCCESS; }
int nvmlDeviceGetMaxMigDeviceCount(intptr_t handle, unsigned *count) { (void)handle; *count = 7; return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    intptr_t handle;
    for (*count = 0; nth_child(-1, *count, &handle) == SUCCESS;) ++*count;
    return SUCCESS;
}

int nvmlDeviceGetName(intptr_t handle, char *text, unsigned size) {
    snprintf(text, size, "Stand-in H100%s", DEVICE.parent < 0 ? "" : " MIG 1g");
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

int nvmlDeviceGetMemoryInfo_v2(intptr_t handle, Memory *memory) {
    Process found[MOST];
    if (exists(DEVICE.uuid, ".lost")) return GPU_IS_LOST;
    *memory = (Memory){memory->version, DEVICE.mib * MIB, (u64)RESERVED_MIB * MIB, 0, 0};
    for (unsigned at = list_processes(handle, found); at-- > 0;) memory->used += found[at].used;
    if (memory->reserved + memory->used < memory->total) memory->free = memory->total - memory->reserved - memory->used;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(intptr_t handle, unsigned *count, Process *processes) {
    Process found[MOST];
    unsigned room = *count;
    *count = list_processes(handle, found);
    if (*count > room) return INSUFFICIENT_SIZE;
    if (*count > 0) memcpy(processes, found, *count * sizeof *found);
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(intptr_t handle, unsigned rates[2]) {
    Process found[MOST];
    rates[0] = rates[1] = list_processes(handle, found) ? 80 : 0;
    return DEVICE.parent < 0 ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetTotalEnergyConsumption(intptr_t handle, u64 *millijoules) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *millijoules = WATTS * (now.tv_sec * 1000ULL + now.tv_nsec / 1000000);
    return DEVICE.parent < 0 ? SUCCESS : NOT_SUPPORTED;
}
