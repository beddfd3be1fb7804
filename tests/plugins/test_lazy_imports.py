import subprocess
import sys

USE_LAYERKIT = """
import sys
import numpy as np
import layerkit as lk, layerkit_jax, layerkit_torch

lk.check_gradients(lambda x: x * x, np.ones(2))
"""


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_neither_framework_is_imported_until_one_of_its_objects_is_met():
    result = python(USE_LAYERKIT + "print({'torch', 'jax'} & sys.modules.keys())")
    assert result.stdout.strip() == "set()", result.stderr


def test_without_them_all_else_works_and_to_torch_says_what_to_install():
    absent = "import sys; sys.modules.update(torch=None, jax=None)"
    result = python(absent + USE_LAYERKIT + "from layerkit_torch import to_torch")
    assert result.stderr.strip().endswith("pip install torch")


def test_to_jax_says_what_to_install():
    result = python("import sys; sys.modules['jax'] = None; from layerkit_jax import to_jax")
    assert result.stderr.strip().endswith("pip install jax")
