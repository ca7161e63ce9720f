/* Sharing a call's items between threads. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "driver.h"

/* A helper may start after the call has ended. So this lives until its last owner leaves, and a
   helper looks at `call` only once it has taken items. */
typedef struct {
    od_call *call;
    int64_t items, portion, taken, done, owners;
    pthread_mutex_t lock;
    pthread_cond_t finished;
} shared;

/* Both are called with the lock held. */
static void work(shared *job) {
    while (job->taken < job->items) {
        int64_t begin = job->taken, left = job->items - begin;
        int64_t count = left < job->portion ? left : job->portion;
        job->taken += count;
        pthread_mutex_unlock(&job->lock);
        od_run_items(begin, begin + count, job->call);
        pthread_mutex_lock(&job->lock);
        if ((job->done += count) == job->items) pthread_cond_signal(&job->finished);
    }
}

static void leave(shared *job) {
    bool last = !--job->owners;
    pthread_mutex_unlock(&job->lock);
    if (!last) return;
    pthread_mutex_destroy(&job->lock);
    pthread_cond_destroy(&job->finished);
    free(job);
}

static void help(void *argument) {
    shared *job = argument;
    pthread_mutex_lock(&job->lock);
    work(job);
    leave(job);
}

void od_share(od_call *call, int64_t grain, int64_t helpers, od_start *start, void *context) {
    if (helpers >= call->items / grain) helpers = call->items / grain - 1;
    shared *job = helpers > 0 ? malloc(sizeof *job) : NULL;
    if (!job) {
        od_run_items(0, call->items, call);
        return;
    }
    *job = (shared){.call = call, .items = call->items, .portion = grain, .owners = 1 + helpers};
    pthread_mutex_init(&job->lock, NULL);
    pthread_cond_init(&job->finished, NULL);
    int64_t refused = 0;
    for (int64_t i = 0; i < helpers; i++) refused += !start(help, job, context);
    pthread_mutex_lock(&job->lock);
    job->owners -= refused;
    work(job);
    while (job->done < job->items) pthread_cond_wait(&job->finished, &job->lock);
    leave(job);
}

static void *help_in_thread(void *job) {
    help(job);
    return NULL;
}

static bool start_thread(void (*task)(void *), void *job, void *context) {
    (void)task, (void)context;
    pthread_t thread;
    return !pthread_create(&thread, NULL, help_in_thread, job) && !pthread_detach(thread);
}

static int64_t usable_cores(void) {
#ifdef __linux__
    cpu_set_t cores;
    if (!sched_getaffinity(0, sizeof cores, &cores)) return CPU_COUNT(&cores);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

/* `context` points to the most threads to use, or to 0 for one on each core. */
void od_own_threads(od_call *call, int64_t grain, void *context) {
    int64_t most = *(const int64_t *)context;
    od_share(call, grain, (most ? most : usable_cores()) - 1, start_thread, NULL);
}
