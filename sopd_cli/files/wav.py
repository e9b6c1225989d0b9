"""WAV files, as samples × channels in the file's own integers or floats."""

import warnings

import numpy as np

from sopd_cli.algebra.arrays import Array
from sopd_cli.errors import SopdError
from sopd_cli.files.atomic import Destination, open_output
from sopd_cli.files.container import FLOAT, Container, Header, Variable
from sopd_cli.machine import require_memory
from sopd_cli.tensors.data import Data

MAGIC = (b"RIFF", b"RIFX", b"RF64")
BLOCK_SAMPLES = 2**14
FULL_SCALE = 2**15 - 1
MAX_BYTES = 2**32 - 64


class WavFile(Container):
    def variable(self, name: str) -> Variable | None:
        return None if name else Variable(Header(None, FLOAT, self.path.stat().st_size), self._load)

    def _load(self) -> Data:
        from scipy.io import wavfile

        require_memory(self.path.stat().st_size, "this recording", self.options.max_memory)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")  # most are about harmless chunks of metadata
            try:
                rate, samples = wavfile.read(self.path)
            except ValueError as error:
                raise SopdError(f"is no whole PCM or float WAV ({error}); save it as one") from None
        data = Data(samples[:, None] if samples.ndim == 1 else samples)
        data.notes = {"sample_rate": rate, "time_axis": 0}
        if any("EOF" in str(warning.message) for warning in caught):
            data.warnings.append(f"The file ends early, after {len(samples)} samples.")
        return data


def write_wav(signals: Array, rate: int, destination: Destination, replace: bool) -> None:
    """One 16-bit channel per column, each scaled to full range. A gap is silent."""
    import wave

    length, channels = signals.shape
    if 2 * max(length, rate) * channels > MAX_BYTES:
        raise SopdError(f"{destination}: a WAV file holds 4 GB at most; write .npy instead")
    peaks = np.fmax(np.fmax.reduce(signals), -np.fmin.reduce(signals))
    with open_output(destination, replace) as file, wave.open(file, "wb") as sound:
        sound.setparams((channels, 2, rate, length, "NONE", ""))
        for start in range(0, length, BLOCK_SAMPLES):
            block = np.nan_to_num(signals[start : start + BLOCK_SAMPLES] * (FULL_SCALE / peaks))
            sound.writeframesraw(block.round().astype(np.int16).tobytes())
