from . import metric
from .adversarial import cane_loss
from .prediction import Prediction

__all__ = ["Prediction", "cane_loss", "metric"]
