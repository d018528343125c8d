// A stand-in for libcuda and libnvrtc. It compiles the kernels for the host with device.h, and does all work
// at once, so it checks results, sizes and barriers, and says nothing of speed or of order between streams.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define PAGE 4096
#define DONE(name) int name() { return 0; }
#define HANDLE(name) int name(void **handle) { *handle = (void *)1; return 0; }

typedef struct { unsigned x, y, z; } dim3;
typedef struct { char path[PAGE]; } Program;
typedef struct { void *library; char source[1 << 16]; } Module;
typedef struct { void *code; int (*launch)(void *, dim3, unsigned, const long *); int parameters; } Function;

int nvrtcCreateProgram(Program **program, const char *source) {
    static int number;
    *program = calloc(1, sizeof **program);
    sprintf((*program)->path, "%s/kernels%d.c", getenv("EMULATOR_FOLDER"), number++);
    FILE *file = fopen((*program)->path, "w");
    return fprintf(file, "#include \"device.h\"\n%s", source) < 0 || fclose(file);
}

int nvrtcCompileProgram(Program *program) {
    setenv("SOURCE", program->path, 1);
    return system("cc -O1 -U_FORTIFY_SOURCE -fcf-protection=none -shared -fPIC "
                  "\"$SOURCE\" -lm -o \"$SOURCE.so\"") ? 6 : 0;
}

int nvrtcGetCUBINSize(Program *program, size_t *size) { *size = sizeof *program; return 0; }
int nvrtcGetCUBIN(Program *program, Program *code) { *code = *program; return 0; }
int nvrtcGetProgramLogSize(Program *program, size_t *size) { *size = 1; return 0; }
int nvrtcGetProgramLog(Program *program, char *log) { *log = 0; return 0; }
int nvrtcDestroyProgram(Program **program) { free(*program); return 0; }

int cuModuleLoadData(Module **module, const Program *code) {
    Program library = *code;
    FILE *file = fopen(code->path, "r");
    *module = calloc(1, sizeof **module);
    (*module)->library = dlopen(strcat(library.path, ".so"), RTLD_NOW);
    return !fread((*module)->source, 1, sizeof (*module)->source - 1, file) || fclose(file) || !(*module)->library;
}

int cuModuleGetFunction(Function **function, Module *module, const char *name) {
    char start[100];
    sprintf(start, "%s(", name);
    const char *text = module->source;
    do text = strstr(text + 1, start); while (text && !strchr(" \n", text[-1]));
    if (!text) return 500;
    *function = malloc(sizeof **function);
    **function = (Function){dlsym(module->library, name), dlsym(module->library, "launch"), 1};
    while (*text != ')') (*function)->parameters += *text++ == ',';
    return 0;
}

int cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
                   unsigned threads_z, unsigned shared, void *stream, long **parameters) {
    long values[9] = {0};
    if (!x || !y || !z || y > 65535 || z > 65535 || threads > 1024 || threads_y * threads_z != 1) return 1;
    for (int i = 0; i < function->parameters; i++) values[i] = *parameters[i];
    return function->launch(function->code, (dim3){x, y, z}, threads, values) ? 719 : 0;
}

// A buffer starts as rubbish, and ends at a page that cannot be touched. Its size is in the page before it.
int cuMemAllocAsync(char **buffer, size_t size) {
    size_t pages = (size + PAGE - 1) / PAGE * PAGE;
    char *start = mmap(0, pages + 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *(size_t *)start = pages + 2 * PAGE;
    *buffer = memset(start + PAGE + pages - size, 0xA5, size);
    return mprotect(start + PAGE + pages, PAGE, PROT_NONE);
}

int cuMemFreeAsync(size_t buffer) {
    size_t *start = (size_t *)(buffer / PAGE * PAGE - PAGE);
    return munmap(start, *start);
}

int cuMemHostAlloc(char **buffer, size_t size) { return cuMemAllocAsync(buffer, size); }
int cuMemFreeHost(size_t buffer) { return cuMemFreeAsync(buffer); }
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size) { return !memcpy(to, from, size); }
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size) { return !memcpy(to, from, size); }
int cuMemsetD8Async(void *to, unsigned char value, size_t size) { return !memset(to, value, size); }

int cuDeviceGet(int *device) { *device = 0; return 0; }
int cuDeviceGetName(char *name) { return !strcpy(name, "Emulator"); }
int cuGetErrorString(int error, const char **text) { *text = "the emulator refused"; return 0; }

// So many processors, with so many blocks on each, make the host share a column's digits out.
int cuDeviceGetAttribute(int *value) { *value = 9; return 0; }
int cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { *blocks = 16; return 0; }

HANDLE(cuDevicePrimaryCtxRetain) HANDLE(cuCtxGetCurrent) HANDLE(cuStreamCreate) HANDLE(cuEventCreate)
HANDLE(cuDeviceGetDefaultMemPool)
DONE(cuInit) DONE(cuCtxSetCurrent) DONE(cuCtxSynchronize) DONE(cuDevicePrimaryCtxRelease_v2) DONE(cuModuleUnload)
DONE(cuStreamWaitEvent) DONE(cuStreamSynchronize) DONE(cuStreamDestroy_v2) DONE(cuMemPoolSetAttribute)
DONE(cuEventRecord) DONE(cuEventSynchronize) DONE(cuEventDestroy_v2)
