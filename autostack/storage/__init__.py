"""Models and checkpoints on disk, and the upgrade of earlier formats."""
