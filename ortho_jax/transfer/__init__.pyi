from .classifier import Classifier as Classifier
from .classifier import load_classifier as load_classifier
from .evaluation import Evaluation as Evaluation
from .evaluation import evaluate as evaluate
from .features import FeatureExtractor as FeatureExtractor
from .recipes import RECIPES as RECIPES
from .run import Settings as Settings
from .run import run_transfer as run_transfer
