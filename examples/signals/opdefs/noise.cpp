#include <cstdint>

// Each element gets a seed of its own, whose bits are well mixed.
template <class T>
const char *dropout(T x, double p, uint64_t seed, T *y) {
    const double uniform = double(seed >> 11) * 0x1p-53;
    *y = uniform < p ? T(0) : T(x / (1 - p));
    return nullptr;
}
