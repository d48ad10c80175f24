"""Builds the models of families.py, and asks llama.cpp's converter, transformers and mlx-lm about them.

    judge_families.py names
    judge_families.py JOBS.json

JOBS.json has a list of jobs for each model. A job names a function of TASKS in `task`, and has its arguments.
Prints the same lists, with a `result` or an `error` for each job.
"""
import copy
import json
import os
import shutil
import sys
import tempfile
import traceback
import zlib
from pathlib import Path

from encoders import ENCODERS, WIDE_ENCODERS
from families import FAMILIES, PREQUANTIZED_FAMILIES, WIDE_FAMILIES
from projectors import PROJECTOR_FAMILIES, image_features
from vlm_families import VLM_FAMILIES

if sys.argv[1] == "names":
    groups = dict(
        plain=FAMILIES, wide=WIDE_FAMILIES, prequantized=PREQUANTIZED_FAMILIES, encoders=ENCODERS, wideEncoders=WIDE_ENCODERS,
        projectors=PROJECTOR_FAMILIES,
        withPeer=[name for name, encoder in ENCODERS.items() if encoder.has_peer],
    )
    print(json.dumps({key: list(names) for key, names in groups.items()}))
    sys.exit()

import convert_hf_to_gguf
import encoder_tasks
import family_adapters
import torch
import transformers
from conversion import base, get_model_class
from safetensors.torch import load, save_file
from tokenizers import Tokenizer

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)

ALL_FAMILIES = {**FAMILIES, **WIDE_FAMILIES, **PREQUANTIZED_FAMILIES, **VLM_FAMILIES, **PROJECTOR_FAMILIES, **ENCODERS, **WIDE_ENCODERS}
# The sample tokenizer has 300 tokens, and ends texts with its last.
ROWS, END = 300, 299


def scramble(model):
    """Gives every stored tensor values that matter, including the buffers and the vectors that start as 0 or 1."""
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point() or name.endswith(("act_fn.beta", "act_fn.eps", "_min", "_max")):
            continue
        if name.endswith("A_log"):
            tensor.uniform_(0.05, 2).log_()
        elif name.endswith("dt_bias") or "conv1d" in name or ".conv.conv." in name:
            tensor.normal_(0, 0.4)
        elif tensor.dim() < 2:
            tensor.add_(torch.randn(tensor.shape) * 0.2)
        else:
            tensor.normal_(0, 0.1)


def edit_config(folder, edit):
    path = Path(folder, "config.json")
    config = json.loads(path.read_text())
    edit(config)
    path.write_text(json.dumps(config, indent=2))


def build(name, folder):
    """Writes a BF16 model as its makers publish it, into a folder that has the sample tokenizer."""
    family = ALL_FAMILIES[name]
    settings = copy.deepcopy(family.config)
    text = settings.get("text_config", settings)
    for key, value in dict(vocab_size=ROWS, bos_token_id=END, eos_token_id=END, pad_token_id=END).items():
        text.setdefault(key, value)
    if "vocab_size_per_layer_input" in text:
        text["vocab_size_per_layer_input"] = ROWS

    torch.manual_seed(zlib.crc32(name.encode()))
    model_class = getattr(transformers, family.model)
    model = model_class(model_class.config_class(**settings))
    scramble(model)
    model.to(torch.bfloat16).save_pretrained(folder, save_original_format=family.original_names)
    if family.restore:
        weights = Path(folder, "model.safetensors")
        save_file(family.restore(load(weights.read_bytes())), weights, dict(format="pt"))

    def as_published(config):
        text = config.get("text_config", config)
        text.update(family.published)
        for key in family.unpublished:
            text.pop(key, None)

    edit_config(folder, as_published)
    encoder_tasks.write_files(folder, getattr(family, "files", {}))


def use_sample_vocabulary():
    """The converter takes only each family's own vocabulary, so it is told to read the sample one as GPT-2's."""
    base.TextModel.get_vocab_base_pre = lambda *_: "gpt-2"

    def sample(self):
        base.TextModel._set_vocab_gpt2(self)
        if self.gguf_writer.arch in ("bert", "nomic-bert"):
            self.gguf_writer.add_token_type_count(self.hparams.get("type_vocab_size", 1))

    def model_class(*arguments, **options):
        found = get_model_class(*arguments, **options)
        found.set_vocab = sample
        found._create_vocab_sentencepiece = base.TextModel.get_vocab_base
        found._is_tokenizer_xlmroberta = lambda _: False
        return found

    convert_hf_to_gguf.get_model_class = model_class


def convert(name, folder, output, outtype="f32", more=(), mmproj=False):
    family = ALL_FAMILIES[name]
    if family.raw_config is not None:
        folder = shutil.copytree(folder, "raw")
        edit_config(folder, lambda config: config.update(family.raw_config, model_type="raw"))
    if getattr(family, "for_converter", None):
        folder = shutil.copytree(folder, "renamed")
        weights = Path(folder, "model.safetensors")
        save_file(family.for_converter(load(weights.read_bytes())), weights, dict(format="pt"))
    use_sample_vocabulary()
    flags = ["--mmproj"] if mmproj else ["--no-mtp"] if family.no_mtp else []
    if Path(folder, "2_Dense").exists():
        flags.append("--sentence-transformers-dense-modules")
    sys.argv = ["convert", str(folder), "--outtype", outtype, "--model-name", "model", "--outfile", output, *flags, *more]
    convert_hf_to_gguf.main()


def token_ids(folder, text):
    return Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids


def transformers_logits(folder, text):
    """The logits after a text's last token, from the class that the folder names."""
    declared = json.loads(Path(folder, "config.json").read_text())["architectures"][0]
    model = getattr(transformers, declared).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    ids = token_ids(folder, text)
    with torch.no_grad():
        return {"ids": ids, "logits": model.float().eval()(input_ids=torch.tensor([ids])).logits[0, -1].tolist()}


def mlx_logits(folder, text):
    import mlx.core as mx
    from mlx_lm.utils import load_model

    model, _ = load_model(Path(folder))
    model.set_dtype(mx.float32)
    ids = token_ids(folder, text)
    return {"ids": ids, "logits": model(mx.array([ids]))[0, -1].astype(mx.float32).tolist()}


def mlx_reply(folder, text):
    import mlx_lm

    model, tokenizer = mlx_lm.load(folder)
    prompt = tokenizer.apply_chat_template([dict(role="user", content=text)], add_generation_prompt=True)
    return mlx_lm.generate(model, tokenizer, prompt, max_tokens=16)


TASKS = {function.__name__: function for function in (build, convert, transformers_logits, mlx_logits, mlx_reply)}
TASKS.update(family_adapters.TASKS, image_features=image_features)
TASKS.update(encoder_tasks.TASKS)


def outcome(task, **arguments):
    try:
        return {"result": TASKS[task](**arguments)}
    except BaseException:
        return {"error": traceback.format_exc()[-2000:]}


def apart(jobs):
    """Runs jobs in a process and a folder of their own, since the converter changes both."""
    with tempfile.TemporaryDirectory() as scratch:
        if os.fork() == 0:
            os.chdir(scratch)
            os.dup2(2, 1)
            Path("outcomes.json").write_text(json.dumps([outcome(**job) for job in jobs]))
            os._exit(0)
        _, status = os.wait()
        if status != 0:
            return [{"error": f"The process ended with status {status}."}] * len(jobs)
        return json.loads(Path(scratch, "outcomes.json").read_text())


transformers.MixtralForCausalLM, transformers.AutoTokenizer  # Loads the shared code once, before the forks.
jobs_by_model = json.loads(Path(sys.argv[1]).read_text())
if any(job["task"] == "adapt" for jobs in jobs_by_model for job in jobs):
    import peft
if any(job["task"] == "sentence_vectors" for jobs in jobs_by_model for job in jobs):
    import sentence_transformers
print(json.dumps([apart(jobs) for jobs in jobs_by_model]))
