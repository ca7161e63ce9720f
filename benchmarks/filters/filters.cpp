#include <cmath>
#include <cstdint>

template <class T>
const char *one_pole(int64_t n, const T *x, T a, T *y) {
    if (std::abs(a) > 1) return "the pole must be from -1 to 1";
    T last = 0;
    for (int64_t i = 0; i < n; i++) {
        last = x[i] + a * last;
        y[i] = last;
    }
    return nullptr;
}

template <class T>
const char *saturate(T x, double limit, T *y) {
    *y = T(limit) * x / (T(limit) + std::abs(x));
    return nullptr;
}
