"""The GIL paper's baseline: its networks, with no memory, and all the seen classes learned at once."""

from dataclasses import replace

from gil.trainer.learning.method import Skill, TrainedMethod
from gil.trainer.methods.gil import GIL_PAPER, GilLearner

WGAN = TrainedMethod(
    "wgan",
    "feature generation with no memory and no increments",
    learner=GilLearner,
    recipe=replace(GIL_PAPER.recipe, memory="none", class_share=1.0),
    search=GIL_PAPER.search,
    skills=Skill.CLASSIFY | Skill.RECALL,
)
