"""A plugin for layerkit. Its entry point in pyproject.toml leads here."""

import layerkit as lk

from .function import SoftGateFunction
from .link import SoftGate
from .my_activation.function import MyActivationFunction
from .my_loss.function import MyLossFunction
from .my_recurrent.function import MyRecurrentFunction
from .my_recurrent.link import MyRecurrent
from .my_stochastic.function import MyStochasticFunction
from .my_stochastic.link import MyStochastic
from .my_surrogate.function import MySurrogateFunction

__all__ = ["SoftGate", "SoftGateFunction"]
__all__ += ["MyActivationFunction"]
__all__ += ["MyLossFunction"]
__all__ += ["MyStochastic", "MyStochasticFunction"]
__all__ += ["MySurrogateFunction"]
__all__ += ["MyRecurrent", "MyRecurrentFunction"]

# With any other version, layerkit turns this plugin off and says why.
LAYERKIT_REQUIRES = ">=0.1"


@lk.hookimpl
def layerkit_register(registry: lk.Registrar) -> None:
    """Offer each Function in ``layerkit.functions``, and each Link in ``layerkit.links``."""
    registry.add(SoftGateFunction, name="soft_gate")
    registry.add(SoftGate)
    registry.add(MyActivationFunction, name="my_activation")
    registry.add(MyLossFunction, name="my_loss")
    registry.add(MyStochasticFunction, name="my_stochastic")
    registry.add(MyStochastic)
    registry.add(MySurrogateFunction, name="my_surrogate")
    registry.add(MyRecurrentFunction, name="my_recurrent")
    registry.add(MyRecurrent)
