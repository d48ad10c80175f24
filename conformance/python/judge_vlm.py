"""Asks mlx-vlm and transformers about multimodal models.

    judge_vlm.py JOBS.json

The jobs and the answers are as for judge_families.py.
"""
import contextlib
import json
import sys
import traceback
from pathlib import Path
from unittest import mock

import torch  # Before MLX, which would load an older C++ library than torch needs.

import mlx.core as mx
import mlx_vlm
import transformers
from mlx_vlm.convert import convert as mlx_vlm_convert
from mlx_vlm.prompt_utils import apply_chat_template
from mlx_vlm.utils import load_config, load_model
from PIL import Image, ImageDraw
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

from vlm_families import AUDIO, IMAGE, IMAGE_START

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)
# transformers 5.17 hides this class where torchvision is absent, though it does not use it.
for module in (transformers, transformers.models.idefics3):
    module.Idefics3ImageProcessorPil = Idefics3ImageProcessorPil


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(1))


# Each gives how many tokens an image takes, and the image as its family's processor would hand it over.

def idefics_image(_):
    return 16, dict(pixel_values=noise(1, 1, 3, 128, 128))


def qwen_image(tower):
    values = 3 * 2 * tower["patch_size"] ** 2
    return 15, dict(pixel_values=noise(60, values), image_grid_thw=torch.tensor([[1, 6, 10]]))


def gemma3_image(_):
    return 4, dict(pixel_values=noise(1, 3, 128, 128))


def gemma4_image(_):
    places = torch.tensor([[[place % 9, place // 9] for place in range(54)]])
    return 6, dict(pixel_values=noise(1, 54, 3 * 16 * 16), image_position_ids=places)


def mistral_image(_):
    return 6, dict(pixel_values=noise(1, 3, 56, 84), image_sizes=torch.tensor([[56, 84]]))


IMAGES = dict(
    idefics3=idefics_image, smolvlm=idefics_image, qwen=qwen_image, gemma3=gemma3_image, gemma4=gemma4_image,
    mistral3=mistral_image,
)


def prompt(config):
    """Text around an image, and a sound if the model hears."""
    image_of = next(each for name, each in IMAGES.items() if config["model_type"].startswith(name))
    count, inputs = image_of(config["vision_config"])
    ids = [5, 17, IMAGE_START, *[IMAGE] * count, 40]
    if config.get("audio_config"):
        ids += [AUDIO] * 4
        inputs.update(input_features=noise(1, 16, 128), input_features_mask=torch.ones(1, 16, dtype=torch.bool))
    return ids + [9], inputs


def transformers_logits(folder):
    config = json.loads(Path(folder, "config.json").read_text())
    model, loading = getattr(transformers, config["architectures"][0]).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True,
    )
    assert not any(loading.values()), loading
    ids, inputs = prompt(config)
    tokens = torch.tensor([ids])
    if config["model_type"].startswith(("qwen", "gemma")):
        inputs["token_type_ids" if config["model_type"] == "gemma3" else "mm_token_type_ids"] = (tokens == IMAGE).long()
    with torch.no_grad():
        return {"ids": ids, "logits": model.eval()(input_ids=tokens, **inputs).logits[0, -1].tolist()}


def mlx_logits(folder):
    model = load_model(Path(folder))
    ids, inputs = prompt(load_config(Path(folder)))
    arrays = {name: mx.array(tensor.numpy()) for name, tensor in inputs.items()}
    output = model(mx.array([ids]), pixel_values=arrays.pop("pixel_values"), mask=None, **arrays)
    return {"ids": ids, "logits": output.logits[0, -1].astype(mx.float32).tolist()}


def convert(folder, output, has_processor=False):
    """To 4 bits. The random models have no processor to load."""
    without_processor = mock.patch("mlx_vlm.utils.load_processor", return_value=None)
    with contextlib.nullcontext() if has_processor else without_processor:
        mlx_vlm_convert(folder, output, quantize=True)


def loaded_config(folder):
    return load_config(Path(folder))


def describe(folder):
    """What the model says of a red disc."""
    picture = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(picture).ellipse((100, 100, 412, 412), fill="red")
    model, processor = mlx_vlm.load(folder)
    # One tile in place of seventeen, as MLX is slow on a CPU.
    processor.image_processor.do_image_splitting = False
    question = apply_chat_template(processor, model.config, "What shape is this, and what color?", num_images=1)
    return mlx_vlm.generate(model, processor, question, [picture], max_tokens=16).text


TASKS = {each.__name__: each for each in (transformers_logits, mlx_logits, convert, loaded_config, describe)}


def outcome(task, **arguments):
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return {"result": TASKS[task](**arguments)}
    except Exception:
        return {"error": traceback.format_exc()[-2000:]}


print(json.dumps([[outcome(**job) for job in jobs] for jobs in json.loads(Path(sys.argv[1]).read_text())]))
