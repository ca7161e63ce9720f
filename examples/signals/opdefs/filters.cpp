#include <algorithm>
#include <cstdint>

// a[0] y[i] = b[0] x[i] + b[1] x[i - 1] + ... - a[1] y[i - 1] - ...
template <class T>
const char *lfilter(int64_t m, int64_t k, int64_t n, const T *b, const T *a, const T *x, T *y) {
    if (k == 0 || a[0] == 0) return "a needs a first coefficient that is not zero";
    for (int64_t i = 0; i < n; i++) {
        double sum = 0;
        for (int64_t j = 0; j < std::min(m, i + 1); j++) sum += double(b[j]) * x[i - j];
        for (int64_t j = 1; j < std::min(k, i + 1); j++) sum -= double(a[j]) * y[i - j];
        y[i] = T(sum / a[0]);
    }
    return nullptr;
}

// The product of u with x, at each of m delays of x.
template <class T>
const char *correlate(int64_t n, int64_t m, const T *u, const T *x, const T *, T *products) {
    for (int64_t j = 0; j < m; j++) {
        double sum = 0;
        for (int64_t i = j; i < n; i++) sum += double(u[i]) * x[i - j];
        products[j] = T(sum);
    }
    return nullptr;
}
