"""FP8, NVFP4 and MXFP4 from transformers and ModelOpt, and int8 from bitsandbytes."""
import math
from types import SimpleNamespace

import bitsandbytes
import torch
from lifted import lift
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

REDUCTIONS = ["reduce_amax", "reduce_block_amax", "reduce_block_padding", "convert_quantization_axis_to_reduce_axis"]


class ModelOpt:
    def __init__(self, root):
        folder = root / "modelopt/torch/quantization"
        self.scope = {"torch": torch, "math": math, "F": torch.nn.functional, "DTensor": ()}
        self.scope["_refuse_dtensor"] = lambda *_: None
        lift(folder / "utils/core_utils.py", REDUCTIONS, self.scope)
        lift(folder / "utils/numeric_utils.py", ["E2M1_MAX", "E4M3_MAX"], self.scope)
        lift(folder / "qtensor/base_qtensor.py", ["BaseQuantizedTensor"], self.scope)
        lift(folder / "qtensor/fp8_tensor.py", ["FP8QTensor"], self.scope)
        lift(folder / "qtensor/mxfp4_tensor.py", ["MXFP4QTensor"], self.scope)
        lift(folder / "qtensor/nvfp4_tensor.py", ["NVFP4QTensor"], self.scope)

    def fp8(self, weight, config):
        """Also packs rows as fbgemm_fp8 stores them, and blocks that do not divide the matrix."""
        block = config.get("weight_block_size")
        sizes = block and dict(enumerate(block))
        axis = None if config.get("quant_algo") == "FP8" else 0
        packed, scale = self.scope["FP8QTensor"].quantize(weight.float(), axis=axis, block_sizes=sizes)
        parts = {"weight": packed._quantized_data, "weight_scale_inv" if block else "weight_scale": scale}
        return parts, packed.dequantize(scale=scale, block_sizes=sizes)

    def nvfp4(self, weight, _):
        packed, scale, overall = self.scope["NVFP4QTensor"].quantize(weight.float(), 16)
        parts = {"weight": packed._quantized_data, "weight_scale": scale, "weight_scale_2": overall}
        return parts, packed.dequantize(scale=scale, double_scale=overall, block_sizes={-1: 16})

    def gpt_oss(self, weight, _):
        """Transformers packs only on a GPU, but unpacks anywhere."""
        packed, exponents = self.scope["MXFP4QTensor"].quantize(weight.float(), 32)
        blocks = packed._quantized_data.unflatten(-1, (-1, 16))
        scales = exponents.reshape(blocks.shape[:-1])
        return {"_blocks": blocks, "_scales": scales}, convert_moe_packed_tensors(blocks, scales)


def pack_fp8(weight, config):
    settings = FineGrainedFP8Config(weight_block_size=config["weight_block_size"])
    settings.scale_fmt = config.get("scale_fmt", "float")
    quantizer = SimpleNamespace(quantization_config=settings)
    codes, scales = Fp8Quantize(quantizer)._quantize_one("a.weight", weight).values()
    if config.get("fmt") == "e5m2":
        codes = codes.float().to(torch.float8_e5m2)
    expected = Fp8Dequantize(quantizer)._dequantize_one(codes, scales, torch.float32)
    return {"weight": codes, "weight_scale_inv": scales}, expected


def pack_int8(weight, _):
    layer = bitsandbytes.nn.Linear8bitLt(*reversed(weight.shape), bias=False, has_fp16_weights=False)
    layer.load_state_dict({"weight": weight})
    parts = dict(layer.to("cpu").state_dict())
    return parts, bitsandbytes.functional.int8_vectorwise_dequant(parts["weight"], parts["SCB"])
