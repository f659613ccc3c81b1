from .cases import CaseFeatures as CaseFeatures
from .extractor import DEFAULT_BACKBONE as DEFAULT_BACKBONE
from .extractor import unseen_by as unseen_by
from .transformer import FeatureExtractor as FeatureExtractor
from .transformer import extractor_for as extractor_for
