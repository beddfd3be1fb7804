# What editors and mypy see of `L`: the bundled links, and Any for those of other plugins.

from typing import Any

from layerkit_activations import GELU as GELU
from layerkit_activations import Dropout as Dropout
from layerkit_activations import Identity as Identity
from layerkit_activations import LogSoftmax as LogSoftmax
from layerkit_activations import ReLU as ReLU
from layerkit_activations import Sigmoid as Sigmoid
from layerkit_activations import SiLU as SiLU
from layerkit_activations import Softmax as Softmax
from layerkit_activations import Softplus as Softplus
from layerkit_activations import Tanh as Tanh
from layerkit_convolution import AdaptiveAvgPool2d as AdaptiveAvgPool2d
from layerkit_convolution import AvgPool2d as AvgPool2d
from layerkit_convolution import Conv1d as Conv1d
from layerkit_convolution import Conv2d as Conv2d
from layerkit_convolution import Flatten as Flatten
from layerkit_convolution import MaxPool2d as MaxPool2d
from layerkit_linear import Linear as Linear
from layerkit_normalization import BatchNorm1d as BatchNorm1d
from layerkit_normalization import BatchNorm2d as BatchNorm2d
from layerkit_normalization import LayerNorm as LayerNorm
from layerkit_normalization import RMSNorm as RMSNorm
from layerkit_sequence import Embedding as Embedding
from layerkit_sequence import LSTMCell as LSTMCell
from layerkit_sequence import MultiheadAttention as MultiheadAttention

def __getattr__(name: str) -> Any: ...
