"""The parameters of GIL's cycle. The defaults are `gil`'s."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from gil.trainer.learning.recipe import Recipe, limited


@dataclass(frozen=True, kw_only=True)
class CycleRecipe(Recipe):
    # The parts.
    encoder: Literal["residual", "cvae"] = "residual"
    generator: Literal["gaussian", "wgan"] = "gaussian"
    head: Literal["residual", "mlp"] = "residual"
    calibrated: bool = True  # weigh class prototypes against the head's score, on pseudo-unseen classes
    refined: bool = True  # add to zero-shot scores what the memory and each class's sentences tell
    # The choices that the paper ablates.
    memory: Literal["prototype-noise", "prototype-samples", "samples", "none"] = "prototype-noise"
    replay: Literal["synthetic", "mixed", "real"] = "synthetic"
    class_share: float = limited(0.1, 1, zero=True)  # of the seen classes in each increment; 0 for no increments
    synthetic_share: float = limited(1.0, 100)  # features replayed for an old class, over the clips of a new one
    generator_tuning: Literal["frozen", "once", "incremental"] = "frozen"
    # Amounts of training. The head takes more steps where there are many classes.
    head_steps: int = limited(10)  # in each increment
    test_steps: int = limited(20)  # on synthetic features, at test time
    batch_size: int = limited(512, 65_536)  # of the head
    head_rate: float = limited(1e-5, 1)  # Adam's, for the MLP head
    encoder_steps: int = limited(0, zero=True)  # of the CVAE; 0 to stop on held-out classes
    generator_steps: int = limited(0, zero=True)  # of the WGAN; 0 for one pass over the clips
    hidden: int = limited(4096, 16_384)  # width of the hidden layers of the CVAE, the WGAN and the MLP head

    @property
    def is_restorable(self) -> bool:
        """Whether a saved model holds all that its cycle needs to go on."""
        parts = ("encoder", "generator", "head", "replay")
        return self.memory != "samples" and all(getattr(self, part) == getattr(CycleRecipe, part) for part in parts)

    @property
    def starts_from_texts(self) -> bool:
        return self.head == "residual"  # any other head learns its space outright

    @property
    def corrects_bias(self) -> bool:
        return self.calibrated

    def for_initialisation(self) -> Self:
        later = ("calibrated", "refined", "replay", "class_share", "synthetic_share", "generator_tuning", "test_steps")
        memory = self.memory if "samples" in self.memory else CycleRecipe.memory
        return replace(self, memory=memory, **{name: getattr(CycleRecipe, name) for name in later})
