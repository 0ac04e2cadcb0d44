from . import (
    causes,
    inspection,
    maps,
    metrics,
    monitoring,
    report,
    rivals,
    simulate,
    training,
    transfer,
)
from ._project.pipeline.stage import open_stage
from .analysis import analyse
from .errors import InputError
from .models.estimators import (
    ConFormerClassifier,
    ConFormerRegressor,
    FeatureSelector,
    HNSparseTransformerClassifier,
    HNSparseTransformerRegressor,
)
from .models.network import ConFormerModel, HNSparseTransformerModel
from .models.transfer import Transferred, pretrain
from .networks import dedicate_process, keras_model
from .read import read_stdf
from .serving.scorer import load
from .study.encoding import Encoding, Outcome
from .study.folds import Fold
from .study.study import Study

__version__: str
