from . import models as models
from .errors import InputError as InputError
from .penalty.convolution import self_convolution as self_convolution
from .penalty.declaration import declare_layers as declare_layers
from .penalty.discovery import find_layers as find_layers
from .penalty.initializers import orthogonal_init as orthogonal_init
from .penalty.initializers import orthogonal_kernel_init as orthogonal_kernel_init
from .penalty.kernel import kernel_penalty as kernel_penalty
from .penalty.layers import Layer as Layer
from .penalty.layers import Layers as Layers
from .penalty.optimizer import add_orthogonal_penalty as add_orthogonal_penalty
from .penalty.tree import layer_penalties as layer_penalties
from .penalty.tree import orthogonal_penalty as orthogonal_penalty
from .penalty.tree import penalty_share as penalty_share
from .penalty.tree import penalty_table as penalty_table

__version__: str
