"""The package's `log2` and `exp` are accurate, and the same for scalars and vectors."""

import numba
import numpy as np

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.rules.primitives import bit_length, exp, exponent_of, log2, power_of_two


def evaluator(function):
    @numba.njit
    def fill(values, scalars, vectors):
        for index in range(values.size):
            scalars[index] = function(values[index])
        for start in range(0, values.size, vector.WIDTH):
            vector.store(vectors, start, function(vector.load(values, start)))

    def evaluate(values):
        padded = np.resize(values, -(-len(values) // vector.WIDTH) * vector.WIDTH).astype(float)
        scalars, vectors = np.empty((2, len(padded)))
        fill(padded, scalars, vectors)
        np.testing.assert_array_equal(scalars, vectors)
        return scalars[: len(values)]

    return evaluate


LOG2, EXP = evaluator(log2), evaluator(exp)


def test_log2_is_within_a_few_units_in_the_last_place():
    rng = np.random.default_rng(0)
    near_one = 1 + rng.normal(size=1000) * 10.0 ** rng.uniform(-15, -1, 1000)
    seams = np.sqrt(2) * (1 + np.arange(-8, 8) * 2.0**-52)  # where the exponent steps
    values = np.r_[10 ** rng.uniform(-300, 300, 4000), near_one, seams, np.arange(1, 1000)]
    np.testing.assert_array_max_ulp(LOG2(values), np.log2(values), 4)


def test_log2_of_a_power_of_two_is_exact():
    exponents = np.arange(-1022, 1024)
    np.testing.assert_array_equal(LOG2(2.0**exponents), exponents)


def test_exp_has_twelve_digits():
    values = np.r_[np.linspace(-700, 700, 5001), np.linspace(-1, 1, 2001)]
    np.testing.assert_allclose(EXP(values), np.exp(values), rtol=1e-12)
    assert EXP([0.0]) == 1


def test_exp_neither_overflows_nor_reaches_zero():
    np.testing.assert_array_equal(EXP([-np.inf, -1e9, 1e9, np.inf]), EXP([-700, -700, 700, 700]))


def test_exponents_and_bit_lengths():
    powers = numba.njit(lambda n: (bit_length(n), exponent_of(n / 8), power_of_two(-(n % 99))))
    for n in (1, 2, 3, 255, 256, 2**31, 2**53 - 1):
        assert powers(n) == (n.bit_length(), n.bit_length() - 4, 2.0 ** -(n % 99))
