// What CUDA gives a kernel, for a C compiler. Blocks run one after another, and a block's threads take turns
// from barrier to barrier, so shared memory is a static array.

#include <math.h>
#include <ucontext.h>

typedef struct { unsigned x, y, z; } dim3;
static dim3 threadIdx, blockIdx, gridDim;

#define KERNEL(threads, blocks) void
#define INLINE static inline
#define UNROLL
#define __shared__ static
#define __ldg(pointer) (*(pointer))

static unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
static unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

// Every parameter of every kernel is a pointer or a 64-bit integer, so one type can call them all.
typedef void Kernel(long, long, long, long, long, long, long, long, long);
static Kernel *kernel;
static const long *arguments;

static struct { ucontext_t context; void *resume[5]; char stack[32768]; int is_done; } threads[1024];
static void *scheduler[5];

// `swapcontext` would make a system call at every turn.
__attribute__((noinline)) static void jump(void **to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) static void __syncthreads(void) {
    if (!__builtin_setjmp(threads[threadIdx.x].resume)) jump(scheduler);
}

static void thread(void) {
    for (;;) {
        const long *a = arguments;
        kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8]);
        threads[threadIdx.x].is_done = 1;
        __syncthreads();
    }
}

__attribute__((noinline)) static void give_turn(void) {
    if (__builtin_setjmp(scheduler)) return;
    ucontext_t *context = &threads[threadIdx.x].context;
    if (context->uc_stack.ss_sp) jump(threads[threadIdx.x].resume);
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = threads[threadIdx.x].stack, .ss_size = sizeof threads->stack};
    makecontext(context, thread, 0);
    setcontext(context);
}

// Returns 0 unless the threads of a block disagree about a barrier. Every other block runs its threads
// backwards, so a missing barrier gives a wrong result whichever way the data flows.
int launch(Kernel *function, dim3 grid, unsigned count, const long *values) {
    kernel = function, arguments = values, gridDim = grid;
    for (unsigned block = 0; block < grid.x * grid.y * grid.z; block++) {
        blockIdx = (dim3){block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
        unsigned done = 0;
        while (!done) {
            for (unsigned turn = 0; turn < count; turn++) {
                threadIdx.x = block % 2 ? count - 1 - turn : turn;
                threads[threadIdx.x].is_done = 0;
                give_turn();
                done += threads[threadIdx.x].is_done;
            }
        }
        if (done != count) return 1;
    }
    return 0;
}
