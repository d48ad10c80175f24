// The metadata keys that GGUF defines, with the types in which gguf-py writes them. llama.cpp refuses most in any other.

import { wordsIn } from '../../text/phrases.js';
import type { WritableType } from './values.js';

/**
 * By type, each prefix and the last segments that follow it. A key with two types is one value, or one for each layer.
 * `ARCH` stands for the architecture, `#` for a number and `?` for any name.
 */
const KEYS: Readonly<Record<string, string>> = {
  string: `
    general: type architecture name author version organization finetune basename description quantized_by
      size_label license url doi uuid repo_url
    general.sampling: sequence
    general.license: name link
    general.source: url doi uuid repo_url
    general.base_model.#: name author version organization description url doi uuid repo_url
    general.dataset.#: name author version organization description url doi uuid repo_url
    ARCH: tensor_data_layout hidden_activation
    ARCH.rope: section_order
    ARCH.rope.scaling: type
    ARCH.classifier: activation
    ARCH.decision: type
    tokenizer.ggml: model pre
    tokenizer: chat_template
    tokenizer.chat_template: ?
    tokenizer.ggml.metaspace: prepend_scheme
    clip: projector_type
    clip.vision: projector_type image_resize_algo mm_patch_merge_type
    clip.audio: projector_type
    clip.gen.audio: projector_type model_variant
    prism.hadamard: transform axis sign_mode
    tokenizer.huggingface: json
    tokenizer.rwkv: world
    adapter: type
    adapter.lora: task_name prompt_prefix
    general.source.huggingface: repository
    quantize.imatrix: file dataset`,
  uint32: `
    general: quantization_version file_type
    general.base_model: count
    general.dataset: count
    ARCH: vocab_size context_length embedding_length embedding_length_out features_length block_count
      leading_dense_block_count expert_shared_feed_forward_length expert_chunk_feed_forward_length expert_count
      expert_shared_count expert_group_count expert_group_used_count expert_gating_func expert_latent_length
      experts_per_group moe_every_n_layers moe_latent_size nextn_predict_layers n_deepstack_layers pooling_type
      decoder_start_token_id decoder_block_count rescale_every_n_layers time_mix_extra_dim time_decay_extra_dim
      token_shift_count interleave_moe_layer_step full_attention_interval num_loops hash_layer_count
      embedding_length_per_layer_input target_hidden_size block_size conv_kernel_size conv_group_size
      selector_rank selector_top_k realtime_delay_tokens dense_2_feat_in dense_2_feat_out dense_3_feat_in
      dense_3_feat_out
    ARCH.altup: active_idx num_inputs
    ARCH.adapters: count lora_rank
    ARCH.attention: key_length value_length group_norm_groups q_lora_rank kv_lora_rank decay_lora_rank
      iclr_lora_rank value_residual_mix_lora_rank gate_lora_rank pass_lora_rank relative_buckets_count
      sliding_window output_group_count output_lora_rank temperature_length key_length_mla value_length_mla
      key_length_swa value_length_swa key_length_mla_swa value_length_mla_swa kv_lora_rank_swa shared_kv_layers
      value_expert_count value_expert_used_count
    ARCH.attention.indexer: head_count key_length top_k block_size local_blocks kpool candidate_top_k_blocks
      candidate_block_size
    ARCH.hyper_connection: count sinkhorn_iterations low_rank
    ARCH.engram: pad_token_id
    ARCH.ple: ngram_size heads_per_ngram conv_kernel eos_token_id image_token_id
    ARCH.rope: dimension_count dimension_count_swa
    ARCH.rope.scaling: original_context_length
    ARCH.attn_res: block_size
    ARCH.mudd: feed_forward_length tap_count
    ARCH.hrm: layers_per_stack h_cycles l_cycles
    ARCH.metis: pass_count memory_length route_length
    ARCH.ssm: conv_kernel inner_size state_size time_step_rank group_count
    ARCH.kda: head_dim
    ARCH.wkv: head_size
    lilicorr: hidden_size candidate_topk num_heads num_layers factor_dim mlp_hidden_size
    ARCH.posnet: embedding_length block_count
    ARCH.convnext: embedding_length block_count
    ARCH.classifier: pooling_type
    ARCH.shortconv: l_cache
    ARCH.decision: block_count routing_block_count head_count max_head_tokens
    tokenizer.ggml: token_type_count bos_token_id eos_token_id eot_token_id eom_token_id unknown_token_id
      seperator_token_id padding_token_id mask_token_id fim_pre_token_id fim_suf_token_id fim_mid_token_id
      fim_pad_token_id fim_rep_token_id fim_sep_token_id prefix_token_id suffix_token_id middle_token_id
      cls_token_id
    clip: minicpmv_query_num
    clip.vision: image_size image_min_pixels image_max_pixels preproc_min_tiles preproc_max_tiles
      preproc_image_size preproc_tile_size patch_size embedding_length feed_forward_length projection_dim
      block_count max_slice_nums spatial_merge_size expert_used_count n_wa_pattern window_size
    clip.vision.attention: head_count head_count_kv head_dim
    clip.vision.projector: scale_factor query_side window_side
    clip.vision.sam: block_count embedding_length head_count
    clip.audio: num_mel_bins embedding_length feed_forward_length projection_dim block_count subsampling_factor
      chunk_size conv_kernel_size max_pos_emb window_size local_block_count local_group_size rope_dims
    clip.audio.rvq: num_quantizers
    clip.audio.spk: block_count head_count
    clip.audio.attention: head_count head_count_kv head_dim
    clip.audio.projector: stack_factor window_size downsample_rate head_count
    clip.gen.audio: embedding_length feed_forward_length block_count projection_dim
    clip.gen.audio.attention: head_count head_count_kv
    prism.hadamard: version block_size
    imatrix: chunk_count chunk_size
    quantize.imatrix: entries_count chunks_count`,
  'string[]': `
    general.tensor_extra: name
    general: tags languages
    ARCH.classifier: output_labels
    ARCH.decision: labels
    prism.hadamard: weight_names inverse_weight_names
    tokenizer.ggml: tokens merges
    tokenizer: chat_templates
    imatrix: datasets`,
  'bool[]': `
    general.tensor_extra: prec_a4
    ARCH.attention: recurrent_layers rope_pattern
    ARCH.attention.indexer: types
    clip.vision: is_deepstack_layers`,
  int32: `
    general.sampling: top_k penalty_last_n mirostat
    ARCH.attention.indexer: candidate_source_layer
    clip: minicpmv_version
    clip.gen.audio.sampling: top_k penalty_last_n`,
  float32: `
    general.sampling: top_p min_p xtc_probability xtc_threshold temp penalty_repeat mirostat_tau mirostat_eta
    ARCH: expert_weights_scale expert_group_scale post_norm_epsilon logit_scale attn_logit_softcapping
      router_logit_softcapping final_logit_softcapping residual_scale embedding_scale
    ARCH.adapters: router_gain
    ARCH.attention: max_alibi_bias clamp_kqv layer_norm_epsilon layer_norm_rms_epsilon group_norm_epsilon scale
      output_scale value_scale compress_rope_freq_base temperature_scale xsa_epsilon
    ARCH.hyper_connection: epsilon magnitude
    ARCH.rope: freq_base freq_base_spatial freq_base_swa scale_linear
    ARCH.rope.scaling: factor alpha attn_factor yarn_log_multiplier yarn_ext_factor yarn_attn_factor
      yarn_beta_fast yarn_beta_slow
    ARCH.activation: situ_beta situ_linear_beta
    ARCH.metis: continuation_logit_limit
    ARCH.ssm: norm_epsilon
    ARCH.kda: gate_lower_bound
    lilicorr: vector_eps logit_scale
    ARCH.decision.temperature: ?
    ARCH.decision.score_bias.#: #
    clip.vision: preproc_max_pixels_tolerance swiglu_clamp
    clip.vision.attention: layer_norm_epsilon
    clip.audio.attention: layer_norm_epsilon
    clip.gen.audio.sampling: temp penalty_repeat
    clip.gen.audio.attention: layer_norm_epsilon
    adapter.lora: alpha`,
  'uint32 int32[]': `
    ARCH: feed_forward_length expert_feed_forward_length expert_used_count
    ARCH.attention: head_count head_count_kv`,
  bool: `
    ARCH: use_parallel_residual expert_weights_norm swin_norm skip_loop_final_norm sample_from_anchor
      has_confidence_head norm_before_residual norm_before_fc
    ARCH.attention: causal
    ARCH.attention.indexer: kpool_select_tail
    ARCH.hyper_connection: single_pass
    ARCH.rope.scaling: finetuned yarn_truncate
    ARCH.hrm: prefix_lm
    ARCH.ssm: dt_b_c_rms
    ARCH.kda: safe_gate
    tokenizer.ggml: add_bos_token add_eos_token add_sep_token dna_auto_tags add_space_prefix
      remove_extra_whitespaces clean_spaces
    tokenizer.ggml.normalizer: nfc lowercase strip_accents
    clip: has_vision_encoder has_audio_encoder has_gen_audio_encoder use_gelu use_silu has_llava_projector
    diffusion: shift_logits
    prism.hadamard: tied_output gdn_v_grouped`,
  'int32[]': `
    ARCH: deepstack_mapping target_layers
    ARCH.adapters: token_ids_activate token_ids_substitute
    ARCH.attention: compress_ratios kv_source_map
    ARCH.ple: layers
    ARCH.rope: dimension_sections
    ARCH.mudd: tap_indices
    tokenizer.ggml: suppress_tokens token_type
    clip.vision: expert_count_per_layer wa_layer_indexes wa_pattern_mode feature_layer image_grid_pinpoints
    clip.vision.projector: spatial_offsets
    clip.audio: hidden_sizes patch_sizes depths feature_layer wa_pattern_mode
    clip.audio.rvq: codebook_size
    prism.hadamard: sign_widths sign_values
    ARCH.engram: token_map`,
  'float32[]': `
    ARCH: final_logit_sigmoid_capping activation_sparsity_scale swiglu_clamp_exp swiglu_clamp_shexp
    tokenizer.ggml: scores
    clip.vision: image_mean image_std
    xielu: alpha_p alpha_n beta eps`,
  'uint32[]': `
    ARCH.attention: kv_source_layers
    ARCH.attention.indexer: source_layers
    adapter.alora: invocation_tokens`,
  'uint32 bool[]': `
    ARCH.attention: sliding_window_pattern`,
  'uint64[]': `
    ARCH.ple: layer_multipliers head_offsets head_vocab_sizes`,
  'uint8[]': `
    tokenizer.ggml: precompiled_charsmap`,
};

function typesByKey(): Map<string, readonly WritableType[]> {
  const table = new Map<string, readonly WritableType[]>();
  for (const [types, words] of Object.entries(KEYS)) {
    let prefix = '';
    for (const word of wordsIn(words)) {
      if (word.endsWith(':')) prefix = word.slice(0, -1);
      else table.set(`${prefix}.${word}`, types.split(' ') as WritableType[]);
    }
  }
  return table;
}

const TYPES = typesByKey();

/** `architecture` is set for a key that only a model of that architecture reads. */
export function definitionOf(key: string): { types: readonly WritableType[]; architecture?: string } | undefined {
  const find = (name: string): readonly WritableType[] | undefined =>
    TYPES.get(name.replace(/\.\d+(?=\.|$)/g, '.#')) ?? TYPES.get(name.replace(/[^.]+$/, '?'));
  const common = find(key);
  if (common) return { types: common };
  const [architecture, ...rest] = key.split('.');
  const types = find(['ARCH', ...rest].join('.'));
  return types && { types, architecture };
}
