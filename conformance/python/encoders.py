"""The settings of small encoders, embedding models and rerankers, with the files that go beside them."""
import re
from dataclasses import dataclass, field, replace

from families import FULL, SLIDING, WIDTH, Family, merged, rope


@dataclass
class Encoder(Family):
    files: dict = field(default_factory=dict)  # by name, text or JSON
    for_converter: object = None  # turns the tensors into those that llama.cpp's converter needs
    has_peer: bool = True  # llama.cpp's converter makes a GGUF of it that computes the same


def modules(mode, dense=(), normalize=False, width=WIDTH):
    """sentence-transformers' files. `dense` has the width after each dense layer."""
    kinds = ["Transformer", "Pooling", *["Dense"] * len(dense), *["Normalize"] * normalize]
    flags = {f"pooling_mode_{flag}": flag == mode for flag in ("cls_token", "mean_tokens", "lasttoken")}
    files = {
        "modules.json": [
            dict(idx=place, name=str(place), path=f"{place}_{kind}" if place else "", type=f"sentence_transformers.models.{kind}")
            for place, kind in enumerate(kinds)
        ],
        "1_Pooling/config.json": dict(word_embedding_dimension=width, **flags),
    }
    for place, (inputs, outputs) in enumerate(zip((width, *dense), dense), start=2):
        files[f"{place}_Dense/config.json"] = dict(
            in_features=inputs, out_features=outputs, bias=False, activation_function="torch.nn.modules.linear.Identity"
        )
    return files


def tensorflow_names(state):
    spelled = lambda name: re.sub(r"LayerNorm\.bias$", "LayerNorm.beta", re.sub(r"LayerNorm\.weight$", "LayerNorm.gamma", name))
    return {spelled(name): tensor for name, tensor in state.items()}


def kept_pooler(state):
    """The converter drops BERT's pooler, but keeps the same layer under DistilBERT's name."""
    return {name.replace("bert.pooler.dense", "pre_classifier"): tensor for name, tensor in state.items()}


BERT = dict(hidden_size=WIDTH, intermediate_size=96, num_hidden_layers=2, num_attention_heads=4, max_position_embeddings=128)
# Its positions begin after the id of the padding token.
ROBERTA = merged(BERT, max_position_embeddings=130, pad_token_id=1, type_vocab_size=1, layer_norm_eps=1e-5)
MODERNBERT = merged(BERT, num_hidden_layers=4, local_attention=8)
QWEN3 = merged(BERT, num_key_value_heads=2, head_dim=32)
GEMMA = merged(
    QWEN3, num_hidden_layers=6, sliding_window=8, query_pre_attn_scalar=32, use_bidirectional_attention=True,
)
LABELS = dict(id2label={0: "against", 1: "neutral", 2: "for"})
MODERNBERT_KEYS = dict(layer_norm_eps=1e-5, global_attn_every_n_layers=3, cls_token_id=None, sep_token_id=None)
NOMIC_KEYS = dict(
    n_positions=8192, activation_function="swiglu", causal=False, qkv_proj_bias=False, mlp_fc1_bias=False, mlp_fc2_bias=False,
    prenorm=False, rotary_emb_fraction=1.0, rotary_emb_interleaved=False, rotary_emb_scale_base=None, rotary_emb_base=1000,
)
RERANKER_FILES = {"README.md": "# Qwen3-Reranker-0.6B\n", "added_tokens.json": dict(no=300, yes=301)}

ENCODERS = {
    "bert": Encoder("BertModel", BERT, files=modules("mean_tokens", normalize=True)),
    "bert_pretrained": Encoder("BertForPreTraining", BERT, restore=tensorflow_names, files=modules("cls_token"), has_peer=False),
    "bert_reranker": Encoder("BertForSequenceClassification", merged(BERT, num_labels=1), for_converter=kept_pooler),
    "bert_classifier": Encoder("BertForSequenceClassification", merged(BERT, type_vocab_size=1), has_peer=False),
    "roberta_masked": Encoder("RobertaForMaskedLM", merged(ROBERTA, pad_token_id=3), files=modules("mean_tokens"), has_peer=False),
    "xlm_roberta": Encoder("XLMRobertaModel", ROBERTA, files=modules("cls_token")),
    "xlm_roberta_reranker": Encoder("XLMRobertaForSequenceClassification", merged(ROBERTA, LABELS)),
    "camembert": Encoder("CamembertModel", ROBERTA, files=modules("mean_tokens"), has_peer=False),
    "distilbert": Encoder(
        "DistilBertForMaskedLM", dict(dim=WIDTH, hidden_dim=96, n_layers=2, n_heads=4), files=modules("mean_tokens")
    ),
    "modernbert": Encoder("ModernBertModel", MODERNBERT, MODERNBERT_KEYS, files=modules("cls_token")),
    "modernbert_irregular": Encoder(
        "ModernBertForMaskedLM",
        merged(
            MODERNBERT, hidden_activation="silu", layer_types=[SLIDING, FULL, FULL, SLIDING],
            rope_parameters={FULL: rope(theta=500.0), SLIDING: rope(theta=50.0)},
        ),
        MODERNBERT_KEYS, files=modules("mean_tokens"), has_peer=False,
    ),
    "modernbert_global": Encoder(
        "ModernBertModel", merged(MODERNBERT, num_hidden_layers=1), MODERNBERT_KEYS, files=modules("mean_tokens"), has_peer=False
    ),
    "modernbert_reranker": Encoder(
        "ModernBertForSequenceClassification", merged(MODERNBERT, LABELS, classifier_activation="silu"), MODERNBERT_KEYS
    ),
    "nomic_bert": Encoder("NomicBertModel", merged(BERT, max_position_embeddings=2048), NOMIC_KEYS, files=modules("mean_tokens")),
    "nomic_bert_renamed": Encoder(
        "NomicBertForMaskedLM", merged(BERT, rope_parameters=rope(theta=50.0)), files=modules("mean_tokens"),
        original_names=False, has_peer=False,
    ),
    "qwen3_embedding": Encoder("Qwen3Model", QWEN3, files=modules("lasttoken", normalize=True)),
    "qwen3_reranker": Encoder("Qwen3ForCausalLM", merged(QWEN3, vocab_size=320), files=RERANKER_FILES),
    "qwen3_scorer": Encoder("Qwen3ForSequenceClassification", merged(QWEN3, num_labels=1), has_peer=False),
    "embedding_gemma": Encoder("Gemma3TextModel", GEMMA, files=modules("mean_tokens", (96, WIDTH), normalize=True)),
    "embedding_gemma_narrowed": Encoder(
        "Gemma3TextModel", merged(GEMMA, num_hidden_layers=2, layer_types=[SLIDING, FULL]), files=modules("mean_tokens", (32,)),
        has_peer=False,
    ),
}


def widened(name, **changes):
    encoder = ENCODERS[name]
    return replace(encoder, config=merged(encoder.config, hidden_size=256, intermediate_size=256), **changes)


# With rows that hold whole K-quant blocks.
WIDE_ENCODERS = {
    **{f"wide_{name}": widened(name) for name in ("bert_reranker", "xlm_roberta_reranker", "modernbert_reranker", "qwen3_reranker")},
    "wide_nomic_bert": widened("nomic_bert", files=modules("mean_tokens", width=256)),
    "wide_embedding_gemma": widened("embedding_gemma", files=modules("mean_tokens", (512, 256), width=256)),
}
