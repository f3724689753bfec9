"""The Hydra launcher that `hydra/launcher=muster` selects."""
