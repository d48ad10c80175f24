# yaml-language-server: $schema=../../docs/map.schema.json
#
# Wall-OSS-0.5, from its authors' layout to that of LeRobot's policy:
#   weightsmith convert hf://x-square-robot/wall-oss-0.5 wall-oss-lerobot --map lerobot.yaml --max-shard-size 10GB
# The shard size keeps the weights in one model.safetensors. quantiles.js exports the statistics that are dropped here.
version: 1
steps:
  - drop: 'action_preprocessor\.normalizer_.*'
    reason: LeRobot keeps these statistics in its processors

  - drop: 'lm_head\.weight'
    reason: the head shares the embedding
    optional: true

  # The published checkpoint has these joined already. One with Qwen2.5-VL's own vision layout has them apart.
  - concatenate:
      - '(visual\.blocks\.\d+\.mlp)\.gate_proj\.(weight|bias)'
      - '(visual\.blocks\.\d+\.mlp)\.up_proj\.(weight|bias)'
    to: "$1.gate_up_proj.$2"
    optional: true

  - prefix: "model."
