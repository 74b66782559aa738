"""The sizes and rates with which the privacy generator is trained."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    width: int  # channels of the U-Net's first level
    bound: float  # of the perturbation, in deviations of the magnitudes
    frames: int  # of a crop; a multiple of 256
    batch: int  # crops
    warm_steps: int
    steps: int  # through the recognizer
    nesterov: bool  # or else Adam, with a falling rate
    learning_rate: float
    quiet: float  # the weight of the perturbation's mean square outside the sensitive words
    dev_batches: int


RECIPES = {
    "reference": Recipe(8, 5.0, 256, 8, 250, 48, False, 2e-4, 4.0, 3),
    # The paper gives no batch size or length. This is 50 passes over as many files as it had.
    "paper": Recipe(64, 1.0, 1024, 8, 0, 44_000, True, 5e-4, 0.0, 50),
    "smoke": Recipe(2, 5.0, 256, 2, 2, 1, False, 2e-4, 4.0, 1),
}
