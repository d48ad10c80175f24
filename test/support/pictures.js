// What a multimodal model's folder has besides its weights: the tokens that mark a picture, and how one is prepared.
import { writeJson } from '../../examples/sample/safetensors.js';
import { editJson } from './verify.js';

const MARKERS =
  `<image> <fake_token_around_image> <global-img> <|vision_start|> <|vision_end|> <|image_pad|> <|video_pad|>
  <start_of_image> <end_of_image> <image_soft_token> <|image> <image|> <|image|> [IMG] [IMG_BREAK] [IMG_END]`.split(
    /\s+/,
  );

export const markerId = (marker) => 300 + MARKERS.indexOf(marker);

const COLOURS = { image_mean: [0.4, 0.5, 0.6], image_std: [0.5, 0.25, 0.375] };

/** For a folder with the sample tokenizer. `processor` are further keys of preprocessor_config.json. */
export function withPictures(folder, processor = {}) {
  editJson(`${folder}/tokenizer.json`, ({ added_tokens: added }) => {
    added.push(...MARKERS.map((content) => ({ ...added[0], id: markerId(content), content })));
  });
  writeJson(folder, 'preprocessor_config.json', { ...COLOURS, ...processor });
  return folder;
}
