"""The events that a fit emits to its listener, which keeps the core independent of any display."""

from collections.abc import Callable
from dataclasses import dataclass

from autostack.errors import mask_passwords


@dataclass(frozen=True)
class InfoEvent:
    text: str


@dataclass
class WarningEvent:
    text: str

    def __post_init__(self) -> None:
        self.text = mask_passwords(self.text)  # it is saved with the model


@dataclass(frozen=True)
class CandidateEvent:
    name: str
    layer: int
    repeat: int
    score: float
    elapsed: float


Event = InfoEvent | WarningEvent | CandidateEvent
Listener = Callable[[Event], None]


def ignore_event(event: Event) -> None:
    """The default listener."""
