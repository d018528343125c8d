// Preloaded into a program, this gives it a failing disk and a wrong clock. `machine.rs` steers it through
// the file that FAULT_CONTROL names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { SOUND, KILL, POWER_CUT, FULL, LOST_OUTPUT };
// A disk writes a sector whole or not at all.
enum { SECTOR = 512 };

static volatile struct {
    int64_t clock_offset_s;
    int64_t has_struck;
    // The operations that still succeed before the trouble begins.
    int64_t spared;
    int64_t trouble;
} *control;

// What a sector held before a write that has not been synced. The newest comes first.
static struct unsynced {
    struct unsynced *older;
    int fd;
    ino_t file;
    off64_t offset;
    size_t length;
    char before[SECTOR];
} *unsynced;

// How much of standard output has been synced.
static off64_t synced_output;

static pthread_mutex_t disk = PTHREAD_MUTEX_INITIALIZER;

#define REAL(name) \
    ({ static __typeof__(name) *real; real ? real : (real = dlsym(RTLD_NEXT, #name)); })

__attribute__((constructor)) static void attach(void) {
    int fd = open(getenv("FAULT_CONTROL"), O_RDWR);
    control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (control == MAP_FAILED) abort();
    close(fd);
}

// 0 for sockets and pipes, and for standard error, where the program must be able to say what went wrong.
static ino_t file_of(int fd) {
    struct stat status;
    int on_disk = control && fd != STDERR_FILENO && fstat(fd, &status) == 0;
    return on_disk && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) ? status.st_ino : 0;
}

static void remember(int fd, ino_t file, off64_t offset, size_t length) {
    // The file may be open for writing alone.
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int is_readable = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR;
    int reader = is_readable ? fd : open(path, O_RDONLY);
    for (off64_t end = offset + length; offset < end;) {
        off64_t next = (offset / SECTOR + 1) * SECTOR;
        struct unsynced *sector = malloc(sizeof *sector);
        *sector = (struct unsynced){unsynced, fd, file, offset, (next < end ? next : end) - offset, {0}};
        if (pread64(reader, sector->before, sector->length, offset) < 0) abort();
        unsynced = sector;
        offset = next;
    }
    if (!is_readable) close(reader);
}

static void forget(ino_t file) {
    for (struct unsynced **link = &unsynced, *sector; (sector = *link);) {
        if (sector->file != file) {
            link = &sector->older;
        } else {
            *link = sector->older;
            free(sector);
        }
    }
}

// The power may also go just after the program has ended.
__attribute__((destructor)) static void lose_output(void) {
    if (control->trouble == LOST_OUTPUT && REAL(ftruncate64)(STDOUT_FILENO, synced_output) != 0) abort();
}

// A power cut takes back every unsynced sector, about half of them, or a few.
static void die(int64_t trouble) {
    if (trouble == LOST_OUTPUT) lose_output();
    unsigned dice = 0;
    for (struct unsynced *sector = unsynced; sector; sector = sector->older) dice += sector->offset + 1;
    int one_in = (int[]){1, 2, 16}[rand_r(&dice) % 3];
    for (struct unsynced *sector = unsynced; sector && trouble == POWER_CUT; sector = sector->older) {
        if (rand_r(&dice) % one_in == 0 && file_of(sector->fd) == sector->file) {
            REAL(pwrite64)(sector->fd, sector->before, sector->length, sector->offset);
        }
    }
    kill(getpid(), SIGKILL);
    for (;;) pause();
}

// Takes the disk, and returns the trouble that this operation meets. A full disk and a lost output last.
static int64_t begin(int needs_space) {
    pthread_mutex_lock(&disk);
    int64_t trouble = control->trouble;
    if (trouble == SOUND || (trouble == FULL && !needs_space) || control->spared-- > 0) return SOUND;
    if (trouble != FULL && trouble != LOST_OUTPUT) control->trouble = SOUND;
    control->has_struck = 1;
    return trouble;
}

static ssize_t end(ssize_t result) {
    int cause = errno;
    pthread_mutex_unlock(&disk);
    errno = cause;
    return result;
}

// An offset of -1 is the file's own position.
static ssize_t put(int fd, ino_t file, const void *bytes, size_t length, off64_t offset) {
    int64_t trouble = begin(1);
    if (trouble == KILL || trouble == LOST_OUTPUT) die(trouble);
    if (trouble != SOUND) length = length / 2 / SECTOR * SECTOR;
    if (trouble == FULL && (length == 0 || control->spared < -1)) return errno = ENOSPC, end(-1);
    // Direct I/O would refuse the pieces that are read and written here.
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_DIRECT);
    if (offset >= 0) remember(fd, file, offset, length);
    ssize_t written = offset < 0 ? REAL(write)(fd, bytes, length) : REAL(pwrite64)(fd, bytes, length, offset);
    if (trouble == POWER_CUT) die(trouble);
    return end(written);
}

ssize_t write(int fd, const void *bytes, size_t length) {
    ino_t file = file_of(fd);
    return file ? put(fd, file, bytes, length, -1) : REAL(write)(fd, bytes, length);
}

// SQLite grows its shared memory by writing single bytes, which hold no data.
ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset) {
    ino_t file = length > 1 ? file_of(fd) : 0;
    return file ? put(fd, file, bytes, length, offset) : REAL(pwrite64)(fd, bytes, length, offset);
}

// Begins an operation after which the file's earlier writes can no longer be taken back.
static void settle(ino_t file) {
    int64_t trouble = begin(0);
    if (trouble != SOUND) die(trouble);
    forget(file);
    if (file == file_of(STDOUT_FILENO)) synced_output = lseek64(STDOUT_FILENO, 0, SEEK_CUR);
}

int fsync(int fd) {
    settle(file_of(fd));
    return end(REAL(fsync)(fd));
}

int fdatasync(int fd) {
    settle(file_of(fd));
    return end(REAL(fdatasync)(fd));
}

int ftruncate64(int fd, off64_t length) {
    settle(file_of(fd));
    return end(REAL(ftruncate64)(fd, length));
}

int unlink(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) return REAL(unlink)(path);
    settle(status.st_ino);
    return end(REAL(unlink)(path));
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = REAL(clock_gettime)(clock, now);
    if (control && clock == CLOCK_REALTIME) now->tv_sec += control->clock_offset_s;
    return result;
}
