def extremes(x):
    return x.min(axis=-1), x.max(axis=-1)
