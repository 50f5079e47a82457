"""The Fourier transform, and the search for a series' main frequency."""

import numpy as np

from nnwkit.fuzz.ball import ULP, Ball, sqrt
from nnwkit.fuzz.library.contract import SLACK, Expected, Launch, Output, Trial
from nnwkit.fuzz.library.registry import Contracts
from nnwkit.fuzz.sizes import WIDE

CONTRACTS = Contracts()


@CONTRACTS.add("FFT", "ppppiiii")
def fft(t: Trial) -> Launch:
    """Rows are padded with zeros to a power of two. The exponent may have either sign."""
    rows, length = t.size("rows", 3, 67), t.pick("length", [2**power for power in range(1, 13)])
    given = length - t.pick("padding", (0, *range(length // 2)))
    is_complex, inverse = t.flag("complex"), t.flag("inverse")
    real, imaginary = t.data(rows, given), t.data(rows, given)
    results = Output(rows, length), Output(rows, length)

    def expect() -> Expected:
        z = real.value + 1j * imaginary.value if is_complex else real.value
        if inverse:
            z = z / length
        positive = t.either("positive exponent", not inverse, inverse)
        spectrum = np.fft.ifft(z, length, norm="forward") if positive else np.fft.fft(z, length)
        # Twiddles made by repeated multiplication drift by an ulp or so at each step.
        error = (length + 8) * ULP * np.abs(z).sum(-1, keepdims=True)
        return {results[0]: Ball(spectrum.real, error), results[1]: Ball(spectrum.imag, error)}

    return Launch([real, imaginary, *results, given, is_complex, length, inverse], (rows,), expect)


@CONTRACTS.add("MainFreq", "pppi")
def main_frequency(t: Trial) -> Launch:
    """One more than the strongest bin after the first. A period is divided by it, so never 0."""
    rows, bins = t.size("rows", 3, WIDE), 1 + t.size("bins", 33)
    real, imaginary, result = t.data(rows, bins), t.data(rows, bins), Output(rows)

    def expect() -> Expected:
        energy = sqrt(real * real + imaginary * imaginary)[:, 1:]
        tied = energy.value + 4 * energy.error >= energy.value.max(-1, keepdims=True)
        first = np.where(energy.value.any(-1), tied.argmax(-1) + 2, 1)
        last = bins - tied[:, ::-1].argmax(-1)
        # Bounds get some slack, which must not stretch this one to 0.
        return {result: Ball((first + last) / 2, (last - first) / 2 / SLACK)}

    return Launch([real, imaginary, result, bins], (rows,), expect)
