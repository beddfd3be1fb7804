"""The bundled names that keep their meaning whatever else is registered: those of release 0.1.0.

This list never grows. A program may already use any other name for a layer of its own, so a layer
that is bundled later yields to that one.
"""

_NAMES = """
    identity relu sigmoid tanh gelu softmax log_softmax dropout
    Identity ReLU Sigmoid Tanh GELU Softmax LogSoftmax Dropout
    exp log sqrt abs clip maximum where max concatenate stack split
    conv2d max_pool2d avg_pool2d adaptive_avg_pool2d flatten
    Conv2d MaxPool2d AvgPool2d AdaptiveAvgPool2d Flatten
    linear Linear
    cross_entropy mse_loss accuracy
    batch_norm layer_norm rms_norm BatchNorm1d BatchNorm2d LayerNorm RMSNorm
    embedding lstm_cell scaled_dot_product_attention Embedding LSTMCell
"""
RESERVED = frozenset(_NAMES.split())
