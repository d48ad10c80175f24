"""compressed-tensors' own compressing and decompressing."""
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import QuantizationConfig
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam


def tiles_of(weight, args):
    """The values of each tile, along the last axis."""
    if args.strategy == "tensor":
        return weight.reshape(1, -1)
    if args.strategy != "block":
        return weight.unflatten(-1, (-1, args.group_size if args.strategy != "channel" else weight.shape[-1]))
    height, width = args.block_structure
    padded = torch.nn.functional.pad(weight, (0, -weight.shape[1] % width, 0, -weight.shape[0] % height))
    return padded.unfold(0, height, height).unfold(1, width, width).flatten(2)


def pack_compressed(weight, config):
    # This version no longer has act-order, so the columns are moved here, as earlier ones moved them.
    group = config["config_groups"]["group_0"]
    is_reordered = group["weights"].pop("actorder", None) == "group"
    scheme = QuantizationConfig.model_validate(config).config_groups["group_0"]
    tiles = tiles_of(weight, scheme.weights)
    state = {"weight": weight}
    if scheme.weights.strategy == "tensor_group":
        state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    scale, zeros = calculate_qparams(tiles.amin(-1), tiles.amax(-1), scheme.weights, state.get("weight_global_scale"))
    state.update(weight_scale=scale, weight_zero_point=zeros)
    compressor = BaseCompressor.get_value_from_registry(config["format"])
    parts = compressor.compress(state, scheme)
    expected = compressor.decompress(parts, scheme)["weight"]
    return reordered(parts, expected, scheme.weights) if is_reordered else (parts, expected)


def reordered(parts, expected, args):
    order = torch.randperm(expected.shape[1])
    codes = unpack_from_int32(parts["weight_packed"], args.num_bits, expected.shape)
    packed = pack_to_int32(codes[:, order], args.num_bits)
    return {**parts, "weight_packed": packed, "weight_g_idx": (order // args.group_size).int()}, expected[:, order]
