"""What mlx and numpy make of values, for the affine and cast kernels. It reads raw bytes on stdin.

Usage: affine_reference.py encode NAME...   float32 to the blocks of each encoding in turn
       affine_reference.py decode COUNT NAME...   COUNT values in each encoding in turn, to float32
       affine_reference.py cast   every bfloat16 as float16
       affine_reference.py count   as JSON, what that cast does to them

A block is a group's packed codes, its scale and its bias.
"""

import json
import re
import sys

import mlx.core as mx
import numpy as np

FLOAT_TYPES = {"F32": mx.float32, "F16": mx.float16, "BF16": mx.bfloat16}


class Affine:
    def __init__(self, name):
        arithmetic, bits, group, float_type = re.fullmatch(r"(MLX|FLASH)(\d)_G(\d+)_(\w+)", name).groups()
        self.is_mlx = arithmetic == "MLX"
        self.bits, self.group, self.dtype = int(bits), int(group), FLOAT_TYPES[float_type]
        self.code_bytes = self.group * self.bits // 8
        self.block_bytes = self.code_bytes + 2 * self.dtype.size

    def encode(self, values):
        groups = values.reshape(-1, self.group)
        if self.is_mlx:
            parts = mx.quantize(mx.array(groups).astype(self.dtype), group_size=self.group, bits=self.bits)
        else:
            parts = self.quantize_flash(groups)
        return np.hstack([np.array(part.view(mx.uint8)) for part in parts])

    def quantize_flash(self, groups):
        highest = np.float32(2**self.bits - 1)
        # Adding zero makes every zero positive.
        minimum = groups.min(axis=1, keepdims=True) + np.float32(0)
        maximum = groups.max(axis=1, keepdims=True) + np.float32(0)
        scale = mx.array((maximum - minimum) / highest).astype(self.dtype)
        bias = mx.array(minimum).astype(self.dtype)
        levels = np.rint((groups - widen(bias)) / widen(scale))
        codes = np.where(np.isnan(levels) | (widen(scale) == 0), 0, levels.clip(0, highest)).astype(np.uint8)
        code_bits = np.unpackbits(codes[..., None], axis=2, count=self.bits, bitorder="little")
        return mx.array(np.packbits(code_bits.reshape(len(groups), -1), axis=1, bitorder="little")), scale, bias

    def decode(self, data):
        blocks = data.reshape(-1, self.block_bytes)
        parts = np.hsplit(blocks, [self.code_bytes, self.code_bytes + self.dtype.size])
        packed, scale, bias = (mx.array(np.ascontiguousarray(part)) for part in parts)
        scale, bias = scale.view(self.dtype), bias.view(self.dtype)
        if self.is_mlx:
            return widen(mx.dequantize(packed.view(mx.uint32), scale, bias, group_size=self.group, bits=self.bits))
        code_bits = np.unpackbits(parts[0], axis=1, bitorder="little").reshape(len(blocks), self.group, self.bits)
        codes = np.packbits(code_bits, axis=2, bitorder="little")[..., 0]
        return codes.astype(np.float32) * widen(scale) + widen(bias)


def widen(array):
    return np.array(array.astype(mx.float32))


def decode_each(data, count, names):
    for affine in map(Affine, names):
        blocks, data = np.split(data, [count // affine.group * affine.block_bytes])
        yield affine.decode(blocks)


def count_cast(before):
    before = before[np.isfinite(before)]
    after = before.astype(np.float16).astype(np.float32)
    kinds = {"exact": after == before, "flushed": (before != 0) & (after == 0), "overflowed": np.isinf(after)}
    counts = {kind: int(lanes.sum()) for kind, lanes in kinds.items()}
    return {**counts, "rounded": before.size - sum(counts.values())}


def main(command, *args):
    mx.set_default_device(mx.cpu)
    np.seterr(all="ignore")
    data = np.frombuffer(sys.stdin.buffer.read(), np.uint8)
    every_bfloat16 = (np.arange(65536, dtype=np.uint32) << 16).view(np.float32)
    if command == "count":
        print(json.dumps(count_cast(every_bfloat16)))
        return
    if command == "encode":
        results = (Affine(name).encode(data.view(np.float32)) for name in args)
    elif command == "decode":
        results = decode_each(data, int(args[0]), args[1:])
    else:
        results = [every_bfloat16.astype(np.float16)]
    for result in results:
        sys.stdout.buffer.write(result.tobytes())


main(*sys.argv[1:])
