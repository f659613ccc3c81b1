from .dataset import Dataset as Dataset
from .options import ReadOptions as ReadOptions
from .sources import read as read
