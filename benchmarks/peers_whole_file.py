"""pyroomacoustics and ssspy as functions from (n, L) microphones to (n, L) sources at the first one.

Each gets duomic's window and hop, and scipy's batched transform, which is quicker than their own.
"""

import numpy as np
import pyroomacoustics

from duomic.dsp import stft


def framed(unmix):
    def separate(x):
        np.random.seed(0)
        frames = stft.spectra(next(stft.segments([x / x.std()], len(x))))
        sources = unmix(frames.astype(complex)).astype(np.complex64)
        return next(stft.overlap_add([sources]))[stft.LEAD :][: len(x)] * x.std()

    return separate


def room_acoustics(method):
    return framed(lambda frames: method(frames.transpose(1, 2, 0), n_iter=30).transpose(2, 0, 1))


@framed
def ssspy_ip2(frames):
    from ssspy.bss.iva import AuxLaplaceIVA

    method = AuxLaplaceIVA(spatial_algorithm="IP2", record_loss=False)
    return method(frames.swapaxes(1, 2), n_iter=10).swapaxes(1, 2)


PEERS = {
    "pyroomacoustics AuxIVA": room_acoustics(pyroomacoustics.bss.auxiva),
    "pyroomacoustics ILRMA": room_acoustics(pyroomacoustics.bss.ilrma),
    "ssspy AuxIVA-IP2": ssspy_ip2,
}
