import { floatTensor, toyLlama } from './models.js';

const bias = (layer, projection, size) =>
  floatTensor(`model.layers.${layer}.self_attn.${projection}_proj.bias`, [size], new Array(size).fill(0.5), 'BF16');
const biases = [0, 1].flatMap((layer) => [bias(layer, 'q', 256), bias(layer, 'k', 128), bias(layer, 'v', 128)]);

/** A Llama but for the biases of its attention. */
export const toyQwen2 = () =>
  toyLlama({
    config: { architectures: ['Qwen2ForCausalLM'], model_type: 'qwen2' },
    edit: (tensors) => [...tensors, ...biases],
  });
