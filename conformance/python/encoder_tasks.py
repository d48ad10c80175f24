"""Tasks for judge_families.py: the vectors and scores of transformers and sentence-transformers."""
import json
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer


def write_files(folder, files):
    """A dense layer's config gets random weights beside it."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        if name.endswith("_Dense/config.json"):
            weight = torch.randn(content["out_features"], content["in_features"]) * 0.1
            save_file({"linear.weight": weight.to(torch.bfloat16)}, path.with_name("model.safetensors"))


def load(model_class, folder):
    """Fails where transformers would make up a tensor that the result depends on."""
    model, report = model_class.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True)
    unused = ("pooler.",) if model_class is transformers.AutoModel else ()
    assert not [name for name in report["missing_keys"] if not name.startswith(unused)], report["missing_keys"]
    return model.eval()


def sentence_vectors(folder, texts):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(folder, device="cpu", model_kwargs=dict(dtype=torch.float32, attn_implementation="eager"))
    # The sample tokenizer has no padding token, and a lone text is not padded.
    model.tokenizer.pad_token = model.tokenizer.pad_token or model.tokenizer.eos_token
    return [dict(ids=model.tokenizer(text).input_ids, logits=model.encode(text).tolist()) for text in texts]


@torch.no_grad()
def mean_vectors(folder, texts):
    model, tokenizer = load(transformers.AutoModel, folder), transformers.AutoTokenizer.from_pretrained(folder)
    mean = lambda ids: model(input_ids=torch.tensor([ids])).last_hidden_state[0].mean(0).tolist()
    return [dict(ids=ids, logits=mean(ids)) for ids in tokenizer(texts).input_ids]


@torch.no_grad()
def scores(folder, text):
    """Those of Qwen3 are probabilities, as llama.cpp gives them."""
    declared = json.loads(Path(folder, "config.json").read_text())["architectures"][0]
    ids = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids
    logits = load(getattr(transformers, declared), folder)(input_ids=torch.tensor([ids])).logits[0]
    if declared == "Qwen3ForCausalLM":
        logits = logits[-1, transformers.AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids(["yes", "no"])]
    if declared.startswith("Qwen3"):
        logits = logits.softmax(0) if len(logits) > 1 else torch.cat([logits.sigmoid(), 1 - logits.sigmoid()])
    return [dict(ids=ids, logits=logits.tolist())]


@torch.no_grad()
def pair_scores(folder, pairs):
    """Each pair's score as the model is meant to be run, and with the token type 0 throughout."""
    model = load(transformers.AutoModelForSequenceClassification, folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = [tokenizer(query, passage, return_tensors="pt") for query, passage in pairs]
    return [dict(typed=model(**each).logits.item(), untyped=model(input_ids=each.input_ids).logits.item()) for each in inputs]


TASKS = {function.__name__: function for function in (sentence_vectors, mean_vectors, scores, pair_scores)}
