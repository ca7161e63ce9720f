#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

template <class T>
static double area(const T *box) {
    return std::max(0.0, double(box[2]) - box[0]) * std::max(0.0, double(box[3]) - box[1]);
}

template <class T>
static bool overlap(const T *p, const T *q, double threshold) {
    const T both[] = {std::max(p[0], q[0]), std::max(p[1], q[1]), std::min(p[2], q[2]),
                      std::min(p[3], q[3])};
    return area(both) > threshold * (area(p) + area(q) - area(both));
}

template <class T>
const char *nms(int64_t n, const T *boxes, const T *scores, double threshold, int64_t *kept,
                int64_t *k) {
    if (std::any_of(scores, scores + n, [](T score) { return std::isnan(score); }))
        return "a score is NaN";
    std::iota(kept, kept + n, 0);
    std::stable_sort(kept, kept + n, [&](int64_t i, int64_t j) { return scores[i] > scores[j]; });
    *k = 0;
    for (int64_t next = 0; next < n; next++) {
        const T *box = boxes + 4 * kept[next];
        auto hides = [&](int64_t i) { return overlap(boxes + 4 * i, box, threshold); };
        if (std::none_of(kept, kept + *k, hides)) kept[(*k)++] = kept[next];
    }
    return nullptr;
}
