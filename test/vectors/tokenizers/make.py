"""Makes vectors.jsonl: tiny trained tokenizers, each with the metadata that llama.cpp's converter gives it.

Run it with the Python of conformance/tools.js:    make.py LLAMA_SOURCE
"""

import base64
import io
import json
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LLAMA_SOURCE = Path(sys.argv[1])
sys.dont_write_bytecode = True
sys.path[:0] = map(str, [HERE.parents[2] / "conformance" / "python", LLAMA_SOURCE, LLAMA_SOURCE / "gguf-py"])

import gguf
import sentencepiece
import tokenizer_folders as folders
from conversion.base import TextModel
from tokenizer_reference import run_converter
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import BertConfig, BertTokenizer, XLMRobertaConfig, XLMRobertaTokenizer

CORPUS = ["the weights of the model ## are written, then the weights are read", "\ufeffmark \ufeffmark 12 12 héllo"] * 20


def byte_level(folder):
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*folders.splits(folders.LLAMA3), folders.TO_BYTES])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=295, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_special_tokens(["<|begin|>", "<|endoftext|>"])
    tokenizer.add_tokens([AddedToken(text) for text in ("<|unflagged|>", "__proto__", "\ufeffadded")])
    folders.add_bos(tokenizer, "<|begin|>")
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<|begin|>", "eos_token": {"__type": "AddedToken", "content": "<|endoftext|>"}}
    templates = [{"name": "default", "template": "A\nB"}, {"name": "tool-use", "template": "C"}]
    folders.write_configs(folder, 320, {**settings, "chat_template": templates}, pad_token_id=299)


def sentence_piece(folder):
    trained = io.BytesIO()
    options = {"model_type": "bpe", "vocab_size": 310, "byte_fallback": True, "normalization_rule_name": "identity"}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(CORPUS), model_writer=trained, minloglevel=2, **options)
    model = folders.sentencepiece_model_pb2.ModelProto.FromString(trained.getvalue())
    pieces = [(piece.piece, piece.score, piece.type) for piece in model.pieces]
    added = [*folders.CHAT_TOKENS, AddedToken("▁▁", normalized=False)]
    folders.write_sentencepiece(folder, pieces, ["model", "json"], added=added, rows=320)


ENCODER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
PIECES = "[PAD] [UNK] [CLS] [SEP] [MASK] [unused0] # . é 世 the weight model ##s ### ##ed ##é"


def word_piece(folder):
    tokenizer = BertTokenizer({text: id for id, text in enumerate(PIECES.split())})
    tokenizer.save_pretrained(folder)
    BertConfig(architectures=["BertModel"], vocab_size=len(tokenizer), **ENCODER).save_pretrained(folder)


def unigram(folder):
    # One rule keeps the character map small.
    rules = folder / "rules.tsv"
    rules.write_text("FF21\t41\n")
    with open(folder / "sentencepiece.bpe.model", "wb") as file:
        options = {"vocab_size": 30, "normalization_rule_tsv": str(rules), "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(CORPUS), model_writer=file, **options)
    tokenizer = XLMRobertaTokenizer.from_pretrained(folder)
    tokenizer.save_pretrained(folder)
    XLMRobertaConfig(architectures=["XLMRobertaModel"], vocab_size=len(tokenizer), **ENCODER).save_pretrained(folder)


def vector(write):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write(folder)
        files = {path.name: json.loads(path.read_text(encoding="utf-8")) for path in sorted(folder.glob("*.json"))}
        for path in folder.glob("*.model"):
            files[path.name] = base64.b64encode(path.read_bytes()).decode()
        run_converter(folder, folder / "out.gguf")
        fields = gguf.GGUFReader(folder / "out.gguf").fields.values()
        metadata = {
            field.name: {"type": " of ".join(kind.name.lower() for kind in field.types), "value": field.contents()}
            for field in fields
            if field.name.startswith("tokenizer.")
        }
    return json.dumps({"files": files, "metadata": metadata}, separators=(",", ":"))


# The converter tells a pre-tokenizer by a hash that only the real vocabulary gives.
TextModel.get_vocab_base_pre = lambda self, tokenizer: "llama-bpe"
(HERE / "vectors.jsonl").write_text("".join(f"{vector(write)}\n" for write in [byte_level, sentence_piece, word_piece, unigram]))
