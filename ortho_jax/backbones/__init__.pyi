from .backbone import Backbone as Backbone
from .encoder import Encoder as Encoder
from .export import load_backbone as load_backbone
from .sources import load_encoder as load_encoder
