from .config import default_config as default_config
from .config import load_config as load_config
from .export import load_backbone as load_backbone
from .export import save_backbone as save_backbone
from .loop import train as train
