#include <stdint.h>

const char *running(int64_t n, const double *x, double decay, double *y) {
    double state = 0;
    for (int64_t i = 0; i < n; i++)
        y[i] = state = decay * state + x[i];
    return 0;
}
