// Pieces of the configs and tensor lists of small models. A list holds pairs of name and shape.
import { llamaConfig } from './model.js';

export const HIDDEN = 64;
export const WIDTH = 96;
export const SIZES = { hidden_size: HIDDEN, intermediate_size: WIDTH, num_hidden_layers: 1, vocab_size: 300 };

export const configOf = (type, name, settings) =>
  llamaConfig({ model_type: type, architectures: [name], ...SIZES, ...settings });
export const under = (prefix, shapes) => shapes.map(([name, shape]) => [prefix + name, shape]);
export const numbered = (count, shapesOf) => Array.from({ length: count }, (_, number) => shapesOf(number)).flat();

export const matrices = ([gate, up, down], width) => [
  [`${gate}.weight`, [width, HIDDEN]],
  [`${up}.weight`, [width, HIDDEN]],
  [`${down}.weight`, [HIDDEN, width]],
];
export const PROJECTIONS = ['gate_proj', 'up_proj', 'down_proj'];
export const experts = (count, shapes) => [
  ['gate.weight', [count, HIDDEN]],
  ...numbered(count, (expert) => under(`experts.${expert}.`, shapes)),
];
export const headNorms = (size) => ['q', 'k'].map((letter) => [`self_attn.${letter}_norm.weight`, [size]]);
export const hiddenNorms = (...names) => names.map((name) => [`${name}.weight`, [HIDDEN]]);
export const qwenExperts = (config) =>
  under('mlp.', experts(config.num_experts, matrices(PROJECTIONS, config.moe_intermediate_size)));

export const EXPERTS = { num_experts: 3, num_experts_per_tok: 2, moe_intermediate_size: 32 };
