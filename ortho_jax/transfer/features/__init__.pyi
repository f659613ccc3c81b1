from .cases import CaseFeatures as CaseFeatures
from .extractor import DEFAULT_BACKBONE as DEFAULT_BACKBONE
from .extractor import FeatureExtractor as FeatureExtractor
from .extractor import extractor_for as extractor_for
from .extractor import unseen_by as unseen_by
