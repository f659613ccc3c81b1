from .dataset import Dataset as Dataset
from .manifest import Manifest as Manifest
from .options import ReadOptions as ReadOptions
from .preparation import Preparation as Preparation
from .sources import read as read
from .sources import read_images as read_images
from .sources import read_manifest as read_manifest
