"""Click models: each offer's expected reward for a visitor, and how unsure that is."""

from adgrove.models.fitting import fit_model
from adgrove.models.model import Model
from adgrove.models.model_settings import MODELS, ModelSettings
from adgrove.models.observations import Observations

__all__ = ["MODELS", "Model", "ModelSettings", "Observations", "fit_model"]
