"""Fine-tuning with AGP and SFR, scoring a run, and prediction. torch loads on first use."""

from rcod_data.evaluation.results_file import ImagePrediction, PredictedBox
from rcod_data.train.api import train
from rcod_data.train.evaluate import RunEvaluation, evaluate_model, evaluate_run
from rcod_data.train.prediction import PredictionResult, predict
from rcod_data.train.results import TrainingResult
from rcod_data.train.run_directory import run_settings
from rcod_data.train_config import Settings

__all__ = [
    "ImagePrediction",
    "PredictedBox",
    "PredictionResult",
    "RunEvaluation",
    "Settings",
    "TrainingResult",
    "evaluate_model",
    "evaluate_run",
    "predict",
    "run_settings",
    "train",
]
