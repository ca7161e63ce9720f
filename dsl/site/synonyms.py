"""Search takes the words and phrases of one line to mean the same."""

_LINES = """\
axis, dimension, dim
array, tensor
multiply, multiplication, product, times, mul
add, addition, plus, sum
subtract, subtraction, minus, difference
divide, division, quotient
remainder, modulo, modulus, mod
pow, power, exponent, exponentiation
negative, negate, negation
mean, average, avg
max, maximum, largest, greatest, biggest
min, minimum, smallest, least
inverse, invert, inv, inversion
norm, normalization, normalisation, normalize, normalise
cumulative, running, prefix, scan
cumulative sum, cumsum
cumulative prod, cumprod
matmul, matrix product, matrix multiplication, gemm, dot, bmm
vecdot, dot product, inner product, scalar product
tensordot, contraction, einsum
conv2d, conv, convolution, convolve, correlation
concat, concatenate, concatenation, join, append
unstack, split, unbind
permute dims, permute, transpose, swap
expand dims, unsqueeze, new axis
reshape, flatten, ravel
flip, reverse, mirror
roll, rotate, circular shift
take, gather, lookup, embedding, index select
where, select
clip, clamp, saturate
astype, cast, convert
unique, distinct, deduplicate
isin, membership, contains
searchsorted, binary search, bucketize, bisect
arange, range
eye, identity matrix
pad, padding, border
sigmoid, logistic, expit
cross entropy, log loss, negative log likelihood, nll
fft, fourier, dft, spectrum
factor, factorization, factorisation, decomposition
solve, linear system, linear equations
pinv, pseudoinverse, least squares, lstsq
asin, arcsin, arcsine
acos, arccos, arccosine
atan, arctan, arctangent
ceil, ceiling
trunc, truncate
random, sample, stochastic
"""
SYNONYMS = [line.split(", ") for line in _LINES.splitlines()]
