"""GPTQModel's and AutoAWQ's own packing and dequantizing."""
import contextlib
import math
from types import SimpleNamespace
from unittest.mock import Mock

import numpy
import torch
import transformers.pytorch_utils
from lifted import lift

METHODS = ["pack_original", "dequantize_weight", "_dequantize_from_codes", "_init_wf_unsqueeze_buffers", "_wf_device"]


def linear_of(weight):
    return SimpleNamespace(weight=weight, bias=None, in_features=weight.shape[1], out_features=weight.shape[0])


class Gptq:
    def __init__(self, root):
        self.scope = {
            "t": torch,
            "torch": torch,
            "nn": torch.nn,
            "np": numpy,
            "math": math,
            "transformers": transformers,
            "_ConvNd": torch.nn.modules.conv._ConvNd,
            "THREADPOOLCTL": SimpleNamespace(threadpool_limits=lambda _: contextlib.nullcontext()),
            "BaseQuantLinear": torch.nn.Module,
            "PLANAR_BITS": (),
            "log": Mock(),
        }
        layers = root / "gptqmodel/nn_modules/qlinear/__init__.py"
        lift(root / "gptqmodel/utils/model_dequant.py", ["_revert_gptq_v1_qzeros_correction"], self.scope)
        lift(root / "gptqmodel/utils/model.py", ["convert_gptq_v2_to_v1_format_module"], self.scope)
        self.layer_class = type("Layer", (torch.nn.Module,), lift(layers, METHODS, self.scope))

    def layer(self, bits, columns):
        layer = self.layer_class()
        vars(layer).update(bits=bits, maxq=2**bits - 1, in_features=columns, planar=False, enable_wf_unsqueeze=True)
        vars(layer).update(pack_dtype=torch.int32, pack_dtype_bits=32, pack_factor=32 // bits, qzero_format=Mock())
        vars(layer).update(pack_np_dtype=numpy.int32, pack_np_math_dtype=numpy.uint32, dequant_dtype=torch.int16)
        return layer

    def __call__(self, weight, config):
        bits, (rows, columns) = config["bits"], weight.shape
        group = columns if config["group_size"] == -1 else config["group_size"]
        shape = (rows, math.ceil(columns / group))
        scales = ((1 + torch.rand(shape)) * weight.abs().max() / 2**bits).half().float()
        zeros = torch.full(shape, 2 ** (bits - 1)) if config["sym"] else torch.randint(2**bits, shape)
        order = torch.randperm(columns) if config["desc_act"] else torch.arange(columns)
        layer = self.layer(bits, columns)
        layer.pack_original(linear_of(weight.float()), scales, zeros, (order // group).int())
        expected = layer.dequantize_weight().T
        if config.get("checkpoint_format", "gptq") == "gptq":
            if "meta" in config:
                self.scope["convert_gptq_v2_to_v1_format_module"](layer, layer)
            else:
                layer.qzeros = self.scope["_revert_gptq_v1_qzeros_correction"](layer.qzeros, bits)
        return {part: getattr(layer, part) for part in ["qweight", "qzeros", "scales", "g_idx"]}, expected


class Awq:
    def __init__(self, root):
        self.scope = {"torch": torch, "nn": torch.nn, "Function": object, "get_best_device": lambda: "cpu"}
        lift(root / "awq/utils/packing_utils.py", ["dequantize_gemm"], self.scope)
        lift(root / "awq/modules/linear/gemm.py", ["WQLinear_GEMM"], self.scope)
        lift(root / "awq/quantize/quantizer.py", ["pseudo_quantize_tensor"], self.scope)

    def __call__(self, weight, config):
        group = config["group_size"]
        quantizer = SimpleNamespace(w_bit=4, group_size=group, zero_point=True)
        rounded, scales, zeros = self.scope["pseudo_quantize_tensor"](quantizer, weight.half())
        layer = self.scope["WQLinear_GEMM"].from_linear(linear_of(rounded), 4, group, scales=scales.T, zeros=zeros.T)
        expected = self.scope["dequantize_gemm"](layer.qweight, layer.qzeros, layer.scales, 4, group).T
        return {part: getattr(layer, part) for part in ["qweight", "qzeros", "scales"]}, expected


class GptqModelFp8:
    def __init__(self, root):
        self.scope = {"torch": torch, "_normalize_fp8_fmt": str}
        lift(root / "gptqmodel/quantization/config.py", ["_normalize_fp8_weight_block_size", "_normalize_fp8_weight_scale_method"], self.scope)
        lift(root / "gptqmodel/nn_modules/qlinear/fp8.py", ["quantize_fp8_weight"], self.scope)
        lift(root / "gptqmodel/quantization/dtype.py", ["_dequantize_f8_reference"], self.scope)

    def __call__(self, weight, config):
        settings = {key: config.get(key) for key in ["format", "weight_scale_method", "weight_block_size"]}
        codes, scales = self.scope["quantize_fp8_weight"](weight.float(), **settings)
        axis = None if settings["weight_block_size"] else 0
        expected = self.scope["_dequantize_f8_reference"](codes, scale_inv=scales, axis=axis, target_dtype=torch.float32)
        return {"weight": codes, "weight_scale_inv": scales}, expected


class AutoRound:
    """Its layers unpack only as they multiply, so they are given the identity."""

    def __init__(self, root):
        shared = {"torch": torch, "nn": torch.nn, "np": numpy, "math": math, "transformers": transformers}
        shared["get_packing_device"] = lambda _: "cpu"
        lift(root / "auto_round/utils/bit_packing.py", ["requires_generic_bit_packing"], shared)
        plain, less_one = (root / f"auto_round_extension/torch/qlinear_torch{end}.py" for end in ["", "_zp"])
        self.layers = {"auto_round": lift(plain, ["QuantLinear"], shared)["QuantLinear"]}
        self.layers["auto_round:auto_gptq"] = lift(less_one, ["QuantLinear"], dict(shared))["QuantLinear"]

    def __call__(self, weight, config):
        bits, group, (rows, columns) = config["bits"], config["group_size"], weight.shape
        shape = (rows, columns // group)
        scales = ((2 + torch.rand(shape)) * weight.abs().max()).half().float() / 2 ** (bits - 1)
        zeros = torch.full(shape, 2 ** (bits - 1)) - (0 if config["sym"] else torch.randint(2, shape))
        layer = self.layers[config["packing_format"]](bits, group, columns, rows, False)
        linear = torch.nn.Linear(columns, rows, bias=False)
        linear.weight.data = weight.float()
        layer.pack(linear, scales, zeros, device="cpu")
        expected = layer(torch.eye(columns, dtype=torch.half)).T
        return {part: getattr(layer, part) for part in ["qweight", "qzeros", "scales"]}, expected
