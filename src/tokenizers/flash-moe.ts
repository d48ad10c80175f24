// Makes flash-moe's two tokenizer files. Numbers are little-endian; a text is a u16 length and its bytes.
//
//   tokenizer.bin   "BPET" | version 1 | counts of tokens, merges, added: u32 each | id: u32, text | text, text | id: u32, text
//   vocab.bin       count: u32 | highest id: u32 | for each id, the text that it decodes to
import { WeightsmithError } from '../errors.js';
import { damaged, quote, type TokenizerFile } from './files.js';
import { type BpeJson, readTokenizerJson } from './tokenizer-json.js';
import { BYTE_CHARACTERS, beyondMatrix, forEachMerge } from './vocabulary.js';

export interface FlashTokenizer {
  readonly tokenizer: Uint8Array;
  readonly vocabulary: Uint8Array;
}

const MAX_TEXT_BYTES = 0xffff;

class ByteWriter {
  readonly #file: TokenizerFile;
  #bytes = Buffer.alloc(2 ** 16);
  #length = 0;

  constructor(file: TokenizerFile) {
    this.#file = file;
  }

  raw(bytes: Uint8Array): void {
    this.#makeRoom(bytes.length);
    this.#bytes.set(bytes, this.#length);
    this.#length += bytes.length;
  }

  uint32(value: number): void {
    this.#makeRoom(4);
    this.#length = this.#bytes.writeUInt32LE(value, this.#length);
  }

  text(bytes: Buffer): void {
    if (bytes.length > MAX_TEXT_BYTES)
      throw damaged(this.#file, `has the token ${quote(bytes.toString())} of over ${MAX_TEXT_BYTES} bytes`);
    this.#makeRoom(2);
    this.#length = this.#bytes.writeUInt16LE(bytes.length, this.#length);
    this.raw(bytes);
  }

  finish(): Uint8Array {
    return new Uint8Array(this.#bytes.subarray(0, this.#length));
  }

  #makeRoom(bytes: number): void {
    if (this.#length + bytes > this.#bytes.length)
      this.#bytes = Buffer.concat([this.#bytes], 2 * (this.#length + bytes));
  }
}

function tokenizerBytes({ file, bpe, addedTokens }: BpeJson): Uint8Array {
  const writer = new ByteWriter(file);
  const writeToken = (id: number, text: string): void => {
    writer.uint32(id);
    writer.text(Buffer.from(text));
  };
  writer.raw(Buffer.from('BPET'));
  for (const count of [1, Object.keys(bpe.ids).length, bpe.merges.length, addedTokens.length]) writer.uint32(count);
  for (const [id, text] of bpe.texts.entries()) {
    if (text !== undefined) writeToken(id, text);
  }
  forEachMerge(bpe, (left, right) => {
    writer.text(Buffer.from(left));
    writer.text(Buffer.from(right));
  });
  for (const { id, content } of addedTokens) writeToken(id, content);
  return writer.finish();
}

function vocabularyBytes({ file, bpe, addedTokens }: BpeJson): Uint8Array {
  const alphabet = new Map(BYTE_CHARACTERS.map((character, byte) => [character, byte]));
  const added = new Map(addedTokens.map(({ id, content }) => [id, content]));
  const count = addedTokens.reduce((most, { id }) => Math.max(most, id + 1), bpe.texts.length);
  const decoded = (text: string): Buffer =>
    Buffer.from([...text].flatMap((character) => alphabet.get(character) ?? [...Buffer.from(character)]));
  const writer = new ByteWriter(file);
  writer.uint32(count);
  writer.uint32(count - 1);
  for (let id = 0; id < count; id++) {
    const content = added.get(id);
    writer.text(content === undefined ? decoded(bpe.texts[id] ?? '') : Buffer.from(content));
  }
  return writer.finish();
}

export function flashTokenizer(file: TokenizerFile, rows: number): FlashTokenizer {
  const json = readTokenizerJson(file, rows);
  if (json.kind !== 'byte-level') {
    const message = `${file.location} is not a byte-level BPE, the only kind that flash-moe reads. Use the model's own tokenizer.`;
    throw new WeightsmithError('unsupported', message);
  }
  const beyond = json.addedTokens.find(({ id }) => id >= rows);
  if (beyond) throw beyondMatrix(file, beyond.content, beyond.id, rows);
  return { tokenizer: tokenizerBytes(json), vocabulary: vocabularyBytes(json) };
}
