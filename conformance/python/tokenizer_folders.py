"""Writes folders of real tokenizers, each with a config.json and no weights.

    tokenizer_folders.py LLAMA_SOURCE HUB_CACHE OUT KIND...     writes OUT/KIND for each kind in KINDS

SmolLM2 and gpt2 come from the Hub. The others are rebuilt from llama.cpp's vocabulary-only GGUFs.
"""

import functools
import json
import shutil
import struct
import sys
from base64 import b64encode
from pathlib import Path

from huggingface_hub import snapshot_download
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from transformers.convert_slow_tokenizer import bytes_to_unicode

NORMAL, CONTROL = 1, 3
CHAT_TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"

# Spelled out whole, so that they check the pieces from which the converter's table is built.
LLAMA3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN2 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN35 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
TEKKEN = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
GPT4O = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SEED_CODER = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+|\s*[\r\n]+|\s+(?!\S)|\s+"
DEEPSEEK_V3 = [
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]
DEEPSEEK_CODER = ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-퟿]+"]
KIMI = r"[\p{Han}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
AFMOE = [
    r"\p{Nd}{1,510}(?=(?>\p{Nd}{510})*(?:\P{Nd}|$))|\G\p{Nd}{510}",
    r"\A\p{Nd}{1,2}(?=\p{Nd}{3}+\z)",
    r"\A\p{Nd}{3}|\G\p{Nd}{3}",
    r"(?:[\u4E00-\u9FFF\u3040-\u309F\u30A0-\u30FF\u3400-\u4DBF\uf900-\uFAFF\uFF65-\uFF9F\u2F00-\u2FDF]+|[\u0E00-\u0E7F]+|[\u0E80-\u0EFF]+|[\u1780-\u17FF]+|[\u1000-\u109F\uAA60-\uAA7F\uA9E0-\uA9FF]+|[\uAC00-\uD7AF\u1100-\u11FF]+)",
    DEEPSEEK_V3[2],
]
LAGUNA_LINES = pre.Split(Regex(r"(?:\r?\n)+(?!\r?\n)"), "merged_with_next")
TO_BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)


def splits(*patterns):
    return [pre.Split(Regex(pattern), "isolated") for pattern in patterns]


def read_metadata(path):
    """A GGUF file's metadata. gguf-py takes many seconds over a large vocabulary."""
    with open(path, "rb") as file:

        def number(code):
            return struct.unpack("<" + code, file.read(struct.calcsize(code)))[0]

        def value(kind):
            if kind == 8:
                return file.read(number("Q")).decode()
            if kind == 9:
                element = number("I")
                return [value(element) for _ in range(number("Q"))]
            return number("BbHhIif?..Qqd"[kind])

        file.seek(16)
        return {value(8): value(number("I")) for _ in range(number("Q"))}


def write_json(path, value):
    path.write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")


def write_configs(folder, rows, tokenizer_config, **config):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    llama = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "max_position_embeddings": 4096}
    write_json(folder / "config.json", {**llama, **sizes, "rms_norm_eps": 1e-5, "vocab_size": rows, **config})
    write_json(folder / "tokenizer_config.json", {"chat_template": CHAT_TEMPLATE, **tokenizer_config})


def add_bos(tokenizer, bos):
    special = [(bos, tokenizer.token_to_id(bos))]
    tokenizer.post_processor = processors.TemplateProcessing(f"{bos} $A", f"{bos} $A {bos} $B", special)


def added_tokens_decoder(tokenizer):
    return {id: token.__getstate__() for id, token in tokenizer.get_added_tokens_decoder().items()}


def write_sentencepiece(folder, pieces, files, *, added=(), prefix=True, rows=None, settings=None, **config):
    """`pieces` are (text, score, type); `files` says which of "model" and "json" to write."""
    vocab = {text: id for id, (text, _, _) in enumerate(pieces)}
    by_score = sorted((piece for piece in pieces if piece[2] == NORMAL), key=lambda piece: -piece[1])
    pairs = ((text[:cut], text[cut:]) for text, _, _ in by_score for cut in range(1, len(text)))
    merges = [pair for pair in pairs if pair[0] in vocab and pair[1] in vocab]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    mark_spaces = normalizers.Replace(" ", "▁")
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), mark_spaces]) if prefix else mark_spaces
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    markers = [AddedToken(text, special=True, normalized=False) for text in ("<unk>", "<s>", "</s>")]
    tokenizer.add_tokens([*markers, *added])
    add_bos(tokenizer, "<s>")
    if "json" in files:
        tokenizer.save(str(folder / "tokenizer.json"))
    if "model" in files:
        model = sentencepiece_model_pb2.ModelProto()
        for text, score, kind in pieces:
            model.pieces.add(piece=text, score=score, type=kind)
        model.trainer_spec.model_type = model.trainer_spec.BPE
        model.trainer_spec.byte_fallback = True
        model.normalizer_spec.add_dummy_prefix = prefix
        model.normalizer_spec.remove_extra_whitespaces = False
        (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "add_bos_token": True, "add_eos_token": False}
    llama = {"tokenizer_class": "LlamaTokenizer", "legacy": True, "added_tokens_decoder": added_tokens_decoder(tokenizer)}
    write_configs(folder, rows or tokenizer.get_vocab_size(), {**llama, **roles, **(settings or {})}, **config)


class Builder:
    def __init__(self, llama_source, hub_cache):
        self.models = Path(llama_source) / "models"
        self.hub_cache = hub_cache

    @functools.cache
    def vocabulary(self, name):
        metadata = read_metadata(self.models / f"ggml-vocab-{name}.gguf")
        return {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}

    def hub(self, folder, name, without=()):
        snapshot = snapshot_download(name, cache_dir=self.hub_cache, allow_patterns=["*.json", "merges.txt"], ignore_patterns="*/*")
        for file in Path(snapshot).iterdir():
            if file.suffix in (".json", ".txt") and file.name not in without:
                shutil.copyfile(file, folder / file.name)

    def byte_level(self, folder, name, steps, *, keep=None, ignore_merges=False, bos=False, nfc=False, spare_rows=0):
        """`keep` cuts the vocabulary down to its first tokens."""
        source = self.vocabulary(name)
        typed = [pair for pair in zip(source["tokens"], source["token_type"]) if not pair[0].startswith("[PAD")]
        last_normal = max(id for id, (_, kind) in enumerate(typed) if kind == NORMAL)
        vocab = {text: id for id, (text, _) in enumerate(typed[: keep or last_normal + 1])}
        pairs = (tuple(merge.split(" ")) for merge in source["merges"])
        merges = [(left, right) for left, right in pairs if left in vocab and right in vocab and left + right in vocab]
        tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=ignore_merges))
        tokenizer.normalizer = normalizers.NFC() if nfc else None
        tokenizer.pre_tokenizer = pre.Sequence(steps)
        tokenizer.decoder = decoders.ByteLevel()
        added = [AddedToken(text, special=kind == CONTROL) for text, kind in typed if kind != NORMAL]
        tokenizer.add_tokens([*added, AddedToken("<think>", normalized=False)])
        roles = {f"{role}_token": source["tokens"][source[f"{role}_token_id"]] for role in ("bos", "eos")}
        if bos:
            add_bos(tokenizer, roles["bos_token"])
        tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", **roles}
        write_configs(folder, tokenizer.get_vocab_size() + spare_rows, settings)

    def small(self, folder, *steps, **options):
        """Another family's splitting over the first 20,000 tokens of Llama 3."""
        self.byte_level(folder, "llama-bpe", [*steps, TO_BYTES], keep=20_000, **options)

    def tiktoken(self, folder):
        """Llama 3's first tokens, which were tiktoken's, laid out as Kimi publishes its own."""
        byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
        tokens = [bytes(map(byte_of.get, text)) for text in self.vocabulary("llama-bpe")["tokens"][:20_000]]
        (folder / "tiktoken.model").write_bytes(b"".join(b"%s %d\n" % (b64encode(each), rank) for rank, each in enumerate(tokens)))
        named = {0: "[BOS]", 1: "[EOS]", 2: "<|im_end|>", 22: "<think>"}
        settings = {
            "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
            "added_tokens_decoder": {len(tokens) + at: {"content": text, "special": at < 3} for at, text in named.items()},
            "bos_token": "[BOS]",
            "eos_token": "[EOS]",
        }
        write_configs(folder, len(tokens) + 256, settings)

    def sentencepiece(self, folder, files, **options):
        source = self.vocabulary("llama-spm")
        write_sentencepiece(folder, list(zip(source["tokens"], source["scores"], source["token_type"])), files, **options)


CHAT_TOKENS = [AddedToken("<|im_end|>", special=True, normalized=False), AddedToken("<think>", normalized=False)]
PHI3 = {
    "added": [AddedToken(text, special=True, normalized=False) for text in ("<|endoftext|>", "<|end|>")],
    "rows": 32064,
    "settings": {"eos_token": "<|endoftext|>"},
    "architectures": ["Phi3ForCausalLM"],
    "model_type": "phi3",
    "original_max_position_embeddings": 4096,
}
# No space prefix, and a last token that the matrix has no row for.
GEMMA3 = {
    "added": [*CHAT_TOKENS, AddedToken("<image_soft_token>", special=True, normalized=False)],
    "rows": 32002,
    "prefix": False,
    "settings": {"tokenizer_class": "GemmaTokenizer", "pad_token": "<unk>", "mask_token": None},
    "architectures": ["Gemma3ForCausalLM"],
    "model_type": "gemma3_text",
    "sliding_window": 512,
}
FALCON = [pre.Punctuation("contiguous"), pre.ByteLevel(add_prefix_space=False), pre.Digits(), *splits("[0-9][0-9][0-9]")]

KINDS = {
    "smollm2": lambda make, to: make.hub(to, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "gpt2": lambda make, to: make.hub(to, "openai-community/gpt2"),
    "gpt2-vocab": lambda make, to: make.hub(to, "openai-community/gpt2", without=["tokenizer.json"]),
    "llama3": lambda make, to: make.byte_level(to, "llama-bpe", [*splits(LLAMA3), TO_BYTES], ignore_merges=True, bos=True),
    "qwen2": lambda make, to: make.byte_level(to, "qwen2", [*splits(QWEN2), TO_BYTES], nfc=True, spare_rows=20),
    "deepseek-coder": lambda make, to: make.byte_level(
        to, "deepseek-coder", [*splits(*DEEPSEEK_CODER), pre.Digits(individual_digits=True), TO_BYTES], bos=True
    ),
    "falcon": lambda make, to: make.byte_level(to, "falcon", FALCON),
    "llama3-small": lambda make, to: make.small(to, *splits(LLAMA3), ignore_merges=True, bos=True),
    "qwen2-small": lambda make, to: make.small(to, *splits(QWEN2)),
    "qwen35-small": lambda make, to: make.small(to, *splits(QWEN35)),
    "tekken-small": lambda make, to: make.small(to, *splits(TEKKEN), ignore_merges=True),
    "smaug-small": lambda make, to: make.small(to, *splits(LLAMA3)),
    "dbrx-small": lambda make, to: make.small(to, pre.Split(Regex(LLAMA3), "removed", invert=True)),
    "gpt-4o-small": lambda make, to: make.small(to, *splits(GPT4O)),
    "seed-coder-small": lambda make, to: make.small(to, *splits(SEED_CODER)),
    "deepseek-v3-small": lambda make, to: make.small(to, *splits(*DEEPSEEK_V3)),
    "tiny-aya-small": lambda make, to: make.small(to, *splits(r"\d{1,3}(?=(?:\d{3})*\b)", GPT4O)),
    "kimi-small": lambda make, to: make.small(to, *splits(KIMI)),
    "laguna-small": lambda make, to: make.small(to, LAGUNA_LINES, *splits(QWEN2)),
    "afmoe-small": lambda make, to: make.small(to, pre.Digits(), *splits(*AFMOE)),
    "tiktoken": lambda make, to: make.tiktoken(to),
    "llama2": lambda make, to: make.sentencepiece(to, ["model", "json"], added=CHAT_TOKENS),
    "llama2-model": lambda make, to: make.sentencepiece(to, ["model"], added=CHAT_TOKENS),
    "llama2-json": lambda make, to: make.sentencepiece(to, ["json"], added=CHAT_TOKENS),
    "phi3-style": lambda make, to: make.sentencepiece(to, ["model", "json"], **PHI3),
    "gemma3-style": lambda make, to: make.sentencepiece(to, ["model", "json"], **GEMMA3),
}


def build(llama_source, hub_cache, out, kinds):
    builder = Builder(llama_source, hub_cache)
    for kind in kinds:
        folder = Path(out) / kind
        folder.mkdir(parents=True)
        KINDS[kind](builder, folder)


if __name__ == "__main__":
    build(*sys.argv[1:4], sys.argv[4:])
