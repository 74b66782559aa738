"""Room impulse responses: simulated ones to attack through, and measured ones to test on."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import io, signal

from lib.audio import SAMPLE_RATE, Audio
from lib.cache import get_or_compute_array
from lib.files import get_data_directory
from lib.seeds import make_rng

ROOM_COUNT = 256
RESPONSE_SAMPLES = SAMPLE_RATE * 3 // 10
SIZE_METRES = ((2.0, 2.0, 2.3), (9.0, 7.0, 3.5))
ABSORPTION = (0.08, 0.6)  # of the walls' energy
DISTANCE_METRES = (0.05, 0.6)  # from the source to the microphone, as for a phone
MAX_REFLECTIONS = 20

AACHEN = "aachen_air"
AACHEN_RATE = 48_000
_ROOMS = {
    "dev": ("bathroom", "lecture", "lecture1", "office"),
    "test": ("corridor", "kitchen", "meeting", "stairway", "stairway1", "stairway2"),
}
# The phone mock-up's responses, in its hands-free and hand-held positions, split by room.
MEASURED_ROOMS = {
    split: tuple(f"{room}_{position}" for room in rooms for position in ("hfrp", "hhp"))
    for split, rooms in _ROOMS.items()
}


def _simulate_room(index: int) -> NDArray[np.float32]:
    import pyroomacoustics  # slow to import, and a cached response needs none

    rng = make_rng("room", index)
    size, (absorption, distance) = (
        rng.uniform(*SIZE_METRES),
        np.exp(rng.uniform(*np.log([ABSORPTION, DISTANCE_METRES]).T)),
    )
    room = pyroomacoustics.ShoeBox(
        size, SAMPLE_RATE, materials=pyroomacoustics.Material(absorption), max_order=MAX_REFLECTIONS
    )
    source, direction = rng.uniform(0.7, size - 0.7), rng.standard_normal(3)
    room.add_source(source).add_microphone(source + distance * direction / np.linalg.norm(direction))
    room.compute_rir()
    return np.pad(room.rir[0][0], (0, RESPONSE_SAMPLES))[:RESPONSE_SAMPLES].astype(np.float32)


@cache
def get_simulated_responses() -> NDArray[np.float32]:
    """Return rooms x samples, by the image-source method."""
    key = "rooms", ROOM_COUNT, RESPONSE_SAMPLES, SIZE_METRES, ABSORPTION, DISTANCE_METRES, MAX_REFLECTIONS
    return get_or_compute_array(key, lambda: np.stack([_simulate_room(index) for index in range(ROOM_COUNT)]))


def apply_measured_room(audio: Audio, room: str) -> Audio:
    """Convolve with one of `MEASURED_ROOMS`, keeping the length and the level."""
    if not (path := get_data_directory() / AACHEN / f"air_phone_{room}_0.mat").is_file():
        raise FileNotFoundError(
            f"the Aachen impulse responses do not download: put {path.name} in {path.parent}"
        )
    response = signal.resample_poly(io.loadmat(path)["h_air"].ravel(), SAMPLE_RATE, AACHEN_RATE)
    return convolve_at_level(audio, response)


def convolve_at_level(audio: Audio, response: np.ndarray) -> Audio:
    output = signal.fftconvolve(audio, response)[: len(audio)]
    return (output * (np.linalg.norm(audio) / max(np.linalg.norm(output), 1e-30))).astype(np.float32)
