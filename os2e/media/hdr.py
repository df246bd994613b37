"""Tone mapping: HDR pictures (PQ and HLG, ITU-R BT.2100) as an SDR viewer shows them."""

import numpy as np

from os2e.arrays import FloatArray, Pixels

PQ, HLG = 16, 18
HDR_TRANSFERS = (PQ, HLG)
"""Transfer characteristics, as ITU-T H.273 numbers them."""

_REFERENCE_WHITE_NITS = 203
"""Where BT.2408 puts a sheet of paper, and SDR's white."""
_HLG_PEAK_NITS, _HLG_GAMMA = 1000, 1.2
"""BT.2100's reference display."""
_KNEE = 0.75
"""The share of reference white up to which light is kept as it is."""

_D65 = (0.3127, 0.3290)
_BT709, _BT2020 = 1, 9
_CHROMATICITIES = {
    _BT709: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060)),
    5: ((0.640, 0.330), (0.290, 0.600), (0.150, 0.060)),  # BT.601, 625 lines
    6: ((0.630, 0.340), (0.310, 0.595), (0.155, 0.070)),  # BT.601, 525 lines
    _BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    11: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # DCI-P3, adapted to D65
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
}
"""CIE x and y of red, green and blue, by H.273's number for the colour primaries."""


def tone_mapped(signal: FloatArray, *, transfer: int, primaries: int) -> Pixels:
    """Convert non-linear HDR RGB in 0..1 to 8-bit sRGB, both (height, width, 3).

    `transfer` is one of `HDR_TRANSFERS`, and `primaries` an H.273 code point too. Unspecified
    or unknown primaries are taken for BT.2020's, which BT.2100 prescribes.
    """
    if transfer not in HDR_TRANSFERS:
        raise ValueError(f"transfer characteristics {transfer} are neither PQ nor HLG")
    signal = np.asarray(signal, dtype=np.float32).clip(0, 1)
    to_xyz = _rgb_to_xyz(primaries if primaries in _CHROMATICITIES else _BT2020)
    nits = _pq_eotf(signal) if transfer == PQ else _hlg_eotf(signal, luminance=to_xyz[1])
    to_srgb = np.linalg.solve(_rgb_to_xyz(_BT709), to_xyz)
    light = (nits @ to_srgb.T).clip(min=0) / _REFERENCE_WHITE_NITS
    return np.asarray(np.rint(255 * _srgb_encoded(_rolled_off(light))), dtype=np.uint8)


def _pq_eotf(signal: FloatArray) -> FloatArray:
    """Displayed light in nits (BT.2100, table 4)."""
    m1, m2 = 2610 / 16384, 2523 / 32
    c1, c2, c3 = 3424 / 4096, 2413 / 128, 2392 / 128
    root = signal ** (1 / m2)
    return np.asarray(10_000 * ((root - c1).clip(min=0) / (c2 - c3 * root)) ** (1 / m1))


def _hlg_eotf(signal: FloatArray, luminance: FloatArray) -> FloatArray:
    """Displayed light in nits (BT.2100, table 5). `luminance` weighs red, green and blue."""
    a, b, c = 0.17883277, 0.28466892, 0.55991073
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)
    return np.asarray(_HLG_PEAK_NITS * (scene @ luminance)[..., None] ** (_HLG_GAMMA - 1) * scene)


def _rolled_off(light: FloatArray) -> FloatArray:
    """Reinhard's curve above the knee. The brightest channel sets the gain, so hues stay."""
    brightest = light.max(axis=-1, keepdims=True).clip(min=_KNEE)
    excess = (brightest - _KNEE) / (1 - _KNEE)
    return np.asarray(light * (_KNEE + (1 - _KNEE) * excess / (1 + excess)) / brightest)


def _srgb_encoded(light: FloatArray) -> FloatArray:
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def _rgb_to_xyz(primaries: int) -> FloatArray:
    """(3, 3), scaled so that equal red, green and blue make D65 white of luminance 1."""
    x, y = np.array([*_CHROMATICITIES[primaries], _D65]).T
    xyz = np.array([x, y, 1 - x - y]) / y
    colours, white = xyz[:, :3], xyz[:, 3]
    return np.asarray(colours * np.linalg.solve(colours, white), dtype=np.float32)
