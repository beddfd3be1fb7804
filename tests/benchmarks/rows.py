"""What the benchmark compares, and the ratio that each row is to stay below."""

from typing import NamedTuple


class Row(NamedTuple):
    name: str
    title: str
    #: A workload, as "module.function" and its arguments. The peer may be a fixed limit instead.
    ours: str
    peer: str | float
    target: float
    unit: str = "s"
    #: One round will do where the result hardly varies.
    once: bool = False
    #: Whether the time is CPU time on one thread, and not the clock's on all.
    cpu: bool = False


#: Ten times the work, with room for the caches.
LINEAR = 12


def tenfold(what, size):
    sides = [f"{what} {10 * size}", f"{what} {size}"]
    title = f"{what} {10 * size} / {size}"
    times, peaks = ([f"scaling.{kind} {side}" for side in sides] for kind in ("step", "memory"))
    yield Row(f"{what}-time", f"Training step: {title}", *times, LINEAR)
    yield Row(f"{what}-memory", f"Peak memory: {title}", *peaks, LINEAR, "B", once=True)


# fmt: off
ROWS = [
    Row("step-default", "Training step, 784-1000-1000-10, Adam / PyTorch",
        "training.in_layerkit", "training.in_torch", 0.7),
    Row("step-fused", "The same / PyTorch with fused=True",
        "training.in_layerkit", "training.in_torch fused", 1),
    Row("step-numba", "The same with fused=True / PyTorch with fused=True",
        "training.in_layerkit fused", "training.in_torch fused", 1),
    Row("step-numpy", "The same / bare NumPy with an in-place Adam",
        "training.in_layerkit", "training.in_numpy", 1.1),
    Row("call", "Function on 4 elements, both ways / autograd.Function",
        "layers.call_in_layerkit", "layers.call_in_torch", 0.75),
    Row("conv", "Conv2d 32→64 on (32, 32, 28, 28), both ways / PyTorch",
        "layers.conv_in_layerkit", "layers.conv_in_torch", 1.7),
    Row("import", "import layerkit and a first L.Linear / import numpy",
        "programs.import_layerkit", "programs.import_numpy", 1.6),
    Row("mnist-memory", "Peak memory of the MNIST example / the same in PyTorch",
        "programs.mnist_in_layerkit", "programs.mnist_in_torch", 1, "B", once=True),
    Row("mixed", "PyTorch's step with one wrapped Linear / with none",
        "training.in_torch mixed", "training.in_torch", 1.5),
    *(
        Row(f"to-jax-{size}", f"Linear({size}, {size}) by to_jax, both ways / JAX's own",
            f"layers.linear_in_jax wrapped {size}", f"layers.linear_in_jax native {size}", target)
        for size, target in [(4, 50), (1000, 3)]
    ),
    *tenfold("batch", 100),
    *tenfold("depth", 10),
    *tenfold("links", 100),
    Row("leak", "Resident memory after 10,000 steps / after 1,000",
        "scaling.resident_after 10000", "scaling.resident_after 1000", 1.01, "B", once=True),
    Row("dead-units", "Step 1,500 with half the units dead / step 20",
        "scaling.step_with_dead_units 1500", "scaling.step_with_dead_units 20", 1.1),
    *(
        Row(f"derived-{name}", f"Derived backward of {name}, 512 × 512 / a hand-written one",
            f"deriving.backward_of {name} derived", f"deriving.backward_of {name} written", 1.5)
        for name in ("rms-norm", "masked-linear")
    ),
    Row("check-calls", "Forward calls to check a million elements / the limit",
        "checking.forward_calls 1000000", 150, 1, "", once=True),
    Row("check-memory", "Peak memory to check a million elements / 100,000",
        "checking.memory 1000000", "checking.memory 100000", LINEAR, "B", once=True),
    Row("check-small", "Checking Linear(64, 64), batch 32 / PyTorch's gradcheck",
        "checking.linear 64 32", "checking.gradcheck 64 32", 0.02, cpu=True),
    Row("check-large", "Checking Linear(1000, 1000), batch 100 / a float64 pass",
        "checking.linear 1000 100", "checking.float64_pass 1000 100", 200, cpu=True),
    Row("contract", "The whole contract on Linear / the limit",
        "checking.contract", 1.0, 1, cpu=True),
    Row("contract-torch", "The whole contract on PyTorch's LayerNorm / the limit",
        "checking.torch_contract", 2.0, 1, cpu=True),
    Row("contract-jax", "The whole contract on a small JAX function / the limit",
        "checking.jax_contract", 2.0, 1),
    Row("model-tensors", "check_gradients on 200 parameter tensors / on 20",
        "models.tensors 200", "models.tensors 20", 20, cpu=True),
    Row("model-encoder", "check_gradients on an encoder layer / fast gradcheck",
        "models.encoder check_gradients 8", "models.encoder_by_gradcheck 8", 5, cpu=True),
    Row("model-contract", "check_layer on an encoder layer / fast gradcheck",
        "models.encoder check_layer 8", "models.encoder_by_gradcheck 8", 150, cpu=True),
    Row("model-llama", "check_layer on a one-layer Llama of width 8 / the limit",
        "models.llama 8", 15.0, 1, cpu=True),
    Row("model-mamba", "check_layer on a Mamba block of width 2 / the limit",
        "models.mamba 2", 15.0, 1, cpu=True),
    Row("model-resnet", "check_gradients on ResNet-18 / a float64 pass",
        "models.resnet 64", "models.resnet_pass 64", 200, cpu=True),
    Row("model-casts", "check_layer on an RMSNorm with .float() / without",
        "models.rms_norm casts", "models.rms_norm plain", 2, cpu=True),
    *(
        Row(f"diagnose-{fault}", f"Diagnosing a wrong {fault} on a million elements / the limit",
            f"models.diagnosis {fault} 1000", 5.0, 1, cpu=True)
        for fault in ("scale", "formula")
    ),
    Row("diagnose-memory", "Peak memory of the latter / the limit",
        "models.diagnosis_memory formula 1000", 600e6, 1, "B", once=True),
    Row("workers", "layerkit check on a small file / the same with no worker",
        "programs.check_command", "programs.check_command -j0", 1.3),
    *(
        Row(f"record-{name}", f"A small call in {name}, both ways, recorded / not recorded",
            f"recording.call {name}", f"layers.call_in_{name}", 2)
        for name in ("layerkit", "torch", "jax")
    ),
    Row("run-large", "layerkit run on a layer norm of 4 million elements / the limit",
        "recording.large_call 1024", 60.0, 1, once=True),
    Row("contract-triton", "The whole contract on a layer norm in Triton / the limit",
        "recording.triton_contract", 60.0, 1, once=True),
]
# fmt: on
