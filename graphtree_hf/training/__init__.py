"""From labelled files to a trained, measured model and its predictions. The command line calls these functions."""

from ..data.corpus import Corpus, Split, load_corpus, load_split
from ..data.documents import read_documents
from ..data.options import ReadOptions
from ..inference.evaluation import Evaluation, evaluate_model
from ..inference.inspection import inspect_model
from ..inference.metrics import DocumentMetrics, compute_metrics
from ..inference.prediction import predict
from .arguments import GraphTreeArguments
from .calibration import calibrate_model
from .model_card import model_card
from .ngram_fitting import fit_ngram_head
from .run import train
from .trainer import GraphTreeTrainer

__all__ = [
    "Corpus",
    "DocumentMetrics",
    "Evaluation",
    "GraphTreeArguments",
    "GraphTreeTrainer",
    "ReadOptions",
    "Split",
    "calibrate_model",
    "compute_metrics",
    "evaluate_model",
    "fit_ngram_head",
    "inspect_model",
    "load_corpus",
    "load_split",
    "model_card",
    "predict",
    "read_documents",
    "train",
]
