"""What the elementary functions need to know about float32 and float64."""

from typing import NamedTuple

from .types import Kind


class Format(NamedTuple):
    fraction_bits: int
    bias: int
    ln2_high: float  # so few bits that its product with any exponent is exact
    ln2_low: float
    sqrt_half_bits: int
    two_thirds: float  # the nearest number
    exp_range: tuple[float, float]  # beyond it, e^x rounds to zero or to infinity
    # How many terms of each Taylor series reach the last place.
    exp_terms: int
    log_terms: int
    tanh_terms: int
    erf_terms: int


FORMATS: dict[Kind, Format] = {
    "float": Format(
        23, 127, 0.693145751953125, 1.4286068203094173e-06, 0x3F3504F3, 11184811 / 2**24, (-105, 90), 8, 6, 10, 11
    ),
    "double": Format(
        52, 1023, 0.6931471803691238, 1.9082149292705877e-10, 0x3FE6A09E667F3BCD, 2 / 3, (-746, 711), 14, 13, 22, 19
    ),
}
# A least-squares fit of erfc(x) e^(x^2) for x from 1 to 4, in powers of 1 / x - 0.625.
ERFC_FIT = [0.305953, 0.38228378, -0.17239751, 0.043781213, 0.023420127, -0.04754536, 0.04271996, -0.019729057]
# Chebyshev's interpolation of the same for x from 1 to 6, in powers of (x - 2.5) / (x + 2.5).
ERFC_FIT_64 = [
    0.21080636406114356,
    -0.3717367339489732,
    0.251713193217456,
    -0.12503305237885554,
    0.0399225390747838,
    -0.0039937011641469865,
    -0.002642365927759658,
    0.0008759154019168855,
    0.00022837955896605415,
    -0.00012887649615317198,
    -3.4172229273553035e-05,
    1.8609712314617464e-05,
    7.484801178526281e-06,
    -2.2842173094341345e-06,
    -1.562525850774316e-06,
    8.134380709229649e-08,
]
