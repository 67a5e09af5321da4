"""A learner config: everything that a candidate's folds have in common."""

from dataclasses import replace

from autostack.learners import FAMILIES, get_family
from autostack.learners.family import LearnerFamily, Params
from autostack.utils.serialization import Serializable


class LearnerConfig(Serializable, type_id="learner_config"):
    family_name: str
    view: str
    params: Params
    transform: str = "none"
    hard_voting: bool = False
    level: str = "auto"

    def __post_init__(self) -> None:
        if self.family_name in FAMILIES:  # a saved config lacks the parameters that later releases added
            self.params = FAMILIES[self.family_name].default_params | self.params

    @classmethod
    def from_family(
        cls, family: str, view: str | None = None, transform: str = "none", level: str = "auto", **params: object
    ) -> "LearnerConfig":
        return cls(family, view or get_family(family).views[0], params, transform, level=level)

    @property
    def family(self) -> LearnerFamily:
        return get_family(self.family_name)

    def scale_fidelity(self, factor: float) -> "LearnerConfig":
        """Return the same config at about `factor` times the cost."""
        if factor == 1 or self.family.scale_fidelity is None:
            return self
        return replace(self, params=self.family.scale_fidelity(self.params, factor))

    def get_changed_params(self) -> Params:
        return {key: value for key, value in self.params.items() if value != self.family.default_params.get(key)}
